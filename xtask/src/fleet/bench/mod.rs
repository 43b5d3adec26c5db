//! The `fleet-bench` lane: measures a small fleet and a large one, and compares their costs.
//!
//! Each has one real NATS server, the monitor, one real host, and simulated hosts for the rest.

mod figures;
mod simulated;

use std::path::Path;

use anyhow::Result;
use upkeep_testkit::fleet::{Operator, sample};

use self::figures::Figures;
use self::simulated::SimulatedHosts;
use crate::support::measure::at_most;
use crate::support::{Binary, Profile, Report};

/// How much faster than the hosts a cost may grow, which allows for noise.
const NOISE: f64 = 1.2;

/// With these, each report is that of a host with five services.
const WORKERS: &str = "[service.worker]\nrun = ['sleep', '1d']\nreplicas = 4\nready.after = '0s'\n";

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    binary: Binary,
    /// The number of hosts in the small fleet
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u16).range(2..))]
    small: u16,
    /// The number of hosts in the large fleet
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u16).range(2..))]
    large: u16,
}

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let binary = options.binary.get(Profile::Release)?;
    upkeep_os::daemon::raise_open_file_limit();
    let (small, large) = (measure(&binary, options.small)?, measure(&binary, options.large)?);

    println!("\n{:32} {:>10} {:>10} {:>6}", "hosts", options.small, options.large, "ratio");
    let costs = Vec::from_iter(small.costs().into_iter().zip(large.costs()));
    for ((what, few), (_, many)) in &costs {
        println!("{what:32} {few:10.2} {many:10.2} {:6.1}", many / few);
    }
    report.check("`fleet status` takes at most 1 s", || at_most(large.status_ms / 1000.0, 1.0));
    report.check("a watch sees a crash within 100 ms", || at_most(large.crash_ms, 100.0));
    report.check("an agent has at most 8 MiB", || at_most(large.agent_mib, 8.0));
    let growth = f64::from(options.large) / f64::from(options.small);
    for ((what, few), (_, many)) in &costs {
        let promise = format!("{what} grows no faster than the hosts");
        report.check(&promise, || at_most(many / few, growth * NOISE));
    }
    Ok(())
}

fn measure(binary: &Path, hosts: u16) -> Result<Figures> {
    println!("setting up {hosts} hosts");
    let operator = Operator::new(binary);
    operator.config(format!("{}{WORKERS}", sample::CONFIG));
    operator.ok(&format!("fleet init ops --server 127.0.0.1:{}", operator.port()));
    operator.ok("up --file ops");
    let real = operator.add_host("real", "");
    operator.deploy("1").exits(0);
    let simulated = SimulatedHosts::start(&operator.path("ops"), hosts - 1)?;
    println!("measuring");
    let figures = Figures::measure(&operator, &real, hosts.into());
    // A failure of the simulated hosts would be the cause of any other.
    simulated.stop().and(figures)
}
