//! The `dashboard` lane: uses the dashboard in a real browser, and checks `/metrics` with
//! Prometheus's `promtool`.

mod browser;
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
    Binary, PATIENCE, Profile, Report, Upkeep, command, debian, eventually, guard, procfs,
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
struct Scene {
    upkeep: Upkeep,
    served: Served,
    page: Browser,
}

type Check = fn(&mut Scene) -> Result<()>;

/// The checks run in order, and each starts from the state that the previous one left.
const CHECKS: [(&str, Check); 12] = [
    ("the page asks for the token, and the link of `serve` signs in", signs_in),
    ("a crash appears with no reload, and a button starts the service again", shows_a_crash),
    ("a service is chosen by keyboard, plotted and restarted", restarts),
    ("HTML and escapes in a log stay text, and colours show", keeps_text),
    ("a gate is opened, and a question answered", answers),
    ("the daemon's absence is shown, and its return", misses_the_daemon),
    ("the loss of the gateway is shown, and its return", misses_the_gateway),
    ("it follows a log that floods, and takes a command meanwhile", load::flood),
    ("it shows 1,000 nodes, and a crash among them", load::crowd),
    ("nothing is watched or sampled for a tab that is hidden", rests),
    ("it fits a phone", fits_a_phone),
    ("no script failed, and nothing was asked of another server", is_clean),
];

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let (binary, folder) = (options.binary.get(Profile::Debug)?, guard::scratch()?);
    fs::write(folder.join("upkeep.toml"), include_str!("upkeep.toml"))?;
    let upkeep = Upkeep::new(binary, &folder)?;
    upkeep.run(&["up"])?;
    let served = serde_json::from_str(&upkeep.run(&["serve", "--json", "--listen", "0"])?)?;
    let mut scene = Scene { upkeep, served, page: Browser::start()? };
    let promtool = thread::spawn(|| debian::folder_of("promtool", "prometheus"));

    for (promise, check) in CHECKS {
        report.check(promise, || check(&mut scene));
    }
    report.check("`promtool check metrics` accepts /metrics", || {
        let promtool = promtool.join().map_err(|_| anyhow!("a thread panicked"))??.join("promtool");
        fs::write(folder.join("metrics"), metrics(&scene.served)?)?;
        let metrics = File::open(folder.join("metrics"))?;
        command::output(Command::new(promtool).args(["check", "metrics"]).stdin(metrics)).map(drop)
    });
    scene.upkeep.run(&["down", "--all"]).map(drop)
}

/// The CSS selector of an instance's table row.
fn row(name: &str) -> String {
    format!("tr[data-node='{name}']")
}

fn signs_in(Scene { page, served, .. }: &mut Scene) -> Result<()> {
    page.open(&format!("{}/#token=wrong", served.url))?;
    page.sees("#sign-in", "upkeep serve")?;
    page.click("#sign-in input")?;
    page.call("Input.insertText", json!({"text": served.dashboard}))?;
    page.types("\r")?;
    page.sees(&row("web"), "running")?;
    page.eval("localStorage.clear()")?;
    page.sees("#sign-in", "upkeep serve")?;
    page.open(&served.dashboard)?;
    page.sees(&row("web"), "running")?;
    page.sees("#graph", "db")?;
    page.until("location.hash === '#/shop'")?;
    page.eval("window.isNotReloaded = true").map(drop)
}

fn shows_a_crash(Scene { page, upkeep, .. }: &mut Scene) -> Result<()> {
    upkeep.run(&["signal", "KILL", "db"])?;
    page.sees(&row("db"), "crashed")?;
    page.sees(&format!("{} .timeline", row("db")), "service-crashed signal 9")?;
    page.sees("#graph .box.bad", "db")?;
    page.eval("location.hash = '#/pruned'")?;
    page.sees("#empty", "pruned is not an active")?;
    page.sees("#attention", "db is down")?;
    page.eval("location.hash = '#/shop'")?;
    page.sees(&row("db"), "crashed")?;
    page.click("#attention [aria-label='Start db']")?;
    page.sees(&row("db"), "running")?;
    page.until("window.isNotReloaded && !document.querySelector('.concern')")
}

fn restarts(Scene { page, upkeep, .. }: &mut Scene) -> Result<()> {
    let old = upkeep.node("web")?.pid;
    page.types("jjjjj")?;
    page.sees("#detail h1", "web")?;
    page.sees("#detail .plots", "MiB")?;
    page.click("#detail [aria-label='Restart web']")?;
    let new = eventually(|| {
        let pid = upkeep.node("web")?.pid;
        pid.filter(|_| pid != old).context("web has no new process")
    })?;
    page.sees("#detail dl", &format!("PID{new}"))
}

