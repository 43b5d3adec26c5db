//! The `proxy` lane: measures `expose` beside nginx and HAProxy, each with one worker, in front of
//! the same backend.

use std::fs;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::support::measure::{at_most, median_of};
use crate::support::{self, Binary, Profile, Report, Upkeep, command, debian, guard, procfs};

const NAMES: [&str; 3] = ["upkeep", "nginx", "haproxy"];
const BUSY_CONNECTIONS: u32 = 64;
const IDLE_CONNECTIONS: u32 = 10_000;

/// The size of the backend's answer, which ends with [`BODY_END`].
const BODY_SIZE: usize = 1024;
const BODY_END: &str = "end";

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    binary: Binary,
    /// How many turns each proxy has
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// How long a turn is
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
}

struct Figures {
    per_second: f64,
    p99_ms: f64,
    cpu_us_each: f64,
}

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    upkeep_os::daemon::raise_open_file_limit();
    let folder = guard::scratch()?.join("proxies");
    fs::create_dir_all(&folder)?;
    let upkeep = Upkeep::new(options.binary.get(Profile::Release)?, &folder)?;
    let wrk = debian::folder_of("wrk", "wrk")?.join("wrk");
    let [backend, ports @ ..] = free_ports::<4>()?;
    for (name, text) in configs(backend, ports)? {
        fs::write(folder.join(name), text)?;
    }
    upkeep.run(&["up"])?;
    for port in ports {
        support::eventually(|| get(port))?;
    }
    let pid_of = |node| upkeep.node(node)?.pid.with_context(|| format!("{node} is not running"));
    let ours = guard::processes().into_iter().find(|process| process.name == "upkeep-proxy");
    let pids = [ours.context("no proxy is running")?.pid, pid_of("nginx")?, pid_of("haproxy")?];

    // Measured first, because the load would leave freed memory for the connections to reuse.
    let idle_kib = kib_for_each_idle_connection(pids[0], ports[0])?;
    let mut turns: [Vec<Figures>; 3] = Default::default();
    for _ in 0..options.rounds {
        for ((turns, pid), port) in turns.iter_mut().zip(pids).zip(ports) {
            turns.push(load(&wrk, pid, port, options.seconds)?);
        }
    }
    let medians = turns.map(|turns| Figures::median(&turns));
    println!("{:8} {:>11} {:>7} {:>17}", "", "requests/s", "p99 ms", "CPU µs a request");
    for (name, Figures { per_second, p99_ms, cpu_us_each }) in NAMES.iter().zip(&medians) {
        println!("{name:8} {per_second:11.0} {p99_ms:7.2} {cpu_us_each:17.1}");
    }

    let [ours, nginx, haproxy] = medians;
    let better = if nginx.per_second > haproxy.per_second { nginx } else { haproxy };
    let (speed, p99) = (ours.per_second / better.per_second, ours.p99_ms / better.p99_ms);
    report.check(&format!("{speed:.2} times the faster one's requests, of at least 0.9"), || {
        ensure!(speed >= 0.9, "it is too slow");
        Ok(())
    });
    report.check(&format!("{p99:.2} times its p99, of at most 1.2"), || at_most(p99, 1.2));
    let promise = format!("{idle_kib:.1} KiB for each idle connection, of at most 32");
    report.check(&promise, || at_most(idle_kib, 32.0));
    upkeep.run(&["down"]).map(drop)
}

impl Figures {
    fn median(turns: &[Self]) -> Self {
        let median = |figure: fn(&Self) -> f64| median_of(turns.iter().map(figure).collect());
        Self {
            per_second: median(|turn| turn.per_second),
            p99_ms: median(|turn| turn.p99_ms),
            cpu_us_each: median(|turn| turn.cpu_us_each),
        }
    }
}

fn free_ports<const N: usize>() -> Result<[u16; N]> {
    let (mut ports, mut held) = ([0; N], Vec::new());
    for port in &mut ports {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        *port = listener.local_addr()?.port();
        held.push(listener);
    }
    Ok(ports)
}

