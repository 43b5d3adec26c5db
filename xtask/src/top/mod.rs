//! The `top` lane: drives `upkeep top` in tmux, against a real daemon.

mod tmux;

use std::path::Path;
use std::time::Instant;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use upkeep_core::State;
use upkeep_os::process::{self, Snapshot};
use upkeep_os::signal::Signal;

use self::tmux::Tmux;
use crate::support::{self, Binary, Profile, Report, Upkeep, command, guard, procfs};

const TOP: &str = r#""$UPKEEP" top"#;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    binary: Binary,
}

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let (binary, project) = (options.binary.get(Profile::Debug)?, guard::scratch()?.join("shop"));
    fs::create_dir(&project)?;
    fs::write(project.join("upkeep.toml"), include_str!("upkeep.toml"))?;
    let upkeep = Upkeep::new(binary.clone(), &project)?;
    let tmux = Tmux::start(&binary, upkeep.home())?;
    tmux.keys(&[TOP, "Enter"])?;

    report.check("a project appears when it is started, with its CPU and memory", || {
        tmux.expect(&["Nothing has been started", "not live"], &[])?;
        upkeep.run(&["up"])?;
        tmux.expect(&["● live", "web", "● running", "0.0%", "▁▁"], &["No daemon"]).map(drop)
    });
    report.check("escapes in a log are shown as text, and its colours as colours", || {
        tmux.keys(&["n", "web", "Enter"])?;
        tmux.expect(&["^[]0;stolen^G^[[2J<b>red", "NAME: web"], &[])?;
        ensure!(tmux.variable("pane_title")? != "stolen" && has_colour(&tmux)?);
        Ok(())
    });
    report.check("a crash appears with no key pressed", || {
        upkeep.run(&["signal", "KILL", "web"])?;
        tmux.expect(&["last exit SIGKILL", "● running"], &[]).map(drop)
    });
    report.check("keys restart, stop and start a service", || commands(&tmux, &upkeep));
    report.check("keys open a gate and answer a question", || {
        let path = env::join_paths([binary.parent().context("no folder")?, Path::new("/bin")])?;
        let mut ship = upkeep.command(&["run", "--detach", "--id", "ci", "ship"]);
        command::output(ship.env("PATH", path))?;
        answers(&tmux)?;
        ensure!(fs::read_to_string(project.join("region"))? == "eu west\n");
        Ok(())
    });
    report.check("a silent daemon and a dead one are both said", || outages(&tmux, &upkeep));
    report.check("it fits itself to the window", || {
        tmux.run(&["resize-window", "-x", "40", "-y", "10"])?;
        tmux.expect(&["needs 60×14"], &[])?;
        tmux.run(&["resize-window", "-x", "160", "-y", "40"])?;
        tmux.expect(&["PID", "PORT"], &[])?;
        tmux.run(&["resize-window", "-x", "80", "-y", "24"])?;
        tmux.expect(&["MEMORY", "q quit"], &["PID"]).map(drop)
    });
    report.check("keys work with 1,000 services and a flooding log", || load(&tmux, &upkeep));
    report.check("Ctrl-Z gives the shell back, and fg returns", || {
        tmux.keys(&["C-z"])?;
        tmux.expect(&["Stopped"], &["MEMORY"])?;
        tmux.keys(&["fg", "Enter"])?;
        tmux.expect(&["MEMORY", "q quit"], &[]).map(drop)
    });
    report.check("q leaves the terminal as it was", || {
        tmux.keys(&["q"])?;
        tmux.expect(&[TOP], &["MEMORY"])?;
        tmux.keys(&["echo status $?", "Enter"])?;
        tmux.expect(&["echo status $?", "status 0"], &[])?;
        ensure!(tmux.variable("alternate_on")? == "0" && tmux.variable("cursor_flag")? == "1");
        Ok(())
    });
    report.check("NO_COLOR takes every colour out, a log's too", || {
        tmux.keys(&[&format!("NO_COLOR=1 {TOP} --run shop"), "Enter"])?;
        tmux.expect(&["MEMORY"], &[])?;
        tmux.keys(&["n", "web", "Enter"])?;
        tmux.expect(&["<b>red", "NAME: web"], &[])?;
        ensure!(!has_colour(&tmux)?);
        Ok(())
    });
    report.check("it ends with its terminal, so nothing is left to sample", || {
        let top = top(&tmux)?;
        tmux.run(&["kill-server"])?;
        support::eventually(|| top.refresh().is_none().then_some(()).context("it still runs"))?;
        upkeep.run(&["down"])?;
        upkeep.run(&["daemon", "stop"])?;
        guard::wait_until_alone()
    });
    Ok(())
}

