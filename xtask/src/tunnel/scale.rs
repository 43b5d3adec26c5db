//! The `hub` lane: measures a hub's memory and round trip with many devices, against a hub with
//! one.
//!
//! Each device is a thread that speaks the tunnel protocol and answers calls itself.

use std::net::TcpStream;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tungstenite::Message;
use tungstenite::client::IntoClientRequest;
use tungstenite::protocol::WebSocketConfig;

use super::Hub;
use crate::mcp::bridges::Session;
use crate::support::{Binary, Profile, Report, guard, procfs};

/// The hubs take turns, so that noise affects both equally. The first round is not timed.
const ROUNDS: usize = 11;
const CALLS: usize = 1000;

/// Longer than the hub's idle timeout, so only heartbeats can have kept the links open.
const HOLD: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    binary: Binary,
    /// How many devices
    #[arg(long, default_value = "1000", value_parser = clap::value_parser!(u16).range(2..=1024))]
    devices: u16,
}

struct Fleet {
    hub: Hub,
    pid: u32,
    sessions: Vec<Session>,
    /// In KiB, before and after the devices connect.
    memory: [u64; 2],
    times: Vec<Duration>,
}

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    upkeep_os::daemon::raise_open_file_limit();
    let binary = options.binary.get(Profile::Release)?;
    let mut fleets = [Fleet::new(&binary, 1)?, Fleet::new(&binary, options.devices.into())?];
    let connected = Instant::now();
    for round in 0..ROUNDS {
        for Fleet { sessions, times, .. } in &mut fleets {
            for call in 0..CALLS {
                let place = call % sessions.len();
                times.extend(Some(sessions[place].echo()?).filter(|_| round > 0));
            }
        }
    }
    thread::sleep(HOLD.saturating_sub(connected.elapsed()));

    println!("devices  median ms  99th ms  PSS MiB: no link  linked  with a session each");
    for fleet in &mut fleets {
        fleet.times.sort();
        let ms = |share: usize| fleet.times[fleet.times.len() * share / 100].as_secs_f64() * 1e3;
        let [bare, linked, used] =
            [fleet.memory[0], fleet.memory[1], pss(fleet.pid)?].map(|kib| kib as f64 / 1024.0);
        println!(
            "{:7} {:10.3} {:8.3} {bare:17.1} {linked:7.1} {used:20.1}",
            fleet.sessions.len(),
            ms(50),
            ms(99)
        );
    }
    let hub = &fleets[1].hub;
    report.check(&format!("{} devices have kept their first link", options.devices), || {
        let log = fs::read_to_string(hub.folder.join("hub.log"))?;
        ensure!(!log.contains(" is disconnected"), "{log}");
        hub.wait_until_running()
    });
    Ok(())
}

fn pss(pid: u32) -> Result<u64> {
    procfs::figure(pid, "smaps_rollup", "Pss")
}

impl Fleet {
    fn new(binary: &Path, count: usize) -> Result<Self> {
        // Use a copy, so that it shares no memory pages with the other hub.
        let copy = guard::scratch()?.join(format!("upkeep-{count}"));
        fs::copy(binary, &copy)?;
        let names: Vec<String> = (0..count).map(|number| format!("d{number}")).collect();
        let tables: String =
            names.iter().map(|name| format!("[device.{name}.server.echo]\n")).collect();
        let config = format!("{tables}[client.bench]\nallow = {names:?}");
        let mut hub = Hub::new(&copy, &format!("hub-{count}"), &config)?;
        let tokens =
            names.iter().map(|name| hub.issue("device", name)).collect::<Result<Vec<_>>>()?;
        let (token, pid, port) = (hub.issue("client", "bench")?, hub.start()?, hub.port);

        let bare = pss(pid)?;
        for token in tokens {
            thread::spawn(move || device(port, &token));
        }
        hub.wait_until_running()?;
        let memory = [bare, pss(pid)?];
        let open =
            |name| Session::open(&format!("http://127.0.0.1:{port}/mcp/{name}/echo"), &token);
        let sessions = names.iter().map(open).collect::<Result<_>>()?;
        Ok(Self { hub, pid, sessions, memory, times: Vec::new() })
    }
}

fn device(port: u16, token: &str) -> Result<()> {
    let mut request =
        format!("ws://127.0.0.1:{port}/api/v1/stdio-tunnel/ws").into_client_request()?;
    request.headers_mut().insert("authorization", format!("Bearer {token}").parse()?);
    let stream = TcpStream::connect(("127.0.0.1", port))?;
    stream.set_nodelay(true)?;
    let config = WebSocketConfig::default().read_buffer_size(4096);
    let (mut socket, _) = tungstenite::client::client_with_config(request, stream, Some(config))?;
    let mut reply = Some(json!({ "type": "client_hello", "protocol_version": 2 }));
    loop {
        if let Some(reply) = reply {
            socket.send(Message::text(reply.to_string()))?;
        }
        let frame: Value = serde_json::from_str(socket.read()?.to_text()?)?;
        let call = &frame["frame"];
        reply = match frame["type"].as_str() {
            Some("ping") => Some(json!({ "type": "pong" })),
            Some("server_hello") => {
                Some(json!({ "type": "server_spawn_result", "server_id": "echo", "ok": true }))
            }
            Some("mcp_frame") if !call["id"].is_null() => {
                let answer =
                    json!({ "jsonrpc": "2.0", "id": call["id"], "result": call["params"] });
                Some(json!({ "type": "mcp_frame", "server_id": "echo", "frame": answer }))
            }
            _ => None,
        };
    }
}
