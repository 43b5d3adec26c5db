//! The `dashboard` lane: uses the dashboard in a real browser, and checks `/metrics` with
//! Prometheus's `promtool`.

mod browser;
mod fleet;
mod load;

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, thread};

use anyhow::{Context, Result, anyhow, ensure};
use browser::Browser;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::support::{
    Binary, Profile, Report, TIMEOUT, Upkeep, command, debian, eventually, guard, procfs,
};

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    binary: Binary,
}

#[derive(Deserialize)]
struct Served {
    url: String,
    token: String,
    dashboard: String,
}

/// A running project with `upkeep serve` on, and a browser.
struct Fixture {
    upkeep: Upkeep,
    served: Served,
    page: Browser,
}

type Check = fn(&mut Fixture) -> Result<()>;

/// The checks run in order, and each starts from the state that the previous one left.
const CHECKS: [(&str, Check); 13] = [
    ("the page asks for the token, and the link of `serve` signs in", signs_in),
    ("a crash appears with no reload, and a button starts the service again", shows_a_crash),
    ("a service is chosen by keyboard, plotted and restarted", restarts),
    ("HTML and escapes in a log stay text, and colours show", keeps_text),
    ("a gate is opened, and a question answered", answers),
    ("the daemon's absence is shown, and its return", shows_a_stopped_daemon),
    ("the loss of the gateway is shown, and its return", shows_a_lost_gateway),
    ("it follows a log that floods, and takes a command meanwhile", load::flood),
    ("it shows 1,000 nodes, and a crash among them", load::many_nodes),
    ("nothing is watched or sampled for a tab that is hidden", hidden_tab_has_no_streams),
    ("a fleet's rollout and a host that falls silent are shown", fleet::shows_a_fleet),
    ("it fits a phone", fits_a_phone),
    ("no script failed, and nothing was asked of another server", is_clean),
];

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let (binary, folder) = (options.binary.get(Profile::Debug)?, guard::scratch()?);
    fs::write(folder.join("upkeep.toml"), include_str!("upkeep.toml"))?;
    let upkeep = Upkeep::new(binary, &folder)?;
    upkeep.run(&["up"])?;
    let served = serde_json::from_str(&upkeep.run(&["serve", "--json", "--listen", "0"])?)?;
    let mut fixture = Fixture { upkeep, served, page: Browser::start()? };
    let promtool = thread::spawn(|| debian::folder_of("promtool", "prometheus"));

    for (promise, check) in CHECKS {
        report.check(promise, || check(&mut fixture));
    }
    report.check("`promtool check metrics` accepts /metrics", || {
        let promtool = promtool.join().map_err(|_| anyhow!("a thread panicked"))??.join("promtool");
        fs::write(folder.join("metrics"), metrics(&fixture.served)?)?;
        let metrics = File::open(folder.join("metrics"))?;
        command::output(Command::new(promtool).args(["check", "metrics"]).stdin(metrics)).map(drop)
    });
    fixture.upkeep.run(&["down", "--all"]).map(drop)
}

/// The CSS selector of an instance's table row.
fn row(name: &str) -> String {
    format!("tr[data-node='{name}']")
}

fn signs_in(Fixture { page, served, .. }: &mut Fixture) -> Result<()> {
    page.open(&format!("{}/#token=wrong", served.url))?;
    page.wait_for_text("#sign-in", "upkeep serve")?;
    page.click("#sign-in input")?;
    page.call("Input.insertText", json!({"text": served.dashboard}))?;
    page.type_text("\r")?;
    page.wait_for_text(&row("web"), "running")?;
    page.eval("localStorage.clear()")?;
    page.wait_for_text("#sign-in", "upkeep serve")?;
    page.open(&served.dashboard)?;
    page.wait_for_text(&row("web"), "running")?;
    page.wait_for_text("#graph", "db")?;
    page.wait_until("location.hash === '#/shop'")?;
    page.eval("window.isNotReloaded = true").map(drop)
}

fn shows_a_crash(Fixture { page, upkeep, .. }: &mut Fixture) -> Result<()> {
    upkeep.run(&["signal", "KILL", "db"])?;
    page.wait_for_text(&row("db"), "crashed")?;
    page.wait_for_text(&format!("{} .timeline", row("db")), "service-crashed signal 9")?;
    page.wait_for_text("#graph .box.bad", "db")?;
    page.eval("location.hash = '#/pruned'")?;
    page.wait_for_text("#empty", "pruned is not an active")?;
    page.wait_for_text("#attention", "db is down")?;
    page.eval("location.hash = '#/shop'")?;
    page.wait_for_text(&row("db"), "crashed")?;
    page.click("#attention [aria-label='Start db']")?;
    page.wait_for_text(&row("db"), "running")?;
    page.wait_until("window.isNotReloaded && !document.querySelector('.concern')")
}

fn restarts(Fixture { page, upkeep, .. }: &mut Fixture) -> Result<()> {
    let old = upkeep.node("web")?.pid;
    page.type_text("jjjjj")?;
    page.wait_for_text("#detail h1", "web")?;
    page.wait_for_text("#detail .plots", "MiB")?;
    page.click("#detail [aria-label='Restart web']")?;
    let new = eventually(|| {
        let pid = upkeep.node("web")?.pid;
        pid.filter(|_| pid != old).context("web has no new process")
    })?;
    page.wait_for_text("#detail dl", &format!("PID{new}"))
}

