//! Builds the plan (a parsed config) for a service, task or MCP server given on the command line.

use std::path::Path;

use upkeep_core::{
    CommandLine, Environment, Kind, Node, NodeName, Plan, Policy, Port, Project, Spec, Template,
};

use crate::env::ProjectVariables;
use crate::outline::NodeOutline;
use crate::problem::Error;
use crate::source::SourceFile;
use crate::{document, node, project};

const PROBES: &str =
    "write tcp, tcp=PORT, http=/path, http=URL, exec=COMMAND, output=REGEX, after=2s or notify";

/// The plan for `upkeep start NAME [--port PORT] [--ready PROBE] -- COMMAND…`.
pub fn ad_hoc(
    project: Project,
    dir: &Path,
    name: NodeName,
    command: Vec<String>,
    port: Option<&str>,
    ready: Option<&str>,
) -> Result<Plan, Error> {
    let dir = project::resolve(dir)?;
    let port = port.map(parse_port).transpose()?;
    let mut spec = Spec::new(argv(command, port.is_some())?);

    // The probe is converted to TOML, so that the flag accepts the same probes as a config.
    let ready = ready.map(probe_table).transpose()?;
    let text = ready.map(|table| format!("ready = {table}")).unwrap_or_default();
    let source = SourceFile::decode(String::new(), 0, text.as_bytes());
    let nodes = document::parse_and_read(&source, |root| {
        let outline = NodeOutline { port, ..NodeOutline::new(name, Kind::Service, &root)? };
        let nothing = Environment::default();
        let variables = ProjectVariables::new(&nothing, &dir, &[], root.diagnostics);
        let mut scope = variables.scope(&outline);
        scope.assume_all_set();
        let mut policy = Policy::default();
        node::read_supervision(&outline, &scope, &mut policy, &mut spec);
        Some(outline.to_node(policy, spec))
    });
    let nodes = nodes.map_err(|error| error.in_option("--ready"))?.into_iter().collect();
    Ok(Plan {
        prune: crate::prune::read_of_project(&project),
        stale_tasks: Default::default(),
        project,
        dir,
        env: Vec::new(),
        inherit_env: Default::default(),
        nodes,
        releases: Vec::new(),
        alerts: Vec::new(),
    })
}

/// The plan for `upkeep run -- COMMAND…`: one task, `main`.
pub fn ad_hoc_task(project: Project, dir: &Path, command: Vec<String>) -> Result<Plan, Error> {
    let name = "main".parse().map_err(|error| Error::new(format!("{error}"), ""))?;
    let mut plan = ad_hoc(project, dir, name, command, None, None)?;
    let as_task = |node| Node { kind: Kind::Task, policy: Policy::default(), ..node };
    plan.nodes = plan.nodes.into_iter().map(as_task).collect();
    Ok(plan)
}

/// The plan for `upkeep mcp connect -- COMMAND…`: one MCP server.
pub fn ad_hoc_server(
    project: Project,
    dir: &Path,
    name: NodeName,
    command: Vec<String>,
) -> Result<Plan, Error> {
    let mut plan = ad_hoc(project, dir, name, command, None, None)?;
    let policy = node::server_policy(Policy::default());
    let as_server = |node| Node { kind: Kind::Mcp, policy: policy.clone(), ..node };
    plan.nodes = plan.nodes.into_iter().map(as_server).collect();
    Ok(plan)
}

fn parse_port(text: &str) -> Result<Port, Error> {
    match text.parse() {
        Ok(port @ 1..) => Ok(Port::Fixed(port)),
        _ if text == "auto" => Ok(Port::Auto),
        _ => Err(Error::new(
            format!("--port: `{text}` is not a port"),
            "write a number from 1 to 65535, or `auto` to have one picked",
        )),
    }
}

fn argv(command: Vec<String>, has_port: bool) -> Result<CommandLine, Error> {
    if command.first().is_none_or(String::is_empty) {
        let help = "put it after `--`, as in `-- npm start`";
        return Err(Error::new("the command is empty", help));
    }
    // Words are literal, except that `${PORT}` is expanded if the service has a port.
    let template = |word: String| {
        let literal = Template::literal(&word).to_string();
        let text = if has_port { literal.replace("$${PORT}", "${PORT}") } else { literal };
        text.parse::<Template>().map_err(|error| Error::new(error.to_string(), "remove it"))
    };
    command.into_iter().map(template).collect::<Result<_, _>>().map(CommandLine::Argv)
}

fn probe_table(probe: &str) -> Result<String, Error> {
    let invalid = || Error::new("--ready: this is not a probe", PROBES);
    let probe = probe.trim_start();
    if probe.starts_with('{') {
        // Any text after the table would be read as more keys of the service.
        let source = SourceFile::decode(String::new(), 0, format!("ready = {probe}").as_bytes());
        let has_more = document::parse(&source).is_ok_and(|keys| keys.len() > 1);
        return (!has_more).then(|| probe.into()).ok_or_else(invalid);
    }
    let is_url = ["/", "http://", "https://"].iter().any(|start| probe.starts_with(start));
    let (kind, argument) = match probe.split_once(['=', ':']) {
        _ if is_url => ("http", Some(probe)),
        Some((kind, argument)) => (kind, Some(argument)),
        None => (probe, None),
    };
    let value = match (kind, argument) {
        ("tcp" | "notify", None | Some("true")) => toml::Value::Boolean(true),
        ("http", None) => "/".into(),
        ("tcp", Some(address)) => address.trim_start_matches("//").into(),
        ("http" | "exec" | "output" | "after", Some(text)) => text.into(),
        _ => return Err(invalid()),
    };
    Ok(format!("{{ {kind} = {value} }}"))
}
