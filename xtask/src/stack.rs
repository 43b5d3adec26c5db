//! The `stack` lane: runs and breaks `examples/postgres-redis-gunicorn`, and the PostgreSQL service
//! that `upkeep init` suggests.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use upkeep_core::State;
use upkeep_os::account;
use upkeep_os::process::{self, Snapshot};
use upkeep_os::signal::Signal;

use crate::support::{self, Binary, Profile, Report, Upkeep, command, debian, guard, procfs};

const FILES: [&str; 3] = ["app.py", "requirements.txt", "schema.sql"];
const SERVICES: [&str; 3] = ["db", "cache", "web"];
const WORKERS: usize = 2;
/// The user that the servers run as when the lane runs as root.
const USER: &str = "nobody";
/// Long enough for Redis to miss two more health checks, which must not raise another alarm.
const FURTHER_SILENCE: Duration = Duration::from_secs(7);

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    binary: Binary,
}

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let binary = options.binary.get(Profile::Debug)?;
    let upkeep = Upkeep::new(binary.clone(), &project()?)?;
    let postgres = debian::folder_of("postgres", "postgresql")?;
    let redis = debian::folder_of("redis-server", "redis-server")?;
    let path = env::join_paths([postgres, redis, "/usr/bin".into(), "/bin".into()])?;
    let up = || command::output(with_servers(&mut upkeep.command(&["up"]), &path)?);
    up()?;

    report.check("when up returns, a request goes through all three servers", || {
        expect_visit(&upkeep, json!({"ever": 1, "since_up": 1}))
    });
    report.check("no server runs as root", || {
        for name in SERVICES {
            for member in tree(&main_process(&upkeep, name)?) {
                let uid = procfs::figure(member.pid, "status", "Uid").ok();
                ensure!(uid != Some(0), "{name}'s {} is root's", member.name);
            }
        }
        Ok(())
    });
    report.check("a killed gunicorn master is replaced, with no old worker left", || {
        replaces_master(&upkeep)?;
        expect_visit(&upkeep, json!({"ever": 2, "since_up": 2}))
    });
    report.check("a frozen Redis raises one alarm, and then recovers", || {
        notices_silence(&upkeep)?;
        expect_visit(&upkeep, json!({"ever": 3, "since_up": 3}))
    });
    report.check("when down returns, no process of any server is left", || goes_down(&upkeep));
    report.check("the next up finds PostgreSQL shut down cleanly, with its data", || {
        up()?;
        let log = upkeep.run(&["logs", "db"])?;
        ensure!(!log.contains("not properly shut down"), "{log}");
        expect_visit(&upkeep, json!({"ever": 4, "since_up": 1}))?;
        goes_down(&upkeep)
    });
    report.check("the starter's PostgreSQL survives down and up with a client connected", || {
        starter_survives(binary, &path)
    });
    report.check("there was no other alarm, and nothing of upkeep is left", || {
        let alarms = upkeep.alarms()?;
        ensure!(alarms == ["service-crashed web", "service-unresponsive cache"], "{alarms:?}");
        upkeep.run(&["daemon", "stop"])?;
        guard::wait_until_alone()
    });
    Ok(())
}

/// Lets a command find the servers' programs, which may not be installed.
fn with_servers<'a>(command: &'a mut Command, path: &OsStr) -> Result<&'a mut Command> {
    Ok(command.env("PATH", path).env("LD_LIBRARY_PATH", debian::libraries()?).env("LC_ALL", "C"))
}

fn starter_survives(binary: PathBuf, path: &OsStr) -> Result<()> {
    let folder = guard::scratch()?.join("starter");
    fs::create_dir_all(folder.join("data"))?;
    let upkeep = Upkeep::new(binary, &folder)?;
    upkeep.run(&["init"])?;
    let starter = fs::read_to_string(folder.join("upkeep.toml"))?;
    let table = starter.lines().skip_while(|line| *line != "# [service.db]");
    let mut config: Vec<_> = table.map_while(|line| line.strip_prefix("# ")).collect();
    let mut initdb = Command::new("initdb");
    initdb.args(["data", "--username", "app", "--auth", "trust"]).current_dir(&folder);
    let user_key = user_keys();
    if account::is_root() {
        config.push(&user_key);
        let user = account::resolve(Some(USER), None)?;
        std::os::unix::fs::chown(folder.join("data"), Some(user.uid), Some(user.gid))?;
        initdb.uid(user.uid).gid(user.gid);
    }
    fs::write(folder.join("upkeep.toml"), config.join("\n"))?;
    command::output(with_servers(&mut initdb, path)?)?;

    // The first query is sent immediately after `up` returns, to test the ready probe.
    let up_and_connect = || -> Result<Command> {
        command::output(with_servers(&mut upkeep.command(&["up"]), path)?)?;
        let port = upkeep.node("db")?.port.context("db has no port")?;
        let mut psql = Command::new("psql");
        psql.arg(format!("postgres://app@localhost:{port}/postgres"));
        with_servers(psql.args(["--no-psqlrc", "--quiet", "--tuples-only", "--no-align"]), path)?;
        Ok(psql)
    };
    let mut client = up_and_connect()?.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let (input, output) = client.stdin.as_mut().zip(client.stdout.as_mut()).context("no pipes")?;
    input.write_all(b"create table kept as select 42 as n; select n from kept;\n")?;
    let mut answer = String::new();
    BufReader::new(output).read_line(&mut answer)?;
    let down = upkeep.run(&["down", "--json"]);
    client.wait()?;
    ensure!(answer == "42\n", "the client got {answer:?}");
    let down: Value = serde_json::from_str(&down?)?;
    ensure!(down["nodes"][0]["killed"] == false, "PostgreSQL had to be killed: {down}");

    let answer = command::output(up_and_connect()?.args(["--command", "select n from kept"]))?;
    ensure!(answer.trim() == "42", "the table holds {answer:?}");
    let log = upkeep.run(&["logs", "db"])?;
    ensure!(!log.contains("not properly shut down"), "{log}");
    goes_down(&upkeep)
}

