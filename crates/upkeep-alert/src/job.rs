//! The caller's side of a delivery: the job that runs a sender, and what its outcome means.

use std::{io, time::Duration};

use upkeep_core::{
    Environment, Exit, NodeName, RunId,
    alert::{SENDER_ARG, SendError, SendRequest},
    duration, port_variable,
};
use upkeep_keeper::{Job, JobOutcome};
use upkeep_os::{daemon::own_executable, launch::Launch};
use upkeep_store::Home;

/// The longest reason that is kept, in characters.
const MAX_REASON: usize = 300;

/// The variables that upkeep sets for each alert of a run. `ports` has the first of each node.
pub fn own_variables<'a>(
    home: &Home,
    run: &RunId,
    ports: impl Iterator<Item = (&'a NodeName, u16)>,
) -> Environment {
    let mut own: Environment =
        ports.map(|(node, port)| (port_variable(node), port.to_string())).collect();
    own.set("UPKEEP_HOME", home.path());
    own.set("UPKEEP_RUN", run.as_str());
    own
}

/// The job that carries out an order.
pub fn job(order: &SendRequest) -> io::Result<Job> {
    let launch = Launch::new([own_executable().into_os_string(), SENDER_ARG.into()], "/");
    // `mail` returns before its child has sent anything.
    Ok(Job { launch, stdin: serde_json::to_vec(order)?, keep_leftovers: true })
}

/// Why an alert did not take an event.
#[derive(Debug)]
pub struct DeliveryFailure {
    /// What its sender said, or what became of that.
    pub error: SendError,
    /// What its command printed, if the order was a test.
    pub output: Vec<String>,
}

/// Judges a job by its outcome, which is `None` if there was none within `timeout`.
pub fn parse_outcome(
    outcome: Option<io::Result<JobOutcome>>,
    timeout: Duration,
) -> Result<(), DeliveryFailure> {
    let mut output = Vec::new();
    let mut error: SendError = match outcome {
        Some(Ok(JobOutcome::Finished { exit, .. })) if exit.code == Some(0) => return Ok(()),
        Some(Ok(JobOutcome::Finished { exit, output: said })) if exit.code == Some(1) => {
            output.extend(said.lines().filter(|line| !line.is_empty()).map(String::from));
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
