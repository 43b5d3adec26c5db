//! The `chaos` lane: sends `kill -9` at random to upkeep and its services, and checks that nothing
//! is lost, duplicated or misreported.
//!
//! `service` is the supervised program, which keeps its own records. `kills` sends the kills. After
//! each round, `table` compares `status` with the process table, and at the end `audit` checks the
//! journal and the logs.

mod audit;
mod kills;
pub mod service;
mod table;

use std::path::Path;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use audit::Findings;
use kills::{KillLog, Round};
use table::{Role, Row, Table};
use upkeep_core::{Driver, Event};

use crate::support::{self, Binary, Profile, Report, Upkeep, guard};

const SERVICES: usize = 50;
/// How many findings of one kind are shown.
const MAX_SHOWN: usize = 10;

#[derive(clap::Args)]
pub struct Options {
    /// At least this many kills
    #[arg(long, default_value_t = 1000)]
    kills: u32,
    /// Make an earlier run's choices again; the timing will differ [default: random]
    #[arg(long)]
    seed: Option<u64>,
    #[command(flatten)]
    binary: Binary,
}

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let seed = options.seed.unwrap_or_else(|| fastrand::u64(..1_000_000));
    println!("seed {seed}");
    let (folder, names) = (guard::scratch()?, (0..SERVICES).map(|n| format!("s{n}")));
    let names: Vec<String> = names.collect();
    // Use copies, so that a build during the run cannot replace the programs.
    fs::copy(options.binary.get(Profile::Debug)?, folder.join("upkeep"))?;
    fs::copy(env::current_exe()?, folder.join(service::COMMAND))?;
    write_config(&folder, &names)?;
    let upkeep = Upkeep::new(folder.join("upkeep"), &folder)?;
    upkeep.run(&["up"])?;

    let mut random = fastrand::Rng::with_seed(seed);
    let (mut kill_log, mut false_states, mut recovered) =
        (KillLog::default(), Vec::new(), recover(&upkeep)?);
    report.check("after each round, all is whole again, with no orphan and as status says", || {
        while kill_log.kills < options.kills {
            let name = &names[random.usize(..SERVICES)];
            let mut round = Round::new(&upkeep, &mut kill_log, random.fork(), name, &recovered);
            round.run().with_context(|| format!("in a round about {name}"))?;
            let victims = round.finish()?;
            recovered = check_and_recover(&upkeep, &victims, &mut false_states)
                .with_context(|| format!("after killing {victims:?}"))?;
        }
        ensure!(!kill_log.interruptions.is_empty(), "every kill found upkeep at rest");
        Ok(())
    });
    report.check("status never shows a process that has died", || expect_none(&false_states));
    report.check("down leaves no process", || {
        upkeep.run(&["down"])?;
        upkeep.run(&["daemon", "stop"])?;
        guard::wait_until_alone()
    });

    let found = audit(&upkeep, &names, &kill_log)?;
    for (promise, broken) in [
        ("no service ever ran beside an earlier process of its own", &found.duplicates),
        ("each crash was reported, once", &found.unreported),
        ("no alarm was false", &found.false_alarms),
        ("killing the daemon lost no line", &found.lost),
        ("killing a keeper lost no line", &found.lost_with_keeper),
        ("no line was repeated, torn or out of order", &found.garbled),
    ] {
        report.check(promise, || expect_none(broken));
    }
    println!("{} kills ended {} processes", kill_log.kills, kill_log.killed.len());
    println!("aimed kills that interrupted work: {:?}", kill_log.interruptions);
    println!("{} crashes, {} with an unknown status", found.crashes, found.unknown_exits);
    println!("{} lines logged; {} died unread with their pipe", found.lines, found.discarded);
    Ok(())
}

/// The services differ in how they get ready, and in having a child or a health probe.
fn write_config(folder: &Path, names: &[String]) -> Result<()> {
    let service = |(number, name): (usize, &String)| {
        let child = if number % 2 == 0 { r#", "--child""# } else { "" };
        let ready = [r#"output = " 1$""#, "notify = true", r#"after = "10ms""#][number % 3];
        // With `misses = 1`, a probe that is killed along with upkeep would raise a false alarm.
        let probe = r#"{ exec = ["true"], every = "500ms", timeout = "1m", misses = 1 }"#;
        let (health, command) = (if number % 5 == 0 { probe } else { "false" }, service::COMMAND);
        format!(
            r#"
            [service.{name}]
            run = ["./{command}", "{command}", "{name}"{child}]
            ready = {{ {ready} }}
            health = {health}
            restart = "always"
            backoff = {{ min = "1ms", max = "10ms" }}
            log = {{ max_size = "16KiB", keep = 1000 }}
            "#
        )
    };
    let config: String = names.iter().enumerate().map(service).collect();
    Ok(fs::write(folder.join("upkeep.toml"), config)?)
}

/// Checks `status` right after a round of kills, and then waits for upkeep to recover.
fn check_and_recover(
    upkeep: &Upkeep,
    victims: &[Row],
    false_states: &mut Vec<String>,
) -> Result<Table> {
    let services = victims.iter().filter(|row| matches!(row.role, Role::Service(_)));
    let dead: Vec<u32> = services.map(Row::pid).collect();
    let mut check_status = || {
        let status = upkeep.status()?;
        let shown =
            status.nodes.iter().filter(|node| node.pid.is_some_and(|pid| dead.contains(&pid)));
        false_states.extend(shown.map(|node| format!("{:?} {node:?}", status.driver)));
        anyhow::Ok(status.driver)
    };
    if check_status()? != Some(Driver::Active) {
        support::eventually(|| Table::read().agrees_with(&upkeep.status()?))?;
        // If enough keepers survive, their watchdog must start a daemon without our help.
        if Table::read().all(|role| matches!(role, Role::Keeper(_))).len() < SERVICES / 2 {
            upkeep.run(&["daemon", "start"])?;
        }
        check_status()?;
    }
    // Only the keeper and the daemon hold a notify socket, so killing both can lose a `READY=1`.
    let has_killed = |wanted: fn(&Role) -> bool| victims.iter().any(|row| wanted(&row.role));
    if has_killed(|role| *role == Role::Daemon)
        && has_killed(|role| matches!(role, Role::Keeper(_)))
    {
        fs::write(service::resend_ready_flag()?, "")?;
        let recovered = recover(upkeep);
        fs::remove_file(service::resend_ready_flag()?)?;
        return recovered;
    }
    recover(upkeep)
}

fn recover(upkeep: &Upkeep) -> Result<Table> {
    support::eventually(|| {
        let (status, table) = (upkeep.status()?, Table::read());
        table.check_recovered(&status).map(|()| table)
    })
}

fn audit(upkeep: &Upkeep, names: &[String], kill_log: &KillLog) -> Result<Findings> {
    let (mut found, mut everyone) = (Findings::default(), Vec::new());
    for name in names {
        let records = service::records(name)?;
        let log = upkeep.command(&["logs", "--raw", "-n", "all", name]).output()?;
        let [out, err] = [&log.stdout, &log.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        ensure!(log.status.success(), "`upkeep logs {name}` ended with {}", log.status);
        found.audit_log([&out, &err], &records, kill_log);
        everyone.extend(records);
    }
    let events: Vec<Event> = serde_json::from_value(upkeep.events()?.into())?;
    found.audit_journal(&events, &everyone, kill_log);
    Ok(found)
}

fn expect_none(findings: &[String]) -> Result<()> {
    let shown = &findings[..findings.len().min(MAX_SHOWN)];
    ensure!(findings.is_empty(), "{} found:\n{}", findings.len(), shown.join("\n"));
    Ok(())
}