/// Config keys to run as [`USER`]. Unpacked servers need `LD_LIBRARY_PATH`, which another user
/// would not inherit.
fn user_keys() -> String {
    format!("user = '{USER}'\nenv.LD_LIBRARY_PATH = '${{LD_LIBRARY_PATH:-}}'")
}

/// Copies the example, and sets it up as its own comments describe.
fn project() -> Result<PathBuf> {
    let example = support::workspace().join("examples/postgres-redis-gunicorn");
    let folder = guard::scratch()?.join("visits");
    fs::create_dir_all(folder.join("data"))?;
    for file in FILES {
        fs::copy(example.join(file), folder.join(file))?;
    }
    let mut config = fs::read_to_string(example.join("upkeep.toml"))?;
    if account::is_root() {
        config = config.replace("\nrun = ", &format!("\n{}\nrun = ", user_keys()));
        let user = account::resolve(Some(USER), None)?;
        std::os::unix::fs::chown(folder.join("data"), Some(user.uid), Some(user.gid))?;
    }
    fs::write(folder.join("upkeep.toml"), config)?;
    install_python_packages(&folder)?;
    Ok(folder)
}

/// Creates a `.venv` in `folder`, and installs its `requirements.txt`.
pub fn install_python_packages(folder: &Path) -> Result<()> {
    // Use the system's Python, because one in a home folder may not be readable by other users.
    let mut python = Command::new("/usr/bin/python3");
    command::output(python.args(["-m", "venv", ".venv"]).current_dir(folder))
        .context("Python's `venv` is missing; install `python3-venv`")?;
    let mut pip = Command::new(folder.join(".venv/bin/pip"));
    command::run(pip.args(["install", "--quiet", "-r", "requirements.txt"]).current_dir(folder))
}

fn replaces_master(upkeep: &Upkeep) -> Result<()> {
    let master = main_process(upkeep, "web")?;
    let old = support::eventually(|| {
        let tree = tree(&master);
        ensure!(tree.len() == 1 + WORKERS, "gunicorn has {} processes", tree.len());
        Ok(tree)
    })?;
    master.signal(Signal::KILL)?;
    support::eventually(|| {
        ensure!(main_process(upkeep, "web")?.pid != master.pid, "web has its old pid");
        Ok(())
    })?;
    expect_gone(&old)?;
    // Orphaned workers eventually exit by themselves, so check that upkeep ended them.
    let sweeps = events(upkeep, "leftovers-ended", "web")?;
    ensure!(sweeps.iter().any(|event| event["data"]["count"] == WORKERS), "swept: {sweeps:?}");
    wait_for(upkeep, "web", State::Running)
}

fn notices_silence(upkeep: &Upkeep) -> Result<()> {
    let redis = main_process(upkeep, "cache")?;
    redis.signal(Signal::STOP)?;
    wait_for(upkeep, "cache", State::Silent)?;
    std::thread::sleep(FURTHER_SILENCE);
    redis.signal(Signal::CONT)?;
    wait_for(upkeep, "cache", State::Running)?;
    for kind in ["service-unresponsive", "service-recovered"] {
        let count = events(upkeep, kind, "cache")?.len();
        ensure!(count == 1, "there are {count} of {kind}");
    }
    ensure!(main_process(upkeep, "cache")?.pid == redis.pid, "Redis was restarted");
    Ok(())
}

fn goes_down(upkeep: &Upkeep) -> Result<()> {
    upkeep.run(&["down"])?;
    let mut left = guard::processes();
    left.retain(|process| !process.name.starts_with("upkeep"));
    expect_gone(&left)
}

fn expect_gone(processes: &[Snapshot]) -> Result<()> {
    let left: Vec<_> = processes.iter().filter_map(Snapshot::refresh).collect();
    ensure!(left.is_empty(), "left running: {left:?}");
    Ok(())
}

fn expect_visit(upkeep: &Upkeep, expected: Value) -> Result<()> {
    let port = upkeep.node("web")?.port.context("web has no port")?;
    let mut web = TcpStream::connect(("127.0.0.1", port))?;
    web.set_read_timeout(Some(support::TIMEOUT))?;
    web.write_all(b"GET / HTTP/1.0\r\n\r\n")?;
    let mut reply = String::new();
    web.read_to_string(&mut reply)?;
    let body = reply.split_once("\r\n\r\n").and_then(|(_, body)| serde_json::from_str(body).ok());
    ensure!(body.as_ref() == Some(&expected), "expected {expected}, and got:\n{reply}");
    Ok(())
}

fn wait_for(upkeep: &Upkeep, name: &str, wanted: State) -> Result<()> {
    support::eventually(|| {
        let state = upkeep.node(name)?.state;
        ensure!(state == wanted, "{name} is {state}, not {wanted}");
        Ok(())
    })
}

fn events(upkeep: &Upkeep, kind: &str, node: &str) -> Result<Vec<Value>> {
    let mut events = upkeep.events()?;
    events.retain(|event| event["kind"] == kind && event["node"] == node);
    Ok(events)
}

fn main_process(upkeep: &Upkeep, name: &str) -> Result<Snapshot> {
    upkeep.node(name)?.pid.and_then(Snapshot::of).with_context(|| format!("{name} has no process"))
}

fn tree(root: &Snapshot) -> Vec<Snapshot> {
    let pids = std::iter::once(root.pid).chain(process::descendants(root.pid));
    pids.filter_map(Snapshot::of).collect()
}
