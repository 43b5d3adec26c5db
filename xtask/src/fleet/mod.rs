//! The `fleet` lane: three NATS servers and five hosts, each in a network namespace, go through good
//! and bad deploys, and through a fault in the middle of each of several rollouts.
//!
//! The steps share one fleet, so the lane ends at the first that fails. After each, the fleet's view
//! must come to agree with the hosts, and the two audits must have found nothing.

pub mod bench;

mod cluster;
mod deploys;
mod event_audit;
mod faults;
mod network;
mod repeater;
mod status_audit;
mod testbed;

use std::panic::{self, AssertUnwindSafe};
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, bail};

use self::testbed::Testbed;
use crate::namespaces::in_new_namespaces;
use crate::support::{Binary, Profile, Report, command, guard};

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    binary: Binary,
    /// Also run the steps that are too slow for CI
    #[arg(long)]
    all: bool,
    /// Run only the steps whose description has this text
    #[arg(long, value_name = "TEXT", default_value = "")]
    only: String,
    /// Run the steps; the namespaces already exist
    #[arg(long, hide = true)]
    inside: bool,
}

type Step = fn(&Testbed) -> Result<()>;

const STEPS: [(&str, Step); 11] = [
    ("a good deploy fails no request", deploys::good),
    ("a bad deploy touches only the canary", deploys::bad_everywhere),
    ("a deploy that fails on the fourth host takes all back", deploys::bad_on_fourth_host),
    ("a rollout survives a killed NATS leader", faults::killed_leader),
    ("a rollout survives a lost quorum", faults::lost_quorum),
    ("a rollout pauses for a partitioned host, and then goes on", faults::partitioned_host),
    ("a rollout survives a killed agent and a killed daemon", faults::killed_agent_and_daemon),
    ("a rollout survives a killed driver", faults::killed_driver),
    ("another operator resumes a rollout whose operator is gone", faults::lost_operator),
    ("a rollout survives wiped NATS storage", faults::wiped_storage),
    ("a new watch reads each event once, also those from before a wipe", event_audit::from_start),
];

const SLOW_STEPS: [(&str, Step); 3] = [
    ("a rollout survives a partitioned NATS leader", faults::partitioned_leader),
    ("a rollout survives the wiped storage of the leader alone", faults::wiped_leader),
    ("a rollout that fails during a wipe takes all back", faults::failure_during_wipe),
];

/// This leaves a host broken.
const LAST_STEP: (&str, Step) =
    ("a host whose rollback fails too gives exit 9", deploys::failed_rollback);

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let binary = options.binary.get(Profile::Debug)?;
    if !options.inside {
        // The new namespace has no network from which to fetch the server.
        upkeep_testkit::fleet::nats_server();
        let namespaces = in_new_namespaces()?;
        let mut inside = Command::new(namespaces.get_program());
        inside.arg("--net").args(namespaces.get_args()).env("TMPDIR", guard::scratch()?);
        inside.args(["fleet", "--inside", "--only", &options.only, "--binary"]).arg(binary);
        inside.args(options.all.then_some("--all"));
        report.check("all of the steps", || command::run(&mut inside));
        return Ok(());
    }
    let testbed = Testbed::start(&binary)?;
    let steps = STEPS.iter().chain(SLOW_STEPS.iter().filter(|_| options.all)).chain([&LAST_STEP]);
    for (promise, step) in steps.filter(|(promise, _)| promise.contains(&options.only)) {
        let started = Instant::now();
        let outcome = catch_panic(|| step(&testbed).and_then(|()| testbed.audit()));
        let has_failed = outcome.is_err();
        report.check(&format!("{promise} ({:.0?})", started.elapsed()), || outcome);
        // A sandbox that is dropped by a panic prints its state and its logs.
        assert!(!has_failed, "the later steps depend on this one");
    }
    Ok(())
}

/// The testkit reports a failure with a panic, whose message is printed at once.
fn catch_panic(work: impl FnOnce() -> Result<()>) -> Result<()> {
    match panic::catch_unwind(AssertUnwindSafe(work)) {
        Ok(outcome) => outcome,
        Err(_) => bail!("see the panic above"),
    }
}
