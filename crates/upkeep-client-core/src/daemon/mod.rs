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
    connection::{ConnectError, Connection, Pong},
    launcher::{MANAGER_RETRY_INTERVAL, ask_manager, connect_or_start, wait_for_managed},
    request::{COMMAND_TIMEOUT, send_command},
    shutdown::{daemon_identity, terminate},
    status::{DaemonStatus, READER_TIMEOUT, probe},
};
pub(crate) use self::{
    connection::{has_no_socket, unlink_from_original},
    launcher::connect_or_wait,
    request::{ATTEMPTS, no_answer_error, try_command},
    status::probe_with_timeout,
};
