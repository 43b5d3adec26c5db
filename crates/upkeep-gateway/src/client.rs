//! Reaching the gateway from a command, and starting it if need be.

use std::{
    env,
    io::{self, Read, Write},
    net::SocketAddr,
    os::unix::net::UnixStream,
    path::PathBuf,
    thread,
    time::{Duration, Instant},
};

use upkeep_client::Client;
use upkeep_client_core::{commands::submit, standing_run};
use upkeep_core::{
    Backoff, CommandLine, EnvironmentUpdate, Health, HealthSource, Kind, Node, NodeName, OnSilent,
    Plan, Policy, Project, Readiness, Restart, RunId, Spec, StartMode, StartRequest, Template,
};
use upkeep_mcp::connect::{ConnectRequest, Gateway};
use upkeep_os::socket;
use upkeep_store::{Home, gateway::Settings};

use crate::wire::{self, Envelope, ListenerInfo, Reply, Request};

/// The first argument that makes the binary the gateway.
pub const ARG: &str = "__gateway";

/// The key of the gateway's project. Those of users start with `id:` or `file:`.
pub const PROJECT: &str = "upkeep:gateway";

/// What the gateway inherits. It outlives whoever started it, and so must not hold their secrets.
const INHERITED_ENV: [&str; 5] =
    ["PATH", "HOME", "XDG_RUNTIME_DIR", "SSL_CERT_FILE", "SSL_CERT_DIR"];

/// How long a gateway has to start and answer. One that hangs is replaced well within this.
const START_TIMEOUT: Duration = Duration::from_secs(60);

/// How often it is tried while the last one is on its way out.
const RETRY_DELAY: Duration = Duration::from_millis(20);

/// How long a gateway that runs may be out of reach before it is asked to make its socket again.
const SOCKET_TIMEOUT: Duration = Duration::from_millis(500);

/// Talks to a home's gateway. Every call blocks, and every error is a message for the user.
#[derive(Debug, Clone)]
pub struct GatewayClient {
    pub(crate) client: Client,
    program: PathBuf,
}

impl GatewayClient {
    /// One that starts the gateway from where this program is.
    pub fn new(client: Client) -> Result<Self, String> {
        // Asked now: once the file has been replaced, the system no longer gives its path.
        let program =
            env::current_exe().map_err(|cause| format!("cannot find this program: {cause}"))?;
        Ok(Self { client, program })
    }

    /// Opens the HTTP listener, at `listen` or else where it last was.
    pub fn serve(&self, listen: Option<SocketAddr>, no_auth: bool) -> Result<ListenerInfo, String> {
        match self.request(&Request::Serve { listen, no_auth })? {
            (_, Reply::Serving(serving)) => Ok(serving),
            (_, other) => Err(format!("the gateway gave an answer that makes no sense: {other:?}")),
        }
    }

    /// Closes it, and says whether it was on.
    pub fn stop_serving(&self) -> Result<bool, String> {
        // A gateway goes on listening after its settings were deleted.
        let is_on = self.settings()?.map(|it| it.is_on);
        if !is_on.unwrap_or_else(|| self.is_running()) {
            return Ok(false);
        }
        Ok(!matches!(self.request(&Request::Unserve)?.1, Reply::NothingToDo) || is_on.is_some())
    }

    pub(crate) fn is_running(&self) -> bool {
        let status =
            standing_run(&self.client, PROJECT).ok().flatten().and_then(|run| run.status().ok());
        status.is_some_and(|status| status.nodes.iter().any(|node| node.pid.is_some()))
    }

    /// HUP has the gateway write its files again. A failure shows when it is next tried.
    fn restore_files(&self) {
        if let (Ok(Some(run)), Ok(name)) = (standing_run(&self.client, PROJECT), node_name()) {
            let _ = run.signal(&name.into(), "HUP");
        }
    }

    /// Where it last listened.
    pub fn last_address(&self) -> Result<Option<SocketAddr>, String> {
        Ok(self.settings()?.map(|it| it.listen))
    }

    fn settings(&self) -> Result<Option<Settings>, String> {
        crate::listener::stored_settings(&self.client)
    }

