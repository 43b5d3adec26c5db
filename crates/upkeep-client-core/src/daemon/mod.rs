//! Finding, starting and stopping the daemon, and sending it requests.

mod alarm;
pub mod background;
mod connection;
mod launcher;
mod request;
mod shutdown;
mod status;

pub use self::{
    alarm::raise_alarm,
    connection::{Connection, Pong, Trouble},
    launcher::{MANAGER_PAUSE, ask_manager, await_managed, wake},
    request::{COMMAND_PATIENCE, command},
    shutdown::{daemon_identity, end_daemon},
    status::{DaemonStatus, READER_PATIENCE, probe},
};
pub(crate) use self::{
    connection::{has_no_socket, unlink_from_original},
    launcher::wake_or_await,
    request::{ATTEMPTS, ask, unanswered},
    status::probe_within,
};
