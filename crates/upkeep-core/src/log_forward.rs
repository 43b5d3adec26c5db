//! Where `log.forward` sends a node's output.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum LogDestination {
    /// The socket of journald's native protocol.
    Journald(PathBuf),
    /// The socket of this machine's syslog daemon.
    LocalSyslog(PathBuf),
    /// A syslog server, as `HOST:PORT`.
    SyslogUdp(String),
    SyslogTcp(String),
    /// A shell script, which gets each batch of lines on its stdin.
    Command {
        script: String,
        /// Where the script runs: the folder of the config that has it, from the project's folder.
        folder: PathBuf,
    },
}

impl LogDestination {
    /// A word for messages. It leaves out the script, which may hold a secret.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Journald(_) => "journald",
            Self::LocalSyslog(_) | Self::SyslogUdp(_) | Self::SyslogTcp(_) => "syslog",
            Self::Command { .. } => "command",
        }
    }
}
