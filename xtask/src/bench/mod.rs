//! The `bench` lane: measures upkeep and other supervisors on the same work, in one run.
//! `docs/reference/performance.md` has the method.
//!
//! `peers` configures each supervisor as its own manual suggests, `trials` takes the measurements,
//! and `table` compares them. Only one supervisor runs at a time, and they take turns in each
//! round.

mod peers;
mod table;
mod trials;

use std::process::Command;

use anyhow::{Context, Result};
use clap::ValueEnum;

use self::peers::{Peer, Tools};
use self::table::Table;
use self::trials::Trial;
use crate::support::{self, Binary, Profile, Report, command, guard};

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    binary: Binary,
    /// Each figure is the median of this many
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// Measure only these
    #[arg(long, value_delimiter = ',')]
    peers: Vec<Peer>,
    /// Run only these
    #[arg(long, value_delimiter = ',')]
    trials: Vec<Trial>,
}

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let (peers, trials) = (or_all(&options.peers), or_all(&options.trials));
    let workload = guard::scratch()?.join("workload");
    let source = support::workspace().join("xtask/src/bench/workload.c");
    command::run(Command::new("cc").arg("-O2").arg(source).arg("-o").arg(&workload))?;
    let tools = Tools::fetch(&peers, &options.binary.get(Profile::Release)?, workload)?;

    let mut table = Table::default();
    for round in 1..=options.rounds {
        for trial in &trials {
            for peer in peers.iter().filter(|peer| trial.applies_to(**peer)) {
                println!("round {round}: {trial:?} under {peer:?}");
                let figures = trial.run(*peer, &tools).with_context(|| format!("{peer:?}"))?;
                println!("  {figures:.2?}");
                table.add(*peer, figures);
            }
        }
    }
    table.print(&peers);
    table.check_results(report);
    Ok(())
}

fn or_all<T: ValueEnum>(chosen: &[T]) -> Vec<T> {
    if chosen.is_empty() { T::value_variants() } else { chosen }.to_vec()
}
