//! Runs blocking work off the event loop's thread.

use tokio::sync::oneshot;

/// Runs `work` on a new thread, which continues if the future is dropped.
///
/// Tokio's blocking pool panics if the OS refuses it a thread. This runs the work inline then.
pub(crate) async fn run<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let (done, result) = oneshot::channel();
    upkeep_os::shortage::spawn_or_run(move || drop(done.send(work())));
    result.await.expect("the work has panicked")
}
