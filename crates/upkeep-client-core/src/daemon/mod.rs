//! Finding, starting and stopping the daemon, and sending it requests.

pub mod background;
#[allow(missing_docs, reason = "not part of upkeep-client")]
mod connection;
mod launcher;
mod request;
mod shutdown;
mod status;

pub use self::connection::{ConnectError, Connection, Pong};
pub(crate) use self::connection::{has_no_socket, unlink_from_original};
pub(crate) use self::launcher::connect_or_wait;
pub use self::launcher::{MANAGER_RETRY_INTERVAL, ask_manager, connect_or_start, wait_for_managed};
pub(crate) use self::request::{ATTEMPTS, no_answer_error, reply_error, try_command};
pub use self::request::{COMMAND_TIMEOUT, raise_alarm, send_command, start_upgrade_worker};
pub use self::shutdown::{daemon_identity, terminate};
pub(crate) use self::status::probe_with_timeout;
pub use self::status::{DaemonStatus, READER_TIMEOUT, probe};
