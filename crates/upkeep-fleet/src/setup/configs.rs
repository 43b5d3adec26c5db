//! The text of the configs that `init` writes: each server's `nats.conf` and `upkeep.toml`, and the
//! `upkeep.toml` of the fleet's folder. Their paths are relative, so the folders can be moved.

use upkeep_core::RunId;
use upkeep_fleet_model::FleetId;

use super::authority::ServerTrust;
use super::{ServerAddress, ServerFolder};

pub(super) const GITIGNORE: &str = "\
# Everything else here is secret, or changes as the fleet runs.
/*
!/.gitignore
!/fleet.json
!/upkeep.toml
";

/// What the configs of all of a fleet's servers have in common.
pub(super) struct NatsConfig<'a> {
    pub(super) fleet: FleetId,
    pub(super) servers: &'a [ServerAddress],
    pub(super) tls: bool,
    pub(super) trust: &'a ServerTrust,
    /// What a server must know to join the cluster.
    pub(super) cluster_password: &'a str,
}

impl NatsConfig<'_> {
    pub(super) fn text(&self, name: &str, address: &ServerAddress) -> String {
        let ServerTrust { operator_token, system_account, system_token, account, account_token } =
            self.trust;
        let listen = address.listen();
        let tls = self.tls_block("", "");
        let cluster = if self.servers.len() > 1 { self.cluster_block(address) } else { "".into() };
        format!(
            r#"# Written by `upkeep fleet init`. Inviting and revoking hosts needs no change here.
server_name: "{name}"
listen: "{listen}"
{tls}
# After an outage, every host connects at once.
authorization {{ timeout: 10 }}
max_connections: 65536
# A host's first line has all of its permissions.
max_control_line: 16384
ping_interval: "30s"

jetstream {{
  store_dir: "data"
  # Without this, a power cut can lose writes that were acknowledged.
  sync_interval: always
}}
{cluster}
operator: "{operator_token}"
system_account: "{system_account}"

# Holds the revocations. A server that was away gets them from the others at this interval.
resolver {{
  type: full
  dir: "accounts"
  interval: "2s"
}}
resolver_preload {{
  {system_account}: "{system_token}"
  {account}: "{account_token}"
}}
"#
        )
    }

    fn cluster_block(&self, address: &ServerAddress) -> String {
        let Self { fleet, cluster_password: password, .. } = self;
        let own = address.for_cluster();
        let listen = own.listen();
        let tls = self.tls_block("  ", "    ca_file: \"ca.crt\"\n");
        let others = self.servers.iter().filter(|other| *other != address);
        let route = |other: &ServerAddress| {
            format!("    \"nats-route://route:{password}@{}\"\n", other.for_cluster())
        };
        let routes = String::from_iter(others.map(route));
        format!(
            r#"
cluster {{
  name: "upkeep-{fleet}"
  listen: "{listen}"
  advertise: "{own}"
  authorization {{ user: "route", password: "{password}", timeout: 10 }}
  routes: [
{routes}  ]
{tls}}}
"#
        )
    }

    fn tls_block(&self, indent: &str, more_lines: &str) -> String {
        if !self.tls {
            return String::new();
        }
        format!(
            "{indent}tls {{\n\
             {indent}  cert_file: \"server.crt\"\n\
             {indent}  key_file: \"server.key\"\n\
             {more_lines}\
             {indent}  timeout: 10\n\
             {indent}}}\n"
        )
    }
}

/// The project that runs one server, from its own folder.
pub(super) fn server_project(fleet_name: &str, server: &ServerFolder) -> String {
    format!(
        "# The NATS server at {}. Run `upkeep up` in this folder, on that machine.\n\
         name = {}\n\n{}",
        server.address,
        quoted(RunId::sanitized(&format!("{fleet_name}-{}", server.name)).as_str()),
        server_service(&server.name)
    )
}

/// The project of the fleet's folder. `upkeep` is the program that is to run the monitor.
pub(super) fn fleet_project(servers: &[ServerFolder], upkeep: &str) -> String {
    let local = servers.iter().filter(|server| server.is_local);
    let services = String::from_iter(local.map(|ServerFolder { name, .. }| {
        format!("{}dir = \"servers/{name}\"\n\n", server_service(name))
    }));
    let upkeep = quoted(upkeep);
    format!(
        r#"# What this machine runs for the fleet. Start it with `upkeep up` in this folder.

{services}# Raises the fleet's alarms, and puts back what NATS has lost.
[service.monitor]
run = [{upkeep}, "fleet", "monitor", "--fleet", "."]
restart = "always"

# An alert here hears of a silent host, a failed rollout, and NATS being down.
# [[alert]]
# webhook = "${{SLACK_URL}}"
# format = "slack"
"#
    )
}

fn server_service(name: &str) -> String {
    format!(
        r#"[service.{name}]
run = ["nats-server", "--config", "nats.conf"]
ready = {{ output = "Server is ready" }}
# A server checks its storage first, which is slow if it is large.
start_timeout = "10m"
restart = "always"
"#
    )
}

fn quoted(text: &str) -> String {
    toml::Value::from(text).to_string()
}
