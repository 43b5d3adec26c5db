//! The `bridges` lane: measures the round trip and memory of an MCP call over HTTP, through upkeep
//! and three other bridges.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use upkeep_os::process::{self, Snapshot};

use super::Options;
use super::kit::Kit;
use crate::support::{self, Profile, Report, Upkeep, guard, procfs};

const NPM: [&str; 2] = ["supergateway@4.0.0", "mcp-proxy@6.7.19"];
/// This proxy does not start with the second major release of the SDK.
const PYPI: [&str; 2] = ["mcp-proxy==0.12.0", "mcp<2"];

/// Each peer's command, split at commas.
const PEERS: [(&str, &str); 3] = [
    (
        "supergateway",
        "node,--import,./loopback.mjs,node_modules/.bin/supergateway,--stdio,node echo.mjs,\
         --outputTransport,streamableHttp,--stateful,--logLevel,none,--port,PORT",
    ),
    (
        "mcp-proxy (npm)",
        "node_modules/.bin/mcp-proxy,--host,127.0.0.1,--port,PORT,--,node,echo.mjs",
    ),
    (
        "mcp-proxy (PyPI)",
        "venv/bin/mcp-proxy,--log-level,ERROR,--pass-environment,--port,PORT,--,node,echo.mjs",
    ),
];

/// The bridges take turns, so that noise affects all of them equally. These first rounds are not
/// timed.
const WARM_ROUNDS: usize = 20;
const ROUNDS: usize = 60;
const CALLS: usize = 50;

const MAX_TIME_RATIO: f64 = 0.2;
const MAX_MEMORY_RATIO: f64 = 0.25;

struct Bridge {
    name: &'static str,
    session: Session,
    /// The root of a peer's process tree. `None` for upkeep, whose processes are found by name.
    root: Option<u32>,
    times: Vec<Duration>,
}

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let (binary, project) = (options.binary.get(Profile::Release)?, guard::scratch()?);
    let kit = Kit::new("bridges", &NPM, &PYPI)?;
    // Use a copy, so that it shares no memory pages with another upkeep on this machine.
    fs::copy(binary, project.join("upkeep"))?;
    fs::write(project.join("upkeep.toml"), kit.server("echo", &["node", "echo.mjs"]))?;
    let upkeep = Upkeep::new(project.join("upkeep"), &project)?;
    let (url, token) = super::serve(&upkeep, &[])?;
    let session = Session::open(&format!("{url}/echo"), &token)?;
    let mut bridges = vec![Bridge { name: "upkeep", session, root: None, times: Vec::new() }];

    for (name, words) in PEERS {
        let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port().to_string();
        let mut peer = kit.command("env");
        // supergateway exits when its stdin closes, so the handle is leaked.
        peer.args(words.replace("PORT", &port).split(','))
            .stdin(Stdio::piped())
            .stdout(Stdio::null());
        let peer = Box::leak(Box::new(peer.spawn()?));
        let session =
            support::eventually(|| Session::open(&format!("http://127.0.0.1:{port}/mcp"), "none"));
        bridges.push(Bridge {
            name,
            session: session.context(name)?,
            root: Some(peer.id()),
            times: Vec::new(),
        });
    }
    for round in 0..WARM_ROUNDS + ROUNDS {
        for bridge in &mut bridges {
            // Reconnect, because a server may have closed the idle connection.
            bridge.session.reconnect()?;
            let times: Result<Vec<_>> = (0..CALLS).map(|_| bridge.session.echo()).collect();
            bridge
                .times
                .extend(times.context(bridge.name)?.into_iter().filter(|_| round >= WARM_ROUNDS));
        }
    }

    println!("{:18} median ms  99th ms  PSS MiB  processes", "");
    let figures: Vec<(f64, f64)> =
        bridges.iter_mut().map(Bridge::figures).collect::<Result<_>>()?;
    let (ours, peers) = figures.split_first().context("nothing was measured")?;
    let best = peers
        .iter()
        .fold((f64::MAX, f64::MAX), |best, peer| (best.0.min(peer.0), best.1.min(peer.1)));
    for (what, ratio, limit) in [
        ("round trip, against the fastest peer's,", ours.0 / best.0, MAX_TIME_RATIO),
        ("memory, against the leanest peer's,", ours.1 / best.1, MAX_MEMORY_RATIO),
    ] {
        report.check(&format!("upkeep's {what} is {ratio:.2}, and may be {limit}"), || {
            ensure!(ratio <= limit, "that is too much");
            Ok(())
        });
    }
    Ok(())
}

