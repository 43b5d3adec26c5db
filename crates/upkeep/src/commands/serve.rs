//! `upkeep serve`: turns the HTTP listener of the gateway on or off, and prints its URLs. The
//! gateway is upkeep's process for the dashboard, the API and MCP traffic.

use std::env;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use clap::Args;
use serde::Serialize;
use serde_json::{Value, json};
use upkeep_client_core::hosting::{self, Server};
use upkeep_core::EnvironmentUpdate;
use upkeep_fleet::operator::Folder;
use upkeep_gateway::{GatewayClient, ListenerInfo};

use crate::scope::{self, ProjectScope, Purpose};
use crate::{CliError, CommandResult, GlobalArgs, output};

#[derive(Debug, Args)]
pub struct ServeArgs {
    /// Listen on this address or port [default: the last one used, or 127.0.0.1:7433]
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    listen: Option<SocketAddr>,
    /// Let MCP clients connect without a token; only on a loopback address
    #[arg(long)]
    no_auth: bool,
    /// Show the fleet with this folder [default: $UPKEEP_FLEET, the last one, or one that is up]
    #[arg(long, value_name = "FOLDER")]
    fleet: Option<PathBuf>,
    /// Stop serving
    #[arg(long, conflicts_with_all = ["listen", "no_auth", "fleet"])]
    off: bool,
}

/// The output of `--json`. Every field is empty after `--off`.
#[derive(Default, Serialize)]
struct Report<'a> {
    url: Option<&'a str>,
    token: Option<&'a str>,
    dashboard: Option<&'a str>,
    read_only_token: Option<&'a str>,
    read_only_dashboard: Option<&'a str>,
    servers: Vec<Value>,
}

impl ServeArgs {
    pub fn run(self, global: &GlobalArgs) -> CommandResult {
        let gateway = GatewayClient::new(scope::client()?).map_err(CliError::failed)?;
        if self.off {
            let was_on = gateway.stop_serving().map_err(CliError::failed)?;
            let text = if was_on { "no longer serving" } else { "nothing was being served" };
            return global.succeed(&Report::default(), text);
        }
        let address = self.listen.or(gateway.last_address().map_err(CliError::failed)?);
        let non_loopback = address.filter(|address| !address.ip().is_loopback());
        if let Some(address) = non_loopback.filter(|_| self.no_auth) {
            return Err(CliError::refused(format!(
                "`--no-auth` is for loopback only, and {address} is open to other machines\n\
                 help: leave it out, or add `--listen 127.0.0.1:{}`",
                address.port()
            )));
        }
        let fleet = super::fleet::named_path(self.fleet).map(check_fleet).transpose()?;
        let servers = register_servers(global)?;
        let serving = gateway.serve(self.listen, self.no_auth, fleet).map_err(CliError::failed)?;
        let ListenerInfo { url, token, read_only_token } = serving;
        let [link, read_only_link] =
            [&token, &read_only_token].map(|token| upkeep_gateway::sign_in_link(&url, token));
        if let Some(address) = non_loopback {
            output::warning(&format!(
                "{address} is open to other machines, and its traffic is not encrypted"
            ));
        }

        let (mut text, mut entries) = (format!("serving at {url}"), Vec::new());
        for server in &servers {
            let url = upkeep_gateway::mcp_url(&url, server);
            text += &format!("\n  {url}");
            entries.push(json!({"run": server.run, "name": server.node, "url": url}));
        }
        text += &format!(
            "\ndashboard: {link}\nread-only dashboard: {read_only_link}\n\
             each link contains a secret token; `upkeep serve --json` prints the tokens alone"
        );
        let report = Report {
            url: Some(&url),
            token: Some(&token),
            dashboard: Some(&link),
            read_only_token: Some(&read_only_token),
            read_only_dashboard: Some(&read_only_link),
            servers: entries,
        };
        global.succeed(&report, text)
    }
}

/// The absolute path of a fleet's folder, if it is one.
fn check_fleet(path: PathBuf) -> Result<PathBuf, CliError> {
    let folder = Folder::at(&path)?;
    folder.settings()?;
    Ok(folder.path().into())
}

/// Registers the project's and the user's personal MCP servers with the daemon, and starts none.
fn register_servers(global: &GlobalArgs) -> Result<Vec<Server>, CliError> {
    let scopes =
        [Some(ProjectScope::find_for(Purpose::Serve, global)?), super::mcp::user_scope(global)?];
    // Load both configs first, so that an error in either changes nothing.
    let plans: Result<Vec<_>, _> = scopes.iter().flatten().map(ProjectScope::plan).collect();
    let (client, mut servers) = (scope::client()?, Vec::new());
    for plan in plans?.into_iter().flatten() {
        let mut offered =
            hosting::offer(&client, plan, &[], env::vars_os().collect(), EnvironmentUpdate::Named)?;
        offered.retain(|server| !servers.contains(server));
        servers.extend(offered);
    }
    Ok(servers)
}

fn parse_address(text: &str) -> Result<SocketAddr, &'static str> {
    let on_loopback = |port: u16| (Ipv4Addr::LOCALHOST, port).into();
    let port = text.strip_prefix("localhost:").unwrap_or(text).parse().map(on_loopback);
    port.or_else(|_| text.parse())
        .map_err(|_| "expected a port, or an address such as 127.0.0.1:7433 or [::1]:7433")
}
