//! Whether a host's agent reaches its fleet. The agent keeps this in `fleet/link.json`, for `fleet
//! join`, `status --all` and `doctor`.

use std::cell::RefCell;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use upkeep_client_core::Client;
use upkeep_store::json;

use super::{HostContext, service};
use crate::nats::NatsError;
use crate::{Error, ErrorExt, Result};

const VERSION: u32 = 1;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Link {
    #[default]
    Connecting,
    /// NATS has stored the agent's latest report.
    Online,
    Offline(Obstacle),
}

/// What keeps a home (upkeep's state folder) from acting as a host.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "kebab-case")]
pub enum Obstacle {
    /// NATS is away, or has no leader.
    #[error("{0}")]
    Unavailable(String),
    /// A person must repair the servers, which have a wrong certificate or are too old.
    #[error("{0}")]
    BadServer(String),
    #[error("NATS refuses the invite's credentials, so it has probably been revoked")]
    Unauthorized,
    #[error("the invite has been revoked")]
    Revoked,
    #[error("the invite has already been used")]
    InviteUsed,
    #[error("another machine has just reported as this host, or this one did before a reboot")]
    Cloned,
    #[error("its agent has not been able to read the journals for some time")]
    Stalled,
}

impl From<NatsError> for Obstacle {
    fn from(error: NatsError) -> Self {
        match error {
            NatsError::Unauthorized => Self::Unauthorized,
            NatsError::Refused(cause) => Self::BadServer(cause),
            _ => Self::Unavailable(error.to_string()),
        }
    }
}

impl Obstacle {
    /// Whether this usually ends with no action by a person.
    pub fn is_temporary(&self) -> bool {
        matches!(self, Self::Unavailable(_) | Self::Stalled)
    }

    /// Whether it is certain that this home must not act as the host now.
    pub fn excludes_home(&self) -> bool {
        matches!(self, Self::Revoked | Self::InviteUsed | Self::Cloned)
    }

    pub fn help(&self, host: &HostContext) -> String {
        let name = &host.member.name;
        match self {
            Self::Unavailable(_) => format!(
                "check that the fleet's servers are up, and that this machine can reach {}",
                upkeep_text::list(&host.settings.servers)
            ),
            Self::BadServer(_) => {
                "check that the invite is for these servers, and that they are set up as `upkeep \
                 fleet init` says"
                    .into()
            }
            Self::Unauthorized | Self::Revoked => {
                format!("an operator makes a new one with `upkeep fleet invite {name}`")
            }
            Self::InviteUsed => {
                "each machine needs an invite of its own, from `upkeep fleet invite NAME`".into()
            }
            Self::Stalled => "check that the disk of upkeep's state folder responds".into(),
            Self::Cloned => {
                "if this lasts, one machine is a clone of the other: on the clone, run `upkeep fleet \
                 leave`, and join with an invite of its own"
                    .into()
            }
        }
    }

    /// The error of a host that has joined, and has this obstacle.
    pub fn into_error(self, host: &HostContext) -> Error {
        Error::failed(format!("{}: {self}", not_reporting(host))).with_help(self.help(host))
    }
}

#[derive(Serialize, Deserialize)]
struct LinkFile {
    link: Link,
}

/// The agent's handle to the file.
#[derive(Debug)]
pub(crate) struct LinkRecorder {
    path: PathBuf,
    /// What the file holds. `None` if that is not known.
    recorded: RefCell<Option<Link>>,
}

impl LinkRecorder {
    /// Replaces what an earlier agent has recorded.
    pub fn new(host: &HostContext) -> Self {
        let recorder = Self { path: path_of(host), recorded: RefCell::default() };
        recorder.record(Link::Connecting);
        recorder
    }

    pub fn is_offline(&self) -> bool {
        matches!(*self.recorded.borrow(), Some(Link::Offline(_)))
    }

    /// Stores and logs a change. After a failure, as on a full disk, the next call tries again.
    pub fn record(&self, link: Link) {
        if self.recorded.borrow().as_ref() == Some(&link) {
            return;
        }
        let file = LinkFile { link };
        if json::write_versioned(&self.path, VERSION, &file).is_err() {
            return;
        }
        match &file.link {
            Link::Connecting => eprintln!("connecting to the fleet"),
            Link::Online => eprintln!("reporting to the fleet"),
            Link::Offline(obstacle) => eprintln!("not reporting to the fleet: {obstacle}"),
        }
        self.recorded.replace(Some(file.link));
    }
}

/// What the agent last recorded. It holds only while that agent is running.
pub(super) fn read(host: &HostContext) -> Link {
    json::read::<LinkFile>(&path_of(host), VERSION).map(|file| file.link).unwrap_or_default()
}

/// The host that this home is, or `None` if it is in no fleet. It fails, with the cause, if the
/// host is not reporting to its fleet.
pub fn check(client: &Client) -> Result<Option<HostContext>> {
    let Some(host) = HostContext::load(client)? else { return Ok(None) };
    if !service::is_running(client) {
        let message = format!("{}: its agent is not running", not_reporting(&host));
        return Err(Error::failed(message).with_help("`upkeep fleet join` starts it again"));
    }
    match read(&host) {
        Link::Online => Ok(Some(host)),
        Link::Offline(obstacle) => Err(obstacle.into_error(&host)),
        Link::Connecting => {
            Err(Obstacle::Unavailable("its agent is still connecting".into()).into_error(&host))
        }
    }
}

fn not_reporting(host: &HostContext) -> String {
    format!("the host {} is not reporting to the fleet {}", host.member.name, host.settings.name)
}

fn path_of(host: &HostContext) -> PathBuf {
    host.dir().join("link.json")
}