fn commands(tmux: &Tmux, upkeep: &Upkeep) -> Result<()> {
    let before = upkeep.node("web")?.pid;
    tmux.keys(&["r"])?;
    tmux.expect(&["Restart shop/web?"], &[])?;
    tmux.keys(&["y"])?;
    tmux.expect(&["Restarted shop/web"], &[])?;
    ensure!(upkeep.node("web")?.pid.is_some_and(|pid| Some(pid) != before));
    tmux.keys(&["x", "y"])?;
    tmux.expect(&["Stopped shop/web", "○ stopped"], &[])?;
    ensure!(upkeep.node("web")?.state == State::Stopped);
    tmux.keys(&["s"])?;
    tmux.expect(&["Started shop/web", "● running"], &[])?;
    ensure!(upkeep.node("web")?.state == State::Running);
    Ok(())
}

fn answers(tmux: &Tmux) -> Result<()> {
    tmux.expect(&["GATE  ci/approve  Ship it?"], &[])?;
    tmux.keys(&["Tab", "a", "Enter"])?;
    tmux.expect(&["QUESTION  ci/ship  Which region?"], &["GATE"])?;
    tmux.keys(&["Tab", "a", "eu west", "Enter"])?;
    tmux.expect(&["2 done"], &["QUESTION"]).map(drop)
}

fn outages(tmux: &Tmux, upkeep: &Upkeep) -> Result<()> {
    let status: serde_json::Value =
        serde_json::from_str(&upkeep.run(&["daemon", "status", "--json"])?)?;
    let daemon = status["pid"].as_u64().and_then(|pid| Snapshot::of(pid.try_into().ok()?));
    let daemon = daemon.context("no daemon")?;
    daemon.signal(Signal::STOP)?;
    tmux.expect(&["The daemon is not responding", "running?", "not live"], &["running "])?;
    upkeep.kill_daemon_permanently(daemon.pid)?;
    tmux.expect(&["No daemon is running", "running?"], &[])?;
    upkeep.run(&["daemon", "start"])?;
    tmux.expect(&["● live"], &["running?"]).map(drop)
}

fn load(tmux: &Tmux, upkeep: &Upkeep) -> Result<()> {
    upkeep.run(&["start", "worker"])?;
    upkeep.run(&["start", "flood"])?;
    tmux.keys(&["n", "flood", "Enter"])?;
    let first = tmux.expect(&["1002 running", "shop/flood", " line "], &[])?;
    let last_line =
        |screen: &str| screen.lines().rfind(|line| line.contains(" line ")).map(String::from);
    support::eventually(|| {
        ensure!(last_line(&tmux.screen()?) != last_line(&first), "the log stands still");
        Ok(())
    })?;
    tmux.keys(&["Escape"])?;
    tmux.expect(&["worker#1"], &["NAME: flood"])?;

    let mut waits = Vec::new();
    for _ in 0..5 {
        for (key, shown) in [("?", "Everything keeps running"), ("Space", "shop/flood")] {
            let pressed = Instant::now();
            tmux.keys(&[key])?;
            tmux.expect(&[shown], if key == "?" { &[] } else { &["Everything keeps"] })?;
            waits.push(pressed.elapsed());
        }
    }
    waits.sort();
    let (median, longest) = (waits[waits.len() / 2], waits[waits.len() - 1]);
    let memory = procfs::figure(top(tmux)?.pid, "status", "VmHWM")? >> 10;
    println!("       key to picture: {median:.0?} median, {longest:.0?} at most; {memory} MiB");

    tmux.keys(&["n", "worker#1000", "Enter"])?;
    tmux.expect(&["─ shop/worker#1000 service"], &[])?;
    upkeep.run(&["stop", "flood", "worker"]).map(drop)
}

fn top(tmux: &Tmux) -> Result<Snapshot> {
    let below_shell = process::descendants(tmux.variable("pane_pid")?.parse()?);
    below_shell.into_iter().find_map(Snapshot::of).context("`top` does not run")
}

/// Whether any cell on the screen has a foreground or background colour.
fn has_colour(tmux: &Tmux) -> Result<bool> {
    let screen = tmux.run(&["capture-pane", "-p", "-e"])?;
    let styles = screen.split("\x1b[").skip(1).filter_map(|escape| escape.split_once('m'));
    let mut codes = styles.flat_map(|(codes, _)| codes.split(';')).flat_map(str::parse::<u8>);
    Ok(codes.any(|code| matches!(code, 30..=38 | 40..=48 | 90..=107)))
}
