//! `upkeep mcp`: the commands that an MCP client launches. Their stdout carries only MCP messages.
//!
//! `connect` finds a server's definition, registers it with the daemon, and relays stdio to it
//! through the gateway, upkeep's process for MCP traffic. A plan is a loaded config.

use std::path::{Path, PathBuf};
use std::{env, slice};

use clap::{Args, Subcommand};
use sha2::{Digest, Sha256};
use upkeep_client::{Kind, NodeName, RunId};
use upkeep_client_core::hosting::{self, Server};
use upkeep_core::{Plan, closest_match};
use upkeep_gateway::GatewayClient;
use upkeep_text::wrap_if_some;

use crate::help::examples;
use crate::scope::{self, ProjectScope, Purpose};
use crate::{CliError, CommandResult, ExitStatus, GlobalArgs};

#[derive(Debug, Subcommand)]
pub enum McpCommand {
    /// Connect stdin and stdout to a supervised MCP server; the session survives its crashes
    Connect(ConnectArgs),
    /// Run an MCP server with tools to start, stop, inspect and wait for services and tasks
    #[command(after_help = examples(&["mcp control --file ~/app/upkeep.toml"]))]
    Control {
        /// Let the agent approve gates, which otherwise need a person
        #[arg(long)]
        allow_gates: bool,
    },
}

impl McpCommand {
    pub fn run(self, global: &GlobalArgs) -> CommandResult {
        match self {
            Self::Connect(connect) => connect.run(global),
            Self::Control { allow_gates } => control(allow_gates, global),
        }
    }
}

fn control(allow_gates: bool, global: &GlobalArgs) -> CommandResult {
    // Reject a bad `--file` or `--run` now, and not on every tool call.
    ProjectScope::find(global)?;
    let file = global.files.iter().flat_map(|file| ["--file".into(), file.into()]);
    let run = global.run.iter().map(|run| format!("--run={run}").into());
    upkeep_gateway::control(file.chain(run).collect(), allow_gates)?;
    Ok(ExitStatus::SUCCESS)
}

#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  upkeep mcp connect files
  upkeep mcp connect -- npx -y @modelcontextprotocol/server-filesystem .")]
pub struct ConnectArgs {
    /// An [mcp.NAME] in the project's or your personal upkeep.toml, or a name for COMMAND
    #[arg(value_name = "NAME", required_unless_present = "command")]
    name: Option<NodeName>,
    /// Run this command as the server, without a config
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<String>,
}

impl ConnectArgs {
    pub fn run(self, global: &GlobalArgs) -> CommandResult {
        let server = self.register(global)?;
        let gateway = GatewayClient::new(scope::client()?).map_err(CliError::failed)?;
        let global = global.clone();
        // Called in case the daemon has exited or has forgotten the server.
        let register_again = move || _ = self.register(&global).map_err(CliError::report);
        upkeep_mcp::connect::connect(gateway, server, register_again)?;
        Ok(ExitStatus::SUCCESS)
    }

    /// Registers (offers) the server with the daemon, from the current config.
    fn register(&self, global: &GlobalArgs) -> Result<Server, CliError> {
        let (project, environment) =
            (ProjectScope::find_for(Purpose::Serve, global)?, env::vars_os().collect());
        let Some(name) = self.name.as_ref().filter(|_| self.command.is_empty()) else {
            let dir = scope::current_dir()?;
            let name =
                self.name.clone().map_or_else(|| name_for_command(&self.command, &dir), Ok)?;
            let plan =
                upkeep_config::ad_hoc_server(project.project, &dir, name, self.command.clone())?;
            return Ok(hosting::offer_ad_hoc(&project.client, plan, environment)?);
        };
        let (client, plan) = (project.client.clone(), plan_with_server(name, project, global)?);
        // One client's variables must not change the environment of a shared server.
        let update = upkeep_core::EnvironmentUpdate::Nothing;
        let offered =
            hosting::offer(&client, plan, slice::from_ref(name), environment, update)?.pop();
        offered.ok_or_else(|| unknown_server(name, &[]))
    }
}

/// The config that defines this server: the project's, or else the user's personal config.
pub fn plan_with_server(
    name: &NodeName,
    project: ProjectScope,
    global: &GlobalArgs,
) -> Result<Plan, CliError> {
    let mut known = Vec::new();
    for scope in [Some(project), user_scope(global)?].into_iter().flatten() {
        let Some(plan) = scope.plan()? else { continue };
        let servers = plan.nodes.iter().filter(|node| node.kind == Kind::Mcp);
        known.extend(servers.map(|node| node.name.clone()));
        if known.contains(name) {
            return Ok(plan);
        }
    }
    Err(unknown_server(name, &known))
}

/// The user's personal config, whose servers are available in every project.
pub fn user_scope(global: &GlobalArgs) -> Result<Option<ProjectScope>, CliError> {
    let file = user_config_file().filter(|file| file.exists());
    let find =
        |file| ProjectScope::find(&GlobalArgs { files: vec![file], run: None, ..global.clone() });
    file.map(find).transpose()
}

fn user_config_file() -> Option<PathBuf> {
    let folder = env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|dir| dir.is_absolute());
    let folder = folder.or_else(|| Some(env::home_dir()?.join(".config")))?;
    Some(folder.join("upkeep").join(upkeep_config::FILE_NAME))
}

fn unknown_server(name: &NodeName, known: &[NodeName]) -> CliError {
    let help = match closest_match(name.as_str(), known.iter().map(NodeName::as_str)) {
        Some(close) => &format!("did you mean `{close}`?"),
        None => "name its config with `--file`, or run `upkeep mcp connect -- COMMAND…`",
    };
    let personal = wrap_if_some(" or in ", user_config_file().as_deref().map(Path::display), "");
    CliError::refused(format!("there is no [mcp.{name}] in this project{personal}\nhelp: {help}"))
}

/// The program's name plus a hash of the command and folder, so that the same command always gets
/// the same node. The arguments may be secret, so they are only hashed.
fn name_for_command(command: &[String], dir: &Path) -> Result<NodeName, CliError> {
    let words = command.iter().map(String::as_bytes).chain([dir.as_os_str().as_encoded_bytes()]);
    let digest = words.fold(Sha256::new(), |hash, word| hash.chain_update(word).chain_update([0]));
    let digest = hex::encode(&digest.finalize()[..4]);
    let program = command.first().and_then(|program| program.rsplit('/').next());
    let name = RunId::sanitized(program.unwrap_or_default()).suffixed(&digest);
    name.as_str().parse().map_err(CliError::refused)
}
