//! Collects the exit code and the last output of a program that an agent runs with the tool `exec`.

use std::io;
use std::time::Duration;

use serde_json::{Map, Value};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::Child;
use tokio::time;
use upkeep_os::process::Snapshot;
use upkeep_os::signal::Signal;

/// How much of the end of each stream is kept.
const MAX_STREAM_BYTES: usize = 16 << 10;

/// Kills the program's process group when the call times out or is cancelled. It does nothing once
/// the program has been reaped.
struct GroupGuard(Option<Snapshot>);

impl Drop for GroupGuard {
    fn drop(&mut self) {
        if let Some(leader) = &self.0 {
            // This fails only if the group is gone.
            let _ = leader.signal_group(Signal::KILL);
        }
    }
}

#[derive(Default)]
struct Tail {
    bytes: Vec<u8>,
    omitted_bytes: usize,
}

impl Tail {
    async fn read(&mut self, mut pipe: impl AsyncRead + Unpin) -> io::Result<()> {
        while pipe.read_buf(&mut self.bytes).await? > 0 {
            let excess = self.bytes.len().saturating_sub(MAX_STREAM_BYTES);
            self.omitted_bytes += self.bytes.drain(..excess).count();
            self.bytes.reserve(MAX_STREAM_BYTES);
        }
        Ok(())
    }

    fn lines(&self) -> Value {
        String::from_utf8_lossy(&self.bytes).lines().collect()
    }
}

/// `child` must lead a process group of its own, and have pipes for its output.
pub async fn capture(mut child: Child, timeout: Duration) -> io::Result<Map<String, Value>> {
    let _guard = GroupGuard(child.id().and_then(Snapshot::of));
    let pipes = child.stdout.take().zip(child.stderr.take());
    let (stdout_pipe, stderr_pipe) = pipes.ok_or(io::ErrorKind::BrokenPipe)?;
    let (mut stdout, mut stderr) = (Tail::default(), Tail::default());
    // The child is reaped last, so that its group can be killed while any member holds a pipe open.
    let finish = async {
        tokio::try_join!(stdout.read(stdout_pipe), stderr.read(stderr_pipe))?;
        child.wait().await
    };
    let status = time::timeout(timeout, finish).await.ok().transpose()?;
    Ok(Map::from_iter([
        ("code".into(), status.and_then(|status| status.code()).into()),
        ("timed_out".into(), status.is_none().into()),
        ("stdout".into(), stdout.lines()),
        ("stderr".into(), stderr.lines()),
        ("omitted_bytes".into(), (stdout.omitted_bytes + stderr.omitted_bytes).into()),
    ]))
}
