//! Control the upkeep process supervisor, and read its status, events and logs.
//!
//! A [`Client`] stands for one `UPKEEP_HOME`, and a [`Run`] for a project's services or a set of
//! tasks. Reads go straight to the journal (the run's events) and the logs, with no daemon or lock.
//! A command goes to the daemon, started if need be, and gives a [`Pending`] that follows the
//! journal until each instance has started or stopped, or has failed to. Every call blocks.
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
//! Everything that this crate exports keeps working in later releases. The `upkeep-*` crates that
//! it is built on have no stable API, and neither do the `*Ext` traits that they implement for
//! these types.

pub use upkeep_client_core::{
    Client, Condition, CrashedService, DaemonStatus, Ending, Error, ErrorKind, Events, Failed,
    Frame, Goal, Heartbeat, LogCursor, LogLine, LogStart, Logs, MAX_BATCH, NodeReport, Overview,
    Pending, Question, Report, Return, Run, RunOptions, Since, Standstill, Stream, Summary,
    TaskReport, Unread, UnreadKind, Until, WATCHED_KINDS, Waited, Watch, WatchOptions,
};
pub use upkeep_core::alert::AlertStatus;
pub use upkeep_core::nodejs::Workers;
pub use upkeep_core::upgrade::{
    Method as UpgradeMethod, Reason as UpgradeReason, ReleaseStatus, Status as UpgradeStatus,
    UpgradeRecord, Version, VersionError,
};
pub use upkeep_core::{
    Change, ChangeAction, ChangeSet, Cursor, CursorError, Decision, Difference, Driver, Event,
    Exit, Filter, FilterError, InstanceId, Kind, LastRun, NameError, NodeName, NodeStatus,
    Progress, Requester, RunId, SelfReport, State, Status, Surface, SurfaceId, SurfaceIdError,
    Timestamp,
};
