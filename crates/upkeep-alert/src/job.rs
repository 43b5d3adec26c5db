//! The caller's side of delivering an alert: the job that runs a sender (the short-lived process
//! that does the delivery), and what the job's outcome means.

use std::time::Duration;
use std::{io, thread};

use upkeep_core::alert::{SENDER_ARG, SendError, SendRequest};
use upkeep_core::{Environment, Exit, NodeName, RunId, duration, port_variable, url_variable};
use upkeep_ipc::Connection;
use upkeep_keeper::protocol::MAX_MESSAGE;
use upkeep_keeper::{ForkServer, Job, JobOutcome};
use upkeep_os::daemon::own_executable;
use upkeep_os::launch::Launch;
use upkeep_os::poll::{Interest, wait_for};
use upkeep_os::socket::LocalStream;
use upkeep_store::Home;

const MAX_REASON: usize = 300;

/// The variables that upkeep sets for a run's alerts. `ports` has each node's first port.
pub fn own_variables<'a>(
    home: &Home,
    run: &RunId,
    ports: impl Iterator<Item = (&'a NodeName, u16)>,
    urls: impl IntoIterator<Item = (NodeName, String)>,
) -> Environment {
    let ports = ports.map(|(node, port)| (port_variable(node), port.to_string()));
    let urls = urls.into_iter().map(|(node, url)| (url_variable(&node), url));
    let mut own: Environment = ports.chain(urls).collect();
    own.set("UPKEEP_HOME", home.path());
    own.set("UPKEEP_RUN", run.as_str());
    own
}

pub fn job(request: &SendRequest) -> io::Result<Job> {
    let launch = Launch::new([own_executable().into_os_string(), SENDER_ARG.into()], "/");
    // Keep leftover processes: `mail`, for one, exits before its child has sent the message.
    Ok(Job { launch, stdin: serde_json::to_vec(request)?, keep_leftovers: true, max_stdout: None })
}

#[derive(Debug)]
pub struct DeliveryFailure {
    /// The sender's own error, or how the sender itself failed.
    pub error: SendError,
    /// The output of the alert's command. It is captured only for a test.
    pub output: Vec<String>,
}

/// Interprets a sender's outcome, which is `None` if the sender did not finish within `timeout`.
pub fn parse_outcome(
    outcome: Option<io::Result<JobOutcome>>,
    timeout: Duration,
) -> Result<(), DeliveryFailure> {
    let mut output = Vec::new();
    let mut error: SendError = match outcome {
        Some(Ok(JobOutcome::Finished { exit, .. })) if exit.code == Some(0) => return Ok(()),
        Some(Ok(JobOutcome::Finished { exit, output: printed, .. })) if exit.code == Some(1) => {
            output.extend(printed.lines().filter(|line| !line.is_empty()).map(String::from));
            let last = output.pop().unwrap_or_default();
            serde_json::from_str(&last).unwrap_or_else(|_| last.into())
        }
        Some(Ok(JobOutcome::Finished { exit, .. })) => {
            format!("its sender {}", Exit { code: exit.code, signal: exit.signal }).into()
        }
        Some(Ok(JobOutcome::Unlaunchable { error })) => {
            format!("its sender did not start: {error}").into()
        }
        Some(Err(error)) => format!("its sender failed: {error}").into(),
        None => format!("it did not finish within {}", duration::format(timeout)).into(),
    };
    error.reason = error.reason.chars().take(MAX_REASON).collect();
    Err(DeliveryFailure { error, output })
}

/// Sends every request in parallel with no daemon, for `upkeep alert test`. Each runs under a job
/// runner, which kills the sender's whole process tree on a timeout or Ctrl-C.
pub fn send_all(requests: &[SendRequest]) -> io::Result<Vec<Option<DeliveryFailure>>> {
    let mut fork_server = ForkServer::start(own_executable(), None)?;
    let sockets =
        requests.iter().map(|_| fork_server.fork_job_runner()).collect::<io::Result<Vec<_>>>()?;
    thread::scope(|threads| {
        let jobs = requests.iter().zip(sockets);
        let start =
            |(request, socket): (_, LocalStream)| threads.spawn(move || send(request, socket));
        let senders = Vec::from_iter(jobs.map(start));
        senders
            .into_iter()
            .map(|sender| sender.join().or(Err(io::ErrorKind::Other.into())))
            .collect()
    })
}

fn send(request: &SendRequest, socket: LocalStream) -> Option<DeliveryFailure> {
    let timeout = request.alert.timeout;
    let mut connection = Connection::new(socket, MAX_MESSAGE);
    let mut exchange = || -> io::Result<_> {
        connection.send(&job(request)?)?;
        if !wait_for(Interest::read(&connection), timeout)? {
            return Ok(None);
        }
        Ok(Some(connection.receive()?))
    };
    parse_outcome(exchange().transpose(), timeout).err()
}
