//! The single-threaded async runtime of the gateway, the hub and `mcp connect`, and its utilities.

mod activity;
mod queue;
mod timer;

use std::{io, time::Duration};

use tokio::{runtime, task};

pub(crate) use self::queue::HIGH_WATER;
pub use self::{
    activity::{Activity, BusyGuard},
    queue::{Backlog, Queue},
    timer::Timer,
};

/// How long to wait after a failed `accept`, as when there are no file descriptors left.
pub const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

/// Runs a future on this thread, with room for tasks that stay on it.
pub fn run<T>(future: impl Future<Output = T>) -> io::Result<T> {
    let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
    let tasks = task::LocalSet::new();
    let outcome = tasks.block_on(&runtime, future);
    // The process is about to end, and a thread may be waiting on stdin for ever.
    std::mem::forget(tasks);
    runtime.shutdown_background();
    Ok(outcome)
}

/// Does on another thread what would hold up this one.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    // Tokio's pool would panic when the system refuses it a thread.
    let (done, result) = tokio::sync::oneshot::channel();
    upkeep_os::shortage::spawn_or_run(move || drop(done.send(work())));
    result.await.expect("the work has panicked")
}
