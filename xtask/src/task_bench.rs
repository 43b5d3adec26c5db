//! The `task-bench` lane: measures `upkeep run` beside make and just, with a warm daemon.
//!
//! One case is a task that does nothing. The other is a task whose many inputs are unchanged, which
//! just cannot skip and so takes no part in.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use crate::support::measure::{at_most, median_of};
use crate::support::{Binary, Profile, Report, Upkeep, command, guard};

const FILES_PER_FOLDER: usize = 100;
/// The rounds that are run before any is measured, to start the daemon and fill the caches.
const WARM_UP: usize = 3;

// In each tool, `build` adds a line to a file, so that the lane can count how often it ran.
const CONFIG: &str = r#"
[task.nothing]
run = "true"

[task.build]
run = "echo ran >> by-upkeep"
inputs = ["src/*/*.c"]
outputs = ["by-upkeep"]
"#;
const MAKEFILE: &str = "\
.PHONY: nothing
nothing:
\ttrue
";
const MAKEFILE_WITH_INPUTS: &str = "\
by-make: $(wildcard src/*/*.c)
\techo ran >> by-make
";
const JUSTFILE: &str = "nothing:\n    true\n";

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    binary: Binary,
    /// How often each command is measured
    #[arg(long, default_value_t = 21, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
}

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let (binary, just) = (options.binary.get(Profile::Release)?, just()?);
    for program in [Path::new("make"), &just] {
        let version = command::output(Command::new(program).arg("--version"))?;
        println!("{}", version.lines().next().unwrap_or_default());
    }

    let folder = project("nothing", MAKEFILE)?;
    let upkeep = Upkeep::new(binary.clone(), &folder)?;
    let commands = [
        upkeep.command(&["run", "nothing"]),
        peer("make", &folder, &["nothing"]),
        peer(&just, &folder, &["nothing"]),
    ];
    let [ours, make, just] = median_ms(commands, options.rounds)?;
    println!("a task that does nothing: upkeep {ours:.1} ms, make {make:.1} ms, just {just:.1} ms");
    report.check("a task that does nothing takes at most 1.5 times the faster peer's time", || {
        at_most(ours / make.min(just), 1.5)
    });

    let [small, make] = unchanged(&binary, 10_000, options.rounds)?;
    report.check("10,000 unchanged inputs take at most 2 times make's time", || {
        at_most(small / make, 2.0)
    });
    let [large, _] = unchanged(&binary, 100_000, options.rounds)?;
    report
        .check("100,000 take at most 12 times as long as 10,000", || at_most(large / small, 12.0));

    upkeep.run(&["daemon", "stop"])?;
    guard::wait_until_alone()
}

/// The milliseconds in which upkeep and make find that `count` inputs are unchanged.
fn unchanged(binary: &Path, count: usize, rounds: u16) -> Result<[f64; 2]> {
    let folder = project(&format!("inputs-{count}"), MAKEFILE_WITH_INPUTS)?;
    for number in 0..count {
        let parent = folder.join(format!("src/{}", number / FILES_PER_FOLDER));
        fs::create_dir_all(&parent)?;
        fs::write(parent.join(format!("{number}.c")), format!("int n = {number};\n"))?;
    }
    let commands = [
        Upkeep::new(binary.into(), &folder)?.command(&["run", "build"]),
        peer("make", &folder, &[]),
        // Most of make's time goes into searching its built-in rules, so this is its best case.
        peer("make", &folder, &["--no-builtin-rules"]),
    ];
    let [ours, make, bare] = median_ms(commands, rounds)?;
    for file in ["by-upkeep", "by-make"] {
        let runs = fs::read_to_string(folder.join(file))?.lines().count();
        ensure!(runs == 1, "{file} was built {runs} times, although no input changed");
    }
    println!(
        "{count} unchanged inputs: upkeep {ours:.1} ms, make {make:.1} ms, make -r {bare:.1} ms"
    );
    Ok([ours, make])
}

/// Runs the commands in turn, and returns each one's median time from start to exit.
fn median_ms<const N: usize>(mut commands: [Command; N], rounds: u16) -> Result<[f64; N]> {
    let mut times = [const { Vec::new() }; N];
    for round in 0..WARM_UP + usize::from(rounds) {
        for (command, times) in commands.iter_mut().zip(&mut times) {
            let started = Instant::now();
            command::output(command)?;
            if round >= WARM_UP {
                times.push(started.elapsed().as_secs_f64() * 1e3);
            }
        }
    }
    Ok(times.map(median_of))
}

/// Creates a folder with a config for each tool.
fn project(name: &str, makefile: &str) -> Result<PathBuf> {
    let folder = guard::scratch()?.join(name);
    fs::create_dir(&folder)?;
    for (file, text) in [("upkeep.toml", CONFIG), ("Makefile", makefile), ("justfile", JUSTFILE)] {
        fs::write(folder.join(file), text)?;
    }
    Ok(folder)
}

fn peer(program: impl AsRef<Path>, folder: &Path, args: &[&str]) -> Command {
    let mut command = Command::new(program.as_ref());
    command.args(args).current_dir(folder);
    command
}

/// The machine's just, or else conda-forge's.
fn just() -> Result<PathBuf> {
    if command::output(Command::new("just").arg("--version")).is_ok() {
        return Ok("just".into());
    }
    let prefix = guard::scratch()?.join("just");
    let mut fetch = Command::new("micromamba");
    fetch.args(["create", "--yes", "--channel", "conda-forge", "just", "--prefix"]);
    command::output(fetch.arg(&prefix))
        .context("this lane needs just, or micromamba to fetch it")?;
    Ok(prefix.join("bin/just"))
}