impl Bridge {
    /// Prints the bridge's figures, and returns its median in milliseconds and its memory in MiB.
    fn figures(&mut self) -> Result<(f64, f64)> {
        self.times.sort();
        let ms = |share: usize| self.times[self.times.len() * share / 100].as_secs_f64() * 1e3;
        let pids = match self.root {
            Some(root) => [vec![root], process::descendants(root)].concat(),
            None => guard::processes()
                .iter()
                .filter(|process| process.name.starts_with("upkeep"))
                .map(|process| process.pid)
                .collect(),
        };
        let is_server =
            |pid| procfs::arguments(pid).get(1).is_some_and(|script| script == "echo.mjs");
        let own: Vec<u32> = pids
            .into_iter()
            .filter(|pid| Snapshot::of(*pid).is_some() && !is_server(*pid))
            .collect();
        let kib: u64 =
            own.iter().map(|pid| procfs::figure(*pid, "smaps_rollup", "Pss")).sum::<Result<_>>()?;
        let mib = kib as f64 / 1024.0;
        println!("{:18} {:9.3} {:8.3} {mib:8.1} {:10}", self.name, ms(50), ms(99), own.len());
        Ok((ms(50), mib))
    }
}

/// A minimal client for a stateful MCP revision, so that the client adds little to the measured
/// time.
pub struct Session {
    address: String,
    stream: BufReader<TcpStream>,
    head: String,
    calls: u64,
}

impl Session {
    pub fn open(url: &str, token: &str) -> Result<Self> {
        let (address, path) =
            url.trim_start_matches("http://").split_once('/').context("no path")?;
        let head = format!(
            "POST /{path} HTTP/1.1\r\nhost: {address}\r\nauthorization: Bearer {token}\r\n\
             content-type: application/json\r\naccept: application/json, text/event-stream\r\n"
        );
        let mut session =
            Self { address: address.into(), stream: connect(address)?, head, calls: 0 };
        let client = json!({ "name": "bench", "version": "1" });
        let params =
            json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client });
        let (headers, _) =
            session.post(json!({ "id": 0, "method": "initialize", "params": params }))?;
        session.head.extend(headers.into_iter().filter(|line| line.starts_with("mcp-session-id:")));
        session.head += "mcp-protocol-version: 2025-06-18\r\n";
        session.post(json!({ "method": "notifications/initialized" }))?;
        Ok(session)
    }

    fn reconnect(&mut self) -> Result<()> {
        self.stream = connect(&self.address)?;
        Ok(())
    }

    pub fn echo(&mut self) -> Result<Duration> {
        self.calls += 1;
        let text = format!("call {}", self.calls);
        let params = json!({ "name": "echo", "arguments": { "text": text } });
        let (request, started) =
            (json!({ "id": self.calls, "method": "tools/call", "params": params }), Instant::now());
        let ((_, body), took) = (self.post(request)?, started.elapsed());
        ensure!(body.contains(&text), "the answer is {body}");
        Ok(took)
    }

    /// Returns the response's header lines and body.
    fn post(&mut self, mut message: Value) -> Result<(Vec<String>, String)> {
        message["jsonrpc"] = "2.0".into();
        let body = message.to_string();
        let request = format!("{}content-length: {}\r\n\r\n{body}", self.head, body.len());
        self.stream.get_mut().write_all(request.as_bytes())?;
        let mut headers = vec![self.line()?];
        while headers.last().is_some_and(|line| line != "\r\n") {
            headers.push(self.line()?.to_lowercase());
        }
        let mut body = String::new();
        if let Some(length) = headers.iter().find_map(|line| line.strip_prefix("content-length:")) {
            (&mut self.stream).take(length.trim().parse()?).read_to_string(&mut body)?;
        } else {
            while let length @ 1.. = u64::from_str_radix(self.line()?.trim(), 16)? {
                (&mut self.stream).take(length + 2).read_to_string(&mut body)?;
            }
            self.line()?;
        }
        ensure!(headers[0].contains(" 20"), "{}{body}", headers[0]);
        Ok((headers, body))
    }

    fn line(&mut self) -> Result<String> {
        let mut line = String::new();
        ensure!(self.stream.read_line(&mut line)? > 0, "the connection was closed");
        Ok(line)
    }
}

fn connect(address: &str) -> Result<BufReader<TcpStream>> {
    let stream = TcpStream::connect(address)?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(support::TIMEOUT))?;
    Ok(BufReader::new(stream))
}