fn keeps_text(Fixture { page, .. }: &mut Fixture) -> Result<()> {
    page.wait_for_text("#logs", r#"<img src=x onerror="window.hacked = 1"></span><script>"#)?;
    page.wait_for_text("#logs", "red plain␈")?;
    page.wait_for_text("#logs [style*='--ansi-1']", "red")?;
    page.wait_until("!window.hacked && !document.querySelector('#logs :is(img, script)')")
}

fn answers(Fixture { page, upkeep, .. }: &mut Fixture) -> Result<()> {
    // The task runs `upkeep`, so the binary must be on `PATH`.
    let mut run = upkeep.command(&["run", "ask", "--id", "ci", "--detach"]);
    let own = Path::new(run.get_program()).parent().map(Into::into);
    let inherited = env::var_os("PATH").unwrap_or_default();
    let path = env::join_paths(own.into_iter().chain(env::split_paths(&inherited)))?;
    command::output(run.env("PATH", path))?;

    page.wait_for_text("#attention", "Ship <b>it</b>?")?;
    page.click("#attention button")?;
    page.wait_for_text("#attention", "Which colour?")?;
    page.click("#attention input")?;
    page.type_text("blue\r")?;
    upkeep.run(&["watch", "ci", "--until", "settled", "--timeout", "60"])?;
    let answer = fs::read_to_string(guard::scratch()?.join("answer"))?;
    ensure!(answer == "blue\n", "the task got {answer:?}");
    page.wait_until("!document.querySelector('.concern')")
}

fn shows_a_stopped_daemon(Fixture { page, upkeep, .. }: &mut Fixture) -> Result<()> {
    upkeep.run(&["daemon", "stop"])?;
    page.wait_for_text("#banners", "No daemon is running")?;
    page.wait_until("document.querySelector('.stale #detail button').disabled")?;
    upkeep.run(&["daemon", "start"])?;
    page.wait_until("!document.querySelector('.stale, .banner')")
}

fn shows_a_lost_gateway(Fixture { page, upkeep, .. }: &mut Fixture) -> Result<()> {
    upkeep.run(&["serve", "--off"])?;
    page.wait_for_text(".stale #banners", "Showing the state at")?;
    page.wait_for_text("#daemon", "unknown")?;
    upkeep.run(&["serve"])?;
    page.wait_until("window.isNotReloaded && !document.querySelector('.stale, .banner')")
}

/// Only open streams take samples, and each has an inotify descriptor, so count those.
fn hidden_tab_has_no_streams(Fixture { page, upkeep, .. }: &mut Fixture) -> Result<()> {
    let status = upkeep.run(&["status", "--json", "--run", "upkeep-gateway"])?;
    let gateway =
        serde_json::from_value(serde_json::from_str::<Value>(&status)?["nodes"][0]["pid"].take())?;
    let has_streams = |expected| {
        eventually(|| {
            let is_watch = |file: &PathBuf| file.to_string_lossy().contains("inotify");
            let streams = procfs::open_files(gateway).filter(is_watch).count();
            ensure!(streams == expected, "the gateway has {streams} streams");
            Ok(())
        })
    };
    has_streams(2)?;
    page.call("Target.createTarget", json!({"url": "about:blank"}))?;
    let outcome = page.wait_until("document.hidden").and_then(|()| has_streams(0));
    page.call("Page.bringToFront", json!({}))?;
    outcome.and_then(|()| has_streams(2))
}

fn fits_a_phone(Fixture { page, .. }: &mut Fixture) -> Result<()> {
    let screen = json!({"width": 360, "height": 740, "deviceScaleFactor": 1, "mobile": true});
    page.call("Emulation.setDeviceMetricsOverride", screen)?;
    page.click("#runs a[href='#/shop']")?;
    page.wait_for_text(&row("web"), "running")?;
    page.wait_until("document.documentElement.scrollWidth === 360")
}

fn is_clean(Fixture { page, served, .. }: &mut Fixture) -> Result<()> {
    ensure!(page.errors.is_empty(), "{}", page.errors.join("\n"));
    let is_ours = |url: &&String| url.starts_with(&format!("{}/", served.url));
    let (ours, others): (Vec<_>, Vec<_>) = page.requests.iter().partition(is_ours);
    ensure!(!ours.is_empty() && others.is_empty(), "it asked for {others:?}");
    Ok(())
}

fn metrics(Served { url, token, .. }: &Served) -> Result<String> {
    let (address, mut response) = (url.trim_start_matches("http://"), String::new());
    let mut stream = TcpStream::connect(address)?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    let head = format!("Host: {address}\r\nAuthorization: Bearer {token}");
    stream.write_all(format!("GET /metrics HTTP/1.0\r\n{head}\r\n\r\n").as_bytes())?;
    stream.read_to_string(&mut response)?;
    let body = response.split_once("\r\n\r\n").map(|(_, body)| body.to_owned());
    body.filter(|body| body.contains("upkeep_node_cpu_seconds_total{"))
        .with_context(|| format!("{response:.500}"))
}
