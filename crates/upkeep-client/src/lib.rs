//! Control the upkeep process supervisor, and read its status, events and logs.
//!
//! A [`Client`] stands for one `UPKEEP_HOME`, and a [`Run`] for one run in it. Reading needs
//! no daemon and takes no lock: it goes straight to the journal and the logs. A command goes to
//! the daemon, which is started if need be, and gives a [`Pending`] that follows the journal until
//! each instance has got where it was sent or cannot. Every call blocks.
//!
//! ```no_run
//! use upkeep_client::Client;
//!
//! let shop = Client::from_env()?.run(&"shop".parse()?)?;
//! let report = shop.restart(&["web".parse()?])?.finish()?;
//! for node in report.nodes.iter().filter(|node| !node.ok) {
//!     eprintln!("{}: {:?}", node.status.name, node.error);
//! }
//! for node in shop.status()?.nodes {
//!     println!("{} is {}", node.name, node.state);
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A task run is started, and then waited for in bounded calls that go on from a cursor:
//!
//! ```no_run
//! use upkeep_client::{Client, Ending, RunOptions, Since, WatchOptions};
//!
//! let run = Client::from_env()?.run_tasks("upkeep.toml", &["deploy".parse()?], &RunOptions::default())?;
//! let mut options = WatchOptions::default();
//! loop {
//!     let end = run.watch(options.clone())?.finish()?;
//!     options.since = Since::Cursor(end.cursor);
//!     match end.condition {
//!         Ending::Elapsed => continue,
//!         Ending::SurfaceWaiting => {
//!             for decision in end.waiting {
//!                 match (decision.gate, decision.surface) {
//!                     (Some(gate), _) => run.attest(&gate, Some("approved by the script"))?,
//!                     (_, Some(surface)) => run.reply(surface, "yes")?,
//!                     _ => {}
//!                 }
//!             }
//!         }
//!         _ => break,
//!     }
//! }
//! println!("{}", if run.summary()?.ok { "deployed" } else { "not deployed" });
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! What is documented here keeps working in later releases. Items hidden from these pages do not.

#![warn(missing_docs)]

#[doc(hidden)]
pub mod attach;
#[doc(hidden)]
pub mod board;
mod client;
mod daemon;
#[doc(hidden)]
pub mod doctor;
mod error;
mod events;
mod follower;
#[doc(hidden)]
pub mod hosting;
mod judge;
mod liveness;
mod logs;
mod order;
mod pending;
mod preview;
#[doc(hidden)]
pub mod project;
#[doc(hidden)]
pub mod prune;
mod requester;
mod run;
mod start_progress;
mod status;
mod surfaces;
mod tasks;
#[doc(hidden)]
pub mod upgrade;
#[doc(hidden)]
pub mod usage;
mod vigil;
mod wait;
mod watch;

pub use client::Client;
pub use daemon::DaemonStatus;
#[doc(hidden)]
pub use daemon::upgrade as daemon_upgrade;
pub use error::{Error, ErrorKind};
pub use events::{Events, Since};
pub use judge::{Goal, NodeReport};
#[doc(hidden)]
pub use logs::{LatestRuns, LogEntry, ProcessEnd};
pub use logs::{LogCursor, LogLine, LogStart, Logs, Stream};
pub use pending::{Pending, Report};
#[doc(hidden)]
pub use requester::Principal;
pub use run::Run;
#[doc(hidden)]
pub use start_progress::StartProgress;
pub use surfaces::Question;
#[doc(hidden)]
pub use tasks::{Attachment, Output, Update};
pub use tasks::{MAX_BATCH, Overview, Overviews, RunOptions, Summary, TaskReport};
pub use upkeep_core::{
    Change, ChangeAction, ChangeSet, Cursor, CursorError, Decision, Difference, Driver, Event,
    Exit, Filter, FilterError, InstanceId, Kind, LastRun, NameError, NodeName, NodeStatus,
    Progress, Requester, RunId, SelfReport, State, Status, Surface, SurfaceId, SurfaceIdError,
    Timestamp,
    alert::AlertStatus,
    upgrade::{
        Method as UpgradeMethod, Reason as UpgradeReason, Record as UpgradeRecord, ReleaseStatus,
        Status as UpgradeStatus, Version, VersionError,
    },
};
pub use vigil::Vigil;
pub use wait::{Until, Waited};
pub use watch::{
    Condition, Ending, Failed, Frame, Heartbeat, Return, Standstill, Unread, UnreadKind,
    WATCHED_KINDS, Watch, WatchOptions,
};

fn now() -> Timestamp {
    std::time::SystemTime::now().into()
}