fn keeps_text(Scene { page, .. }: &mut Scene) -> Result<()> {
    page.sees("#logs", r#"<img src=x onerror="window.hacked = 1"></span><script>"#)?;
    page.sees("#logs", "red plain␈")?;
    page.sees("#logs [style*='--ansi-1']", "red")?;
    page.until("!window.hacked && !document.querySelector('#logs :is(img, script)')")
}

fn answers(Scene { page, upkeep, .. }: &mut Scene) -> Result<()> {
    // The task runs `upkeep`, so the binary must be on `PATH`.
    let mut run = upkeep.command(&["run", "ask", "--id", "ci", "--detach"]);
    let own = Path::new(run.get_program()).parent().map(Into::into);
    let inherited = env::var_os("PATH").unwrap_or_default();
    let path = env::join_paths(own.into_iter().chain(env::split_paths(&inherited)))?;
    command::output(run.env("PATH", path))?;

    page.sees("#attention", "Ship <b>it</b>?")?;
    page.click("#attention button")?;
    page.sees("#attention", "Which colour?")?;
    page.click("#attention input")?;
    page.types("blue\r")?;
    upkeep.run(&["watch", "ci", "--until", "settled", "--timeout", "60"])?;
    let answer = fs::read_to_string(guard::scratch()?.join("answer"))?;
    ensure!(answer == "blue\n", "the task got {answer:?}");
    page.until("!document.querySelector('.concern')")
}

fn misses_the_daemon(Scene { page, upkeep, .. }: &mut Scene) -> Result<()> {
    upkeep.run(&["daemon", "stop"])?;
    page.sees("#banners", "No daemon is running")?;
    page.until("document.querySelector('.stale #detail button').disabled")?;
    upkeep.run(&["daemon", "start"])?;
    page.until("!document.querySelector('.stale, .banner')")
}

fn misses_the_gateway(Scene { page, upkeep, .. }: &mut Scene) -> Result<()> {
    upkeep.run(&["serve", "--off"])?;
    page.sees(".stale #banners", "Showing the state at")?;
    page.sees("#daemon", "unknown")?;
    upkeep.run(&["serve"])?;
    page.until("window.isNotReloaded && !document.querySelector('.stale, .banner')")
}

/// Only open streams take samples, and each has an inotify descriptor, so count those.
fn rests(Scene { page, upkeep, .. }: &mut Scene) -> Result<()> {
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
    let outcome = page.until("document.hidden").and_then(|()| has_streams(0));
    page.call("Page.bringToFront", json!({}))?;
    outcome.and_then(|()| has_streams(2))
}

fn fits_a_phone(Scene { page, .. }: &mut Scene) -> Result<()> {
    let screen = json!({"width": 360, "height": 740, "deviceScaleFactor": 1, "mobile": true});
    page.call("Emulation.setDeviceMetricsOverride", screen)?;
    page.click("#runs a[href='#/shop']")?;
    page.sees(&row("web"), "running")?;
    page.until("document.documentElement.scrollWidth === 360")
}

fn is_clean(Scene { page, served, .. }: &mut Scene) -> Result<()> {
    ensure!(page.errors.is_empty(), "{}", page.errors.join("\n"));
    let is_ours = |url: &&String| url.starts_with(&format!("{}/", served.url));
    let (ours, others): (Vec<_>, Vec<_>) = page.requests.iter().partition(is_ours);
    ensure!(!ours.is_empty() && others.is_empty(), "it asked for {others:?}");
    Ok(())
}

fn metrics(Served { url, token, .. }: &Served) -> Result<String> {
    let (address, mut response) = (url.trim_start_matches("http://"), String::new());
    let mut stream = TcpStream::connect(address)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    let head = format!("Host: {address}\r\nAuthorization: Bearer {token}");
    stream.write_all(format!("GET /metrics HTTP/1.0\r\n{head}\r\n\r\n").as_bytes())?;
    stream.read_to_string(&mut response)?;
    let body = response.split_once("\r\n\r\n").map(|(_, body)| body.to_owned());
    body.filter(|body| body.contains("upkeep_node_cpu_seconds_total{"))
        .with_context(|| format!("{response:.500}"))
}
