//! Access to a live incarnation's pipes or terminal, for processes other than its keeper.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use upkeep_os::pipe;
use upkeep_os::poll::{self, Interest};
use upkeep_os::socket::LocalStream;

use crate::names::TERMINAL_SOCKET;
use crate::record;

/// How long to wait for room in a full pipe.
const WRITE_TIMEOUT: Duration = Duration::from_millis(100);

/// How long a keeper may take to send its terminal.
const TERMINAL_TIMEOUT: Duration = Duration::from_secs(10);

/// Adds a line to an instance's log, by writing it to the stderr pipe of its process.
pub fn add_to_log(dir: &Path, line: &[u8]) -> io::Result<()> {
    let mut pipe = open_pipe(dir, "err")?;
    let line = [line.strip_suffix(b"\n").unwrap_or(line), b"\n"].concat();
    let mut rest = line.as_slice();
    while !rest.is_empty() && poll::wait_for(Interest::write(&pipe), WRITE_TIMEOUT)? {
        match pipe.write(rest) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            written => rest = &rest[written?..],
        }
    }
    Ok(())
}

/// Opens a non-blocking writer to the stdin of an instance's process.
pub fn open_stdin(dir: &Path) -> io::Result<File> {
    open_pipe(dir, "in")
}

/// Gets the master of an instance's pseudo-terminal. Only write to it, because the keeper reads it.
pub fn open_terminal(dir: &Path) -> io::Result<File> {
    let (stream, mut handles) = (LocalStream::connect(dir.join(TERMINAL_SOCKET))?, Vec::new());
    stream.set_read_timeout(Some(TERMINAL_TIMEOUT))?;
    stream.receive(&mut [0], &mut handles)?;
    handles.pop().map(File::from).ok_or_else(|| io::ErrorKind::NotFound.into())
}

fn open_pipe(dir: &Path, extension: &str) -> io::Result<File> {
    let traces = record::read(dir)?.and_then(|record| record.recovery);
    let mark = traces.ok_or(io::ErrorKind::NotFound)?.mark;
    pipe::open_nonblocking_writer(&dir.join(format!("{mark}.{extension}"))).map(File::from)
}
