//! The program that the chaos lane supervises. It keeps its own record of what it did.
//!
//! It prints `IDENTITY NUMBER`, with odd numbers on stdout and even numbers on stderr. After each
//! line it writes the number to a file that upkeep knows nothing about.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::FileExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixStream};
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use upkeep_os::process::Identity;

use crate::support::guard;

/// The xtask subcommand that runs the service.
pub const COMMAND: &str = "numbered";
/// The program that some services start as a child.
pub const CHILD: &str = "sleep";
/// Makes the service print [`BURST`] lines at full speed. This signal is ignored by default, so it
/// is harmless during start-up.
pub const BURST_SIGNAL: i32 = signal_hook::consts::SIGWINCH;
pub const BURST: u64 = 3000;
const PAUSE: Duration = Duration::from_millis(100);
/// The extension of the file that marks a process which started while an earlier one's tree was
/// alive.
const DUPLICATE: &str = "duplicate";

#[derive(clap::Args)]
pub struct Options {
    name: String,
    /// Start a child in a session of its own, which only upkeep will ever end
    #[arg(long)]
    child: bool,
}

/// What one process of a service recorded about itself.
#[derive(Clone)]
pub struct ProcessRecord {
    pub name: String,
    pub identity: Identity,
    /// The number of lines printed. A killed process may have printed one more.
    pub printed: u64,
    pub is_duplicate: bool,
}

pub fn run(Options { name, child }: &Options) -> Result<()> {
    let me = Identity::current()?;
    let (mut signals, signal_writer) = UnixStream::pair()?;
    signals.set_read_timeout(Some(PAUSE))?;
    signal_hook::low_level::pipe::register(BURST_SIGNAL, signal_writer)?;

    // The kernel keeps this lock until both the process and its child are gone.
    let folder = folder(name)?;
    fs::create_dir_all(&folder)?;
    let lock = File::create(folder.with_extension("lock"))?;
    let file = folder.join(me.to_string());
    if lock.try_lock().is_err() {
        File::create(file.with_extension(DUPLICATE))?;
    }
    let file = File::create(file)?;
    if *child {
        Command::new("setsid").args([CHILD, "1d"]).stdin(lock.try_clone()?).spawn()?;
    }

    let mut burst_end = 0;
    for number in 1_u64.. {
        if number == 1 || (number > burst_end && resend_ready_flag()?.exists()) {
            notify_ready()?;
        }
        let line = format!("{me} {number}\n");
        match number % 2 {
            1 => io::stdout().write_all(line.as_bytes())?,
            _ => io::stderr().write_all(line.as_bytes())?,
        }
        file.write_all_at(&number.to_le_bytes(), 0)?;
        if number >= burst_end && signals.read(&mut [0]).is_ok() {
            burst_end = number + BURST;
        }
    }
    Ok(())
}

fn notify_ready() -> io::Result<()> {
    let Ok(address) = std::env::var("NOTIFY_SOCKET") else { return Ok(()) };
    let address = SocketAddr::from_abstract_name(address.trim_start_matches('@'))?;
    // Like most programs, the service does not retry.
    let _ = UnixDatagram::unbound()?.send_to_addr(b"READY=1", &address);
    Ok(())
}

/// While this file exists, each service keeps resending `READY=1`.
pub fn resend_ready_flag() -> Result<PathBuf> {
    Ok(guard::scratch()?.join("reminder"))
}

fn folder(name: &str) -> Result<PathBuf> {
    Ok(guard::scratch()?.join("ledger").join(name))
}

/// How many lines a process has printed by now.
pub fn printed(name: &str, identity: Identity) -> u64 {
    let file =
        folder(name).ok().and_then(|folder| fs::read(folder.join(identity.to_string())).ok());
    file.and_then(|bytes| bytes.try_into().ok()).map_or(0, u64::from_le_bytes)
}

/// Every process that has run as this service.
pub fn records(name: &str) -> Result<Vec<ProcessRecord>> {
    let mut records = Vec::new();
    for file in fs::read_dir(folder(name)?)? {
        let file = file?;
        if let Ok(identity) = file.file_name().to_string_lossy().parse() {
            let is_duplicate = file.path().with_extension(DUPLICATE).exists();
            let printed = printed(name, identity);
            records.push(ProcessRecord { name: name.into(), identity, printed, is_duplicate });
        }
    }
    Ok(records)
}
