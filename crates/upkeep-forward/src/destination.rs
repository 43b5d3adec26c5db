//! Delivers one batch of log lines. Each batch has a connection or a process of its own, so a
//! destination that has restarted needs no special care.

use std::io::{self, BufWriter, Read, Seek, Write};
use std::net::{Shutdown, SocketAddr, TcpStream, ToSocketAddrs, UdpSocket};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use upkeep_client_core::LogLine;
use upkeep_core::{LogDestination, RunId};
use upkeep_os::datagram::DatagramSender;
use upkeep_os::process::Snapshot;
use upkeep_os::signal::Signal;

use crate::format;
use crate::job::{Job, Launch};

const TIMEOUT: Duration = Duration::from_secs(60);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// How long to wait for a syslog server to close its end, which shows that it has read everything.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

pub fn deliver(job: &Job, run: &RunId, lines: &[LogLine]) -> io::Result<()> {
    let host = upkeep_os::daemon::host_name();
    let remote = || lines.iter().flat_map(|line| format::remote_syslog(&host, run, line));
    match &job.destination {
        LogDestination::Journald(path) => {
            let socket = DatagramSender::connect(path, TIMEOUT)?;
            lines.iter().try_for_each(|line| socket.send(&format::journald(run, line)))
        }
        LogDestination::LocalSyslog(path) => {
            let socket = DatagramSender::connect(path, TIMEOUT)?;
            let mut messages = lines.iter().flat_map(|line| format::local_syslog(run, line));
            messages.try_for_each(|message| socket.send(&message))
        }
        LogDestination::SyslogUdp(address) => {
            let socket = connect(address, |server| {
                let socket =
                    UdpSocket::bind(if server.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" })?;
                socket.connect(server).map(|()| socket)
            })?;
            remote().try_for_each(|message| socket.send(&message).map(drop))
        }
        LogDestination::SyslogTcp(address) => {
            let stream =
                connect(address, |server| TcpStream::connect_timeout(&server, CONNECT_TIMEOUT))?;
            send_over_tcp(stream, remote())
        }
        LogDestination::Command { script, folder } => {
            let unknown =
                || io::Error::other("the project's variables are not known; run `upkeep up`");
            run_command(script, folder, job.launch.as_ref().ok_or_else(unknown)?, lines)
        }
    }
}

/// Tries each of the addresses that a name has.
fn connect<T>(address: &str, attempt: impl Fn(SocketAddr) -> io::Result<T>) -> io::Result<T> {
    let none = Err(io::Error::other(format!("{address} has no address")));
    address.to_socket_addrs()?.fold(none, |result, server| result.or_else(|_| attempt(server)))
}

/// Puts its length before each message, as in RFC 6587.
fn send_over_tcp(mut stream: TcpStream, messages: impl Iterator<Item = Vec<u8>>) -> io::Result<()> {
    stream.set_write_timeout(Some(TIMEOUT))?;
    stream.set_read_timeout(Some(CLOSE_TIMEOUT))?;
    let mut writer = BufWriter::new(&stream);
    for message in messages {
        write!(writer, "{} ", message.len())?;
        writer.write_all(&message)?;
    }
    writer.into_inner()?.shutdown(Shutdown::Write)?;
    match stream.read(&mut [0]) {
        Err(error) if error.kind() == io::ErrorKind::ConnectionReset => Err(error),
        // Some servers keep their end open.
        _ => Ok(()),
    }
}

/// The lines are in a file, so that a command that reads none of them cannot block this thread.
fn run_command(script: &str, folder: &Path, launch: &Launch, lines: &[LogLine]) -> io::Result<()> {
    let mut input = BufWriter::new(tempfile::tempfile()?);
    for line in lines {
        serde_json::to_writer(&mut input, line)?;
        input.write_all(b"\n")?;
    }
    let mut input = input.into_inner()?;
    input.rewind()?;
    let mut command = Command::new("/bin/sh");
    command.args(["-c", script]).current_dir(launch.dir.join(folder));
    command.env_clear().envs(launch.env.iter());
    let mut child =
        upkeep_os::daemon::isolate(command.stdin(input).stdout(Stdio::null())).spawn()?;
    let leader = Snapshot::of(child.id());
    match upkeep_os::shortage::with_timeout(TIMEOUT, move || child.wait()) {
        Some(Ok(status)) if status.success() => Ok(()),
        Some(status) => {
            let help = "`upkeep --run upkeep-logs logs` has its errors";
            Err(io::Error::other(format!("it failed with {}; {help}", status?)))
        }
        None => {
            leader.map_or(Ok(()), |leader| leader.signal_group(Signal::KILL))?;
            Err(io::Error::other(format!("it was not done after {TIMEOUT:?}")))
        }
    }
}
