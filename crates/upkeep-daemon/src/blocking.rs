//! Keeping slow calls off the main loop.

use tokio::sync::oneshot;

/// Does `work` on a thread of its own, which goes on if the future is dropped.
///
/// Tokio's pool panics when the system refuses it a thread. This does the work on the loop then.
pub(crate) async fn run<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let (done, result) = oneshot::channel();
    upkeep_os::shortage::spawn_or_run(move || drop(done.send(work())));
    result.await.expect("the work has panicked")
}