    pub(crate) fn request(&self, request: &Request) -> Result<(UnixStream, Reply), String> {
        let (path, started) = (Home::at(self.client.home()).gateway_socket(), Instant::now());
        let (mut is_replaced, mut is_first) = (false, true);
        let mut ready_since: Option<Instant> = None;
        while started.elapsed() < START_TIMEOUT {
            let mode = match socket::connect(&path).and_then(|stream| exchange(stream, request)) {
                Ok((_, Reply::Failed { message })) => return Err(message),
                Ok((_, Reply::NotUnderstood)) if is_replaced => {
                    return Err(
                        "the gateway is of another release, and does not understand this one"
                            .into(),
                    );
                }
                Ok((_, Reply::NotUnderstood)) => StartMode::Restart,
                Ok(answered) => return Ok(answered),
                Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied => {
                    return Err(format!("cannot use the socket {}: {cause}", path.display()));
                }
                Err(_) => {
                    if ready_since.take_if(|at| at.elapsed() > SOCKET_TIMEOUT).is_some() {
                        self.restore_files();
                    }
                    StartMode::Start
                }
            };
            thread::sleep(if is_first { Duration::ZERO } else { RETRY_DELAY });
            (is_replaced, is_first) = (is_replaced || mode == StartMode::Restart, false);
            self.start(mode)?;
            ready_since.get_or_insert_with(Instant::now);
        }
        Err("the gateway does not answer\nhelp: `upkeep status --all` shows its state".into())
    }

    fn start(&self, mode: StartMode) -> Result<(), String> {
        let plan = self.plan()?;
        let names = plan.nodes.iter().map(|node| node.name.clone().into()).collect();
        let environment =
            INHERITED_ENV.iter().filter_map(|name| Some((name, env::var_os(name)?))).collect();
        let start = StartRequest {
            mode,
            run: None,
            plan: Some(plan),
            names,
            environment,
            update: EnvironmentUpdate::Named,
        };
        let run = standing_run(&self.client, PROJECT);
        let report = run.and_then(|run| submit(&self.client, run.as_ref(), start)?.finish());
        let report = report.map_err(|error| error.to_string())?;
        // One that was stopped meanwhile is asked for again.
        match report
            .nodes
            .iter()
            .find(|node| !node.ok && node.status.state == upkeep_client::State::Failed)
        {
            Some(node) => Err(format!(
                "the gateway did not start: {}\nhelp: see `upkeep logs --run {}`",
                node.error.as_deref().unwrap_or("it failed"),
                report.run
            )),
            None => Ok(()),
        }
    }

    fn plan(&self) -> Result<Plan, String> {
        let program = self.program.to_str().ok_or("the path of upkeep itself is not UTF-8")?;
        let health = Health {
            source: HealthSource::Watchdog,
            on_silent: OnSilent::Restart,
            ..Health::default()
        };
        let policy = Policy {
            ready: Readiness::Notify,
            health: Some(health),
            restart: Restart::OnFailure,
            backoff: Backoff { max: Duration::from_secs(2), ..Backoff::default() },
            ..Policy::default()
        };
        let spec = Spec::new(CommandLine::Argv([program, ARG].map(Template::literal).into()));
        let gateway = Node::new(node_name()?, Kind::Service, policy, spec);
        let name = RunId::sanitized("upkeep-gateway");
        let project = Project { name, key: PROJECT.into(), file: None, boot: true };
        Ok(Plan {
            project,
            dir: "/".into(),
            env: Vec::new(),
            inherit_env: Default::default(),
            nodes: vec![gateway],
            releases: Vec::new(),
            alerts: Vec::new(),
            prune: None,
        })
    }
}

impl Gateway for GatewayClient {
    fn connect(&self, request: ConnectRequest) -> Result<UnixStream, String> {
        self.request(&Request::Connect(request)).map(|(stream, _)| stream)
    }

    fn offered(&self, run: RunId, node: NodeName) -> Result<(), String> {
        self.request(&Request::Offered { run, node }).map(drop)
    }
}

pub(crate) fn node_name() -> Result<NodeName, String> {
    "gateway".parse().map_err(|error| format!("{error}"))
}

pub(crate) fn exchange(
    mut stream: UnixStream,
    request: &Request,
) -> io::Result<(UnixStream, Reply)> {
    stream.set_read_timeout(Some(START_TIMEOUT))?;
    stream.set_write_timeout(Some(START_TIMEOUT))?;
    stream.write_all(wire::line(request).as_bytes())?;
    // A byte at a time, since what follows the line is not ours to take.
    let (mut line, mut byte) = (Vec::new(), [0]);
    while byte != *b"\n" {
        stream.read_exact(&mut byte)?;
        line.extend(byte);
    }
    let reply = serde_json::from_slice::<Envelope<Reply>>(&line);
    Ok((stream, reply.map_or(Reply::NotUnderstood, |it| it.body)))
}
