//! The single-threaded async runtime that the fleet's commands and processes run on.

use std::time::Duration;

use tokio::sync::oneshot;
use tokio::{runtime, task};

use crate::{Error, ErrorExt, Result};

/// Runs `future` to its end, on this thread. It may call `tokio::task::spawn_local`.
pub fn run<T, E: From<Error>>(future: impl Future<Output = Result<T, E>>) -> Result<T, E> {
    let runtime = runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|cause| Error::failed(format!("cannot start: {cause}")))?;
    let outcome = task::LocalSet::new().block_on(&runtime, future);
    // A look-up of a server's name may be blocked for a long time.
    runtime.shutdown_background();
    outcome
}

/// `None` if there is a `limit`, and `future` has not ended by then.
pub async fn within<T>(limit: Option<Duration>, future: impl Future<Output = T>) -> Option<T> {
    match limit {
        Some(limit) => tokio::time::timeout(limit, future).await.ok(),
        None => Some(future.await),
    }
}

/// Runs `work` on another thread, so that the connection to NATS stays alive meanwhile.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let (done, result) = oneshot::channel();
    upkeep_os::shortage::spawn_or_run(move || drop(done.send(work())));
    result.await.expect("the work has panicked")
}
