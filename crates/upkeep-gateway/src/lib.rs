//! All of upkeep that parses MCP or network input. It is internal, with no stable API.
//!
//! The gateway is one process for each home. It is a client of the daemon, which keeps it as a
//! service of a reserved project (`launch`), so its crash disturbs no supervision. It takes orders
//! and stdio clients on a private socket (`wire`, `gateway`), serves [`http`] while that is on, and
//! has itself stopped when it has nothing to do.
//!
//! [`mcp`] is the relay. [`connect`] is that same relay once more, in the client's own process and
//! with the gateway for its child, which is how a client outlives the gateway as it does a server.
//! [`control`] is a server of upkeep's own. `api` is the HTTP API, and `dashboard` its page.
//!
//! [`tunnel`] dials out from the gateway, so that a [`hub`] elsewhere can use this home's servers.
//! A hub is a process of its own, which needs no daemon.
//!
//! Everything runs on one thread. Only calls to the daemon, which block, go to others.

mod api;
mod connect;
mod control;
mod dashboard;
mod gateway;
pub mod http;
pub mod hub;
mod launch;
pub mod mcp;
mod servers;
mod site;
mod timer;
pub mod tunnel;
mod wire;

use std::io;

pub use connect::connect;
pub use control::control;
pub use dashboard::sign_in_link;
pub use gateway::main;
pub use launch::{ARG, Launcher};
use tokio::{runtime, task};
pub use wire::Serving;

/// Runs a future on this thread, with room for tasks that stay on it.
fn run<T>(future: impl Future<Output = T>) -> io::Result<T> {
    let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
    let tasks = task::LocalSet::new();
    let outcome = tasks.block_on(&runtime, future);
    // The process is about to end, and a thread may be waiting on stdin for ever.
    std::mem::forget(tasks);
    runtime.shutdown_background();
    Ok(outcome)
}

/// Does on another thread what would hold up this one.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    // Tokio's pool would panic when the system refuses it a thread.
    let (done, result) = tokio::sync::oneshot::channel();
    upkeep_os::shortage::spawn_or_run(move || drop(done.send(work())));
    result.await.expect("the work has panicked")
}