/// All three proxies keep their connections to the backend open, and add the same headers.
fn configs(backend: u16, ports: [u16; 3]) -> Result<[(&'static str, String); 4]> {
    let [exposed, nginx_port, haproxy_port] = ports;
    let nginx = debian::folder_of("nginx", "nginx")?.join("nginx");
    let haproxy = debian::folder_of("haproxy", "haproxy")?.join("haproxy");
    let (nginx, haproxy, libraries) = (nginx.display(), haproxy.display(), debian::libraries()?);
    let libraries = libraries.display();
    let upkeep_config = format!(
        "[service.backend]
        run = '{nginx} -p . -c backend.conf -e stderr'
        port = {backend}
        expose = {exposed}
        [service.nginx]
        run = '{nginx} -p . -c nginx.conf -e stderr'
        port = {nginx_port}
        [service.haproxy]
        run = '{haproxy} -db -f haproxy.cfg'
        env = {{ LD_LIBRARY_PATH = '{libraries}' }}
        port = {haproxy_port}\n"
    );
    let server =
        format!("server {{ listen 127.0.0.1:{backend}; return 200 {BODY_END:x>BODY_SIZE$}; }}");
    let proxy = format!(
        "upstream app {{ server 127.0.0.1:{backend}; keepalive 128; keepalive_requests 1000000000; }}
        server {{
            listen 127.0.0.1:{nginx_port};
            location / {{
                proxy_pass http://app;
                proxy_http_version 1.1;
                proxy_set_header Connection '';
                proxy_set_header Host $http_host;
                proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
                proxy_set_header X-Forwarded-Proto $scheme;
                proxy_set_header X-Forwarded-Host $http_host;
                proxy_set_header X-Forwarded-Port $server_port;
            }}
        }}"
    );
    let haproxy_config = format!(
        "global
            nbthread 1
            maxconn 1024
        listen app
            mode http
            bind 127.0.0.1:{haproxy_port}
            timeout connect 10s
            timeout client 75s
            timeout server 75s
            http-reuse always
            option forwardfor
            http-request set-header X-Forwarded-Proto http
            http-request set-header X-Forwarded-Host %[req.hdr(host)]
            http-request set-header X-Forwarded-Port {haproxy_port}
            server app 127.0.0.1:{backend}\n"
    );
    Ok([
        ("upkeep.toml", upkeep_config),
        ("backend.conf", nginx_config("backend", &server)),
        ("nginx.conf", nginx_config("nginx", &proxy)),
        ("haproxy.cfg", haproxy_config),
    ])
}

/// For an nginx that is one process.
fn nginx_config(name: &str, servers: &str) -> String {
    let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path temp;"))
        .concat();
    format!(
        "daemon off; master_process off; pid {name}.pid; events {{ worker_connections 1024; }}
        http {{ access_log off; keepalive_requests 1000000000; {folders} {servers} }}"
    )
}

fn load(wrk: &Path, pid: u32, port: u16, seconds: u32) -> Result<Figures> {
    let mut command = Command::new(wrk);
    command.env("LD_LIBRARY_PATH", debian::libraries()?).args(["-t1", "--latency"]);
    command.args([format!("-c{BUSY_CONNECTIONS}"), format!("-d{seconds}s")]);
    let cpu_before = procfs::cpu_time(pid)?;
    let output = command::output(command.arg(format!("http://127.0.0.1:{port}/")))?;
    let cpu_us = procfs::cpu_time(pid)?.saturating_sub(cpu_before).as_secs_f64() * 1e6;
    let has_failures = output.contains("Non-2xx") || output.contains("Socket errors");
    ensure!(!has_failures, "requests failed:\n{output}");
    parse_wrk(&output, cpu_us).with_context(|| format!("cannot read wrk's output:\n{output}"))
}

fn parse_wrk(output: &str, cpu_us: f64) -> Option<Figures> {
    let after =
        |label| output.lines().find_map(|line| Some(line.trim().strip_prefix(label)?.trim()));
    let p99 = after("99%")?;
    let in_ms = |(unit, ms): (_, f64)| Some(p99.strip_suffix(unit)?.parse::<f64>().ok()? * ms);
    let requests = output.split_once(" requests in ")?.0.split_whitespace().last()?;
    Some(Figures {
        per_second: after("Requests/sec:")?.parse().ok()?,
        p99_ms: [("us", 0.001), ("ms", 1.0), ("s", 1000.0)].into_iter().find_map(in_ms)?,
        cpu_us_each: cpu_us / requests.parse::<f64>().ok()?,
    })
}

/// Each connection has had one answer, so its buffers exist.
fn kib_for_each_idle_connection(pid: u32, port: u16) -> Result<f64> {
    let before = procfs::figure(pid, "status", "VmRSS")?;
    let connections = (0..IDLE_CONNECTIONS).map(|_| get(port)).collect::<Result<Vec<_>>>()?;
    let after = procfs::figure(pid, "status", "VmRSS")?;
    let open = procfs::descriptors(pid).count();
    ensure!(open > connections.len(), "the proxy has only {open} files open");
    Ok(after.saturating_sub(before) as f64 / f64::from(IDLE_CONNECTIONS))
}

/// Makes one request, and returns its connection.
fn get(port: u16) -> Result<TcpStream> {
    let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    stream.set_read_timeout(Some(Duration::from_secs(30)))?;
    stream.write_all(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")?;
    let (mut response, mut buffer) = (String::new(), [0; 2 * BODY_SIZE]);
    while !response.ends_with(BODY_END) {
        let count = stream.read(&mut buffer)?;
        response += &String::from_utf8_lossy(&buffer[..count]);
        ensure!(count > 0 && response.starts_with("HTTP/1.1 200"), "the answer is {response:?}");
    }
    Ok(stream)
}
