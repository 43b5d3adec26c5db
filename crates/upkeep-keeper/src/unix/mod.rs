//! The fork server, the keeper and the job runner, as they work on Unix. This is the only product
//! code outside `upkeep-os` that may use file descriptors and `upkeep_os::unix`.

mod fork_server;
mod job_runner;
mod keeper;
mod tree;
mod watchdog;

pub use fork_server::{ForkServer, fork_server_main};
