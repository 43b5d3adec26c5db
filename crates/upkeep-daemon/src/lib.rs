//! The daemon: the process that feeds the model with inputs and carries out its effects. The
//! model, in `upkeep-model`, is the pure state machine that decides what to start and stop.
//!
//! Everything runs on one thread. Small async tasks wait on sockets, keepers and probes, and send
//! what they learn to the `event_loop` as a `message`. The loop passes each message to the driver
//! of its run. The driver gives it to the model, appends the resulting events to the journal, and
//! then acts. Blocking work, such as a disk sync or a fork, goes to other threads via `blocking`.
//!
//! Each module uses only those that are listed after it:
//!
//! - `daemon` starts up, alternates between commands and the event loop, and shuts down.
//! - `command` executes clients' commands, one at a time.
//! - `event_loop` waits for messages and deadlines.
//! - `run` has the driver of each run, and the parts of that driver.
//! - `prune` removes old runs, `server` talks to clients, and `home` guards the daemon's own files.
//! - `alert`, `upgrade`, `probe`, `proxy` and `file_watch` do the I/O of those features.
//! - `secrets` reads the variables that come from a file or a command.
//! - `keeper` talks to services' parent processes, and `launch_context` builds what they launch.
//!
//! The crate is internal and has no stable API.

mod alert;
mod blocking;
mod clock;
mod command;
mod daemon;
mod descriptors;
mod error;
mod event_loop;
mod exec;
mod file_watch;
mod handles;
mod home;
mod keeper;
mod label;
mod launch_context;
mod message;
mod options;
mod probe;
mod proxy;
mod prune;
mod run;
mod secrets;
mod server;
mod service_manager;
mod task;
mod upgrade;

pub use daemon::run;
pub use error::Error;
pub use exec::{ExecError, exec};
pub use options::Options;
pub use secrets::{SecretError, read_secrets};
