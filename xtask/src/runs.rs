//! The `runs` lane: measures how fast a watch returns, and the cost of many watches, a large task
//! graph and a long journal.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Stdio};
use std::time::{Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use upkeep_core::{Event, EventData, Timestamp};
use upkeep_store::{Home, journal};

use crate::support::measure::{at_most, compare, median};
use crate::support::{self, Binary, Profile, Report, Upkeep, guard};

const WATCHES: usize = 200;

/// The number of tasks in each layer of the graph.
const WIDTH: usize = 10;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    binary: Binary,
}

struct Bench {
    upkeep: Upkeep,
    config: PathBuf,
}

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let (binary, folder) = (options.binary.get(Profile::Release)?, guard::scratch()?);
    let bench = Bench { upkeep: Upkeep::new(binary, &folder)?, config: folder.join("upkeep.toml") };

    let latency = median(41, || bench.latency())? * 1e3;
    println!("a watch returns {latency:.1} ms after the event");
    report.check("a watch returns within 5 ms", || at_most(latency, 5.0));

    let crowd = |command: &str| {
        bench.declare(1_000, command)?;
        let what = format!("1,000 of {command}, with no watch and {WATCHES}");
        compare(&what, 3, |is_watched| bench.watched_run(if is_watched { WATCHES } else { 0 }))
    };
    let ratio = crowd("['sleep', '0.05']")?;
    report
        .check(&format!("{WATCHES} watches slow that by a fifth at most"), || at_most(ratio, 1.2));
    // The worst case, in which the tasks and the watches compete for every core. It is printed but
    // has no target.
    crowd("['true']")?;

    let ratio = compare("each task of 1,000 and of 10,000", 3, |is_large| {
        let tasks = if is_large { 10_000 } else { 1_000 };
        bench.declare(tasks, "['true']")?;
        let started = Instant::now();
        bench.watched_run(0)?;
        Ok(started.elapsed().as_secs_f64() / tasks as f64)
    })?;
    report.check("a task of the larger graph costs 1.5 times as much at most", || {
        at_most(ratio, 1.5)
    });

    let cursors = [fill(&bench.upkeep, "short", 1_000)?, fill(&bench.upkeep, "long", 1_000_000)?];
    let ratio = compare("watch --cursor after 1,000 events and 1,000,000", 101, |is_long| {
        let (run, cursor) =
            (if is_long { "long" } else { "short" }, &cursors[usize::from(is_long)]);
        let mut watch = bench.upkeep.command(&["watch", run, "--cursor", cursor, "--timeout", "0"]);
        let (started, output) = (Instant::now(), watch.output()?);
        ensure!(output.status.code() == Some(3), "{output:?}");
        Ok(started.elapsed().as_secs_f64())
    })?;
    report.check("a long journal does not slow a watch's start", || at_most(ratio, 1.2));
    bench.upkeep.run(&["daemon", "stop"]).map(drop)
}

impl Bench {
    /// Writes a config with layers of tasks behind the gate `go`. Each task needs two of the
    /// previous layer, and `end` needs all of them.
    fn declare(&self, tasks: usize, command: &str) -> Result<()> {
        let needs = |number: usize| match number.checked_sub(WIDTH) {
            Some(above) => {
                format!("'t{above}', 't{}'", above - above % WIDTH + (number + 1) % WIDTH)
            }
            None => "'go'".into(),
        };
        let task =
            |number| format!("t{number} = {{ run = {command}, needs = [{}] }}\n", needs(number));
        let all: Vec<String> = (0..tasks).map(|number| format!("'t{number}'")).collect();
        let (tasks, all) = ((0..tasks).map(task).collect::<String>(), all.join(", "));
        let config =
            format!("[gate.go]\n[task]\n{tasks}end = {{ run = ['true'], needs = [{all}] }}");
        Ok(fs::write(&self.config, config)?)
    }

    fn start(&self) -> Result<String> {
        Ok(self.upkeep.run(&["run", "--all", "--detach"])?.trim().into())
    }

    /// Starts a watch and waits until it has shown the gate. Returns the process and its further
    /// lines.
    fn watch(
        &self,
        run: &str,
        more: &[&str],
    ) -> Result<(Child, impl Iterator<Item = String> + use<>)> {
        let mut command =
            self.upkeep.command(&["watch", run, "--until", "settled", "--timeout", "none"]);
        let mut child = command.args(more).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let mut lines = BufReader::new(child.stdout.take().context("no stdout")?).lines();
        lines.next().context("the watch did not show the gate")??;
        Ok((child, lines.map_while(Result::ok)))
    }

    /// The seconds from the timestamp of the last task's event until the watch's return record is
    /// read.
    fn latency(&self) -> Result<f64> {
        fs::write(&self.config, "[gate.go]\n[task.a]\nrun = ['sleep', '0.05']\nneeds = 'go'")?;
        let run = self.start()?;
        let (mut watch, lines) = self.watch(&run, &["--filter", "node=go,node=a"])?;
        self.upkeep.run(&["attest", &run, "go"])?;
        let lines: Vec<(String, SystemTime)> =
            lines.map(|line| (line, SystemTime::now())).collect();
        ensure!(watch.wait()?.success());
        let [.., (event, _), (_, returned)] = &lines[..] else { anyhow::bail!("{lines:?}") };
        let ts: Timestamp =
            serde_json::from_value(serde_json::from_str::<Value>(event)?["event"]["ts"].take())?;
        Ok(returned.duration_since(ts.into())?.as_secs_f64())
    }

    /// The seconds from opening the gate until the run's recorded end, with this many watches
    /// attached.
    fn watched_run(&self, watches: usize) -> Result<f64> {
        let run = self.start()?;
        let mut crowd = Vec::new();
        for number in 0..watches {
            let path = guard::scratch()?.join(format!("watch-{number}"));
            let mut command =
                self.upkeep.command(&["watch", &run, "--until", "settled", "--timeout", "none"]);
            let child = command.stdout(fs::File::create(&path)?).stderr(Stdio::null()).spawn()?;
            support::eventually(|| (path.metadata()?.len() > 0).then_some(()).context("no frame"))?;
            crowd.push((child, path));
        }
        let (mut own, lines) = self.watch(&run, &["--filter", "node=go"])?;
        let opened = Timestamp::from(SystemTime::now());
        self.upkeep.run(&["attest", &run, "go"])?;
        lines.for_each(drop);
        ensure!(own.wait()?.success());
        let (state, _) = journal::load(&Home::at(self.upkeep.home()).run(&run.parse()?))?;
        for (mut watch, path) in crowd {
            ensure!(watch.wait()?.success());
            ensure!(fs::read_to_string(path)?.matches("node-settled").count() == state.nodes.len());
        }
        let ended = state.task_run.and_then(|run| run.ended).context("it has not ended")?;
        Ok(ended.since(opened).as_secs_f64())
    }
}

/// Writes a journal with `count` events as the daemon would, and returns a cursor near its end.
fn fill(upkeep: &Upkeep, name: &str, count: u64) -> Result<String> {
    let dir = Home::at(upkeep.home()).run(&name.parse()?);
    let (mut writer, mut state) = journal::Writer::open(&dir, "bench")?;
    let (fact, mut cursor) = (EventData::ServiceRecovered { incarnation: 1 }, 0);
    while state.seq < count {
        let event = |seq| {
            Event::new(seq, SystemTime::now().into(), dir.id().clone(), "web".parse().ok(), &fact)
        };
        let events: Vec<Event> = (state.seq + 1..=state.seq + 10).map(event).collect();
        cursor = writer.end();
        writer.append(&events)?;
        events.iter().for_each(|event| state.apply(event));
        if writer.is_sync_due() {
            writer.sync_job(Some(&state)).run()?.compaction?;
        }
    }
    Ok(format!("1:{name}:{cursor}"))
}
