//! What the daemon and its keepers and errands say to each other.
//!
//! A keeper may be far older than its daemon. So fields and messages are only ever added, and
//! each side skips those that it does not know.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use upkeep_os::launch::{Launch, LaunchError};
use upkeep_os::process::{Exit, Identity, Snapshot};
use upkeep_os::signal::Signal;
use upkeep_store::log::{Position, Retention};

/// The protocol version in [`Report::Hello`]. It rises with each new [`Capability`], for the sake of
/// daemons that do not read the list of capabilities.
pub const VERSION: u32 = 3;

/// The first version that expects [`Request::Ack`].
pub const ACK_VERSION: u32 = 2;

/// The first version that knows [`Spawn::pidfile`].
pub const PIDFILE_VERSION: u32 = 2;

/// The longest message, in bytes. JSON can make 2 MiB of environment six times as long.
pub const MAX_MESSAGE: usize = 16 << 20;

/// The most processes that a list names.
pub const MAX_LISTED: usize = 5;

/// The most bytes that are kept of a service's status text.
pub const MAX_STATUS: usize = 256;

/// The most bytes that are kept, from the end, of an errand's output.
pub const MAX_OUTPUT: usize = 2048;

/// A feature that keepers gained after the first release. A keeper that lacks it refuses the
/// request, or skips the field, that the feature needs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Capability {
    /// Expects a [`Request::Ack`] for each state that it reports.
    Ack,
    /// Follows [`Spawn::pidfile`].
    Pidfile,
    /// Searches for [`Spawn::ready_pattern`].
    ReadyPattern,
    /// Deletes output that is older than the `max_age` of [`Spawn::log`].
    LogMaxAge,
    /// A capability of a later release.
    #[serde(other)]
    Unknown,
}

impl Capability {
    /// The capabilities of this release's keepers.
    pub const ALL: [Self; 4] = [Self::Ack, Self::Pidfile, Self::ReadyPattern, Self::LogMaxAge];

    /// The capabilities that a keeper lacks, given the fields of its [`Report::Hello`].
    pub fn missing(version: u32, listed: Option<&[Self]>) -> Vec<Self> {
        let supported = listed.unwrap_or(match version {
            ..=1 => &[],
            2 => &[Self::Ack, Self::Pidfile],
            3.. => &[Self::Ack, Self::Pidfile, Self::ReadyPattern, Self::LogMaxAge],
        });
        Self::ALL.into_iter().filter(|capability| !supported.contains(capability)).collect()
    }
}

/// From the daemon to a keeper. One that names any incarnation but the current one is ignored.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "request", rename_all = "kebab-case")]
pub enum Request {
    /// Starts an incarnation, unless one is alive or its number is not above the last one's.
    /// Either way a [`Report::State`] follows.
    Spawn(Box<Spawn>),
    /// Asks the incarnation to end. However often this is repeated, a process is signalled once.
    #[serde(rename = "ask")]
    Terminate {
        /// Whom it is meant for.
        incarnation: u64,
        /// Goes to the main process's group, followed by `CONT`, and to the rest of the tree once
        /// the main process has ended.
        signal: Signal,
        /// Signal the program, and a shell that runs it, and no other process.
        main_only: bool,
    },
    /// Kills the tree, again and again until it is gone. Repeat it to a new keeper.
    Kill {
        /// Whom it is meant for.
        incarnation: u64,
        /// Kill the main process and no other.
        main_only: bool,
    },
    /// Spares what is [lingering](Phase::Lingering), and so ends the incarnation.
    Release {
        /// Whom it is meant for.
        incarnation: u64,
    },
    /// Asks for one [`Report::Output`] on this link, in place of any that is still awaited.
    AwaitOutput {
        /// It is sent once either stream is longer than this.
        past: Position,
    },
    /// Holds the listening socket that comes with this message, or with no `address` none. Each
    /// incarnation gets it, and the keeper stays for its sake until it is retired.
    #[serde(rename = "hold")]
    HoldSocket {
        /// What the daemon knows it by.
        address: Option<String>,
        /// Whether [`Request::AskUse`] is going to come.
        #[serde(rename = "is_gauged")]
        tracks_activity: bool,
    },
    /// Asks for one [`Report::Use`].
    #[serde(rename = "ask-use")]
    QueryActivity,
    /// Ends the keeper and clears its record. While an incarnation is alive it only reports.
    Retire,
    /// Answers one [`Report::Hello`] or [`Report::State`], to show that the daemon is not hung.
    Ack,
    /// A request of a newer version.
    #[serde(other)]
    Unknown,
}

/// How to start one incarnation.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Spawn {
    /// Its number.
    pub incarnation: u64,
    /// Its program. The keeper adds [`MARK_VARIABLE`](crate::MARK_VARIABLE) to the environment.
    pub launch: Launch,
    /// What it reads.
    pub stdin: Stdin,
    /// Named pipes to give it as stdin and stdout instead. Someone must hold their other ends.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub relay: Option<RelayPipes>,
    /// Where it says which process is the main one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pidfile: Option<Pidfile>,
    /// A regular expression to look for in the lines of its output.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ready_pattern: Option<String>,
    /// Whether it gets a `NOTIFY_SOCKET`.
    pub notify: bool,
    /// How much of its output is kept.
    #[serde(with = "RetentionFields")]
    pub log: Retention,
}

/// A file in which a program writes the PID of its main process.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Pidfile {
    /// Where it is.
    #[serde(with = "upkeep_os::serde_os_str")]
    pub path: PathBuf,
}

/// The pipes through which another process talks to an incarnation.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RelayPipes {
    /// What it reads.
    #[serde(with = "upkeep_os::serde_os_str")]
    pub input: PathBuf,
    /// What it writes.
    #[serde(with = "upkeep_os::serde_os_str")]
    pub output: PathBuf,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Retention")]
pub(crate) struct RetentionFields {
    max_size: u64,
    keep: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    max_age: Option<Duration>,
}

/// What a process finds on its stdin.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stdin {
    /// Nothing yet, and never an end.
    Open,
    /// The end, at once.
    Empty,
    /// A terminal of its own, which is its stdout and stderr too.
    Terminal,
}

/// From a keeper to the daemon.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "report", rename_all = "kebab-case")]
pub enum Report {
    /// The first message on a link. It comes again after a [`Request::Release`], which moves the
    /// keeper to a new process.
    Hello {
        /// The keeper's [`VERSION`].
        version: u32,
        /// The keeper's PID.
        pid: u32,
        /// As in [`Report::State`].
        state: KeeperState,
        /// The address of the socket that it holds, which comes with this message.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        holds: Option<String>,
        /// Absent from earlier keepers, whose capabilities follow from `version`.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        capabilities: Option<Vec<Capability>>,
    },
    /// All that the keeper knows. States in between may have been skipped.
    State {
        /// The newest state.
        state: KeeperState,
    },
    /// Handles to hold until the incarnation has ended, so that a dead keeper takes nothing with
    /// it. Sent once on each link: before the incarnation runs, or right after `Hello`.
    #[serde(rename = "spares")]
    BackupHandles {
        /// Whose they are.
        incarnation: u64,
        /// What each handle that came with this message is, in order.
        handles: Vec<BackupHandle>,
    },
    /// The answer to [`Request::AwaitOutput`].
    Output {
        /// Where the log ends now.
        position: Position,
    },
    /// The answer to [`Request::AskUse`].
    #[serde(rename = "use")]
    Activity {
        /// Whether the socket has a connection, or has had one since the last answer.
        is_used: bool,
    },
    /// A request was too long, malformed or unknown, and was not carried out.
    Refused {
        /// Which of those.
        reason: String,
    },
    /// The last message: the folder has a keeper already, so [`connect`](crate::connect) to it.
    Busy,
    /// The last message: the keeper could not start.
    Failed {
        /// What went wrong.
        reason: String,
    },
    /// The last message: the answer to [`Request::Retire`].
    Retired,
    /// A report of a newer version.
    #[serde(other)]
    Unknown,
}

/// What a spare handle is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum BackupHandle {
    /// A reader of the stdout pipe. Never read it.
    Stdout,
    /// A reader of the stderr pipe. Never read it.
    Stderr,
    /// The notify socket.
    Notify,
    /// The master of its terminal. Never read it.
    Terminal,
    /// A handle of a newer version.
    #[serde(other)]
    Unknown,
}

impl BackupHandle {
    /// Whether it must go to [`Template::keeper`](crate::Template::keeper), since the next keeper
    /// cannot open it by name.
    pub fn must_be_passed_on(self) -> bool {
        matches!(self, Self::Notify | Self::Terminal)
    }
}

/// All that a keeper knows.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct KeeperState {
    /// The latest incarnation. There is none in a new folder, after a reboot, or if the last
    /// keeper died while starting one that never ran; that [`Spawn`] can be sent again.
    pub incarnation: Option<Incarnation>,
    /// The record was corrupt, so an incarnation that this does not name may have run.
    /// The next [`Spawn`] clears it.
    #[serde(default)]
    pub record_lost: bool,
}

/// One run of an instance's program, with all that it starts.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Incarnation {
    /// As given in [`Spawn`].
    pub number: u64,
    /// The main process, which `MAINPID` or a pidfile can change. `None` only if it is unlaunchable.
    pub identity: Option<Identity>,
    /// How far it has come.
    pub phase: Phase,
    /// Its [`Pidfile`] has yet to name one of its processes. Meanwhile it can go from
    /// [`Phase::Lingering`] back to [`Phase::Running`].
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub awaits_pidfile: bool,
    /// What remained when the main process ended.
    pub leftovers: Leftovers,
    /// What is still alive after more than a second of [`Request::Kill`].
    pub survivors: Vec<TreeMember>,
    /// A process of its tree may go unseen: it was taken over, or its orphans cannot be adopted.
    pub best_effort: bool,
    /// Where its output starts.
    pub log_start: Position,
    /// Where the log ended when the main process did, and then when the tree did.
    pub log_end: Option<Position>,
    /// Bytes of output that could not be stored. A rise is reported at most once a second.
    pub dropped: u64,
    /// What it has said through `sd_notify`.
    pub notified: Notified,
    /// The search for [`Spawn::ready_pattern`]. A keeper that takes over knows no pattern, so it
    /// keeps this only if the line has been found.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ready_line: Option<ReadyLine>,
}

/// How the search for a ready line stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReadyLine {
    /// A hash of the pattern, which is itself too long for the record.
    pub pattern: u64,
    /// Whether a line has matched.
    pub is_found: bool,
}

impl ReadyLine {
    /// A search that has just begun.
    pub fn searching(pattern: &str) -> Self {
        // Another build may hash differently. Its daemon then merely searches the log as well.
        let mut hasher = DefaultHasher::new();
        pattern.hash(&mut hasher);
        Self { pattern: hasher.finish(), is_found: false }
    }
}

impl Incarnation {
    /// One that has just started, and of which nothing else is known.
    pub fn running(number: u64, identity: Option<Identity>, log_start: Position) -> Self {
        Self {
            number,
            identity,
            phase: Phase::Running,
            awaits_pidfile: false,
            leftovers: Leftovers::default(),
            survivors: Vec::new(),
            best_effort: false,
            log_start,
            log_end: None,
            dropped: 0,
            notified: Notified::default(),
            ready_line: None,
        }
    }
}

/// How far an incarnation has come. Any phase but the last may be skipped in reports.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "is", rename_all = "kebab-case")]
pub enum Phase {
    /// The main process runs.
    Running,
    /// The main process has ended, and others remain.
    Lingering {
        /// How the main process ended.
        exit: Exit,
    },
    /// The whole tree was seen to be gone, or was released.
    Ended {
        /// How the main process ended.
        exit: Exit,
    },
    /// The program never ran.
    Unlaunchable {
        /// Why not.
        error: LaunchError,
    },
}

impl Phase {
    /// Whether any process of the incarnation may remain.
    pub fn is_alive(&self) -> bool {
        matches!(self, Self::Running | Self::Lingering { .. })
    }
}

/// The processes that outlived the main one.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Leftovers {
    /// How many there were.
    pub count: usize,
    /// Up to [`MAX_NAMED`] of them.
    pub first: Vec<TreeMember>,
}

/// A process of a tree.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TreeMember {
    /// Its PID.
    pub pid: u32,
    /// The short name of its program. Control characters are replaced, since JSON makes them six
    /// bytes long and the record has a fixed size.
    pub name: String,
}

impl TreeMember {
    pub(crate) fn list(processes: &[Snapshot]) -> Vec<Self> {
        let named = processes.iter().take(MAX_LISTED);
        named.map(|process| Self::new(process.pid, &process.name)).collect()
    }

    pub(crate) fn new(pid: u32, name: &str) -> Self {
        Self { pid, name: name.replace(char::is_control, "\u{fffd}") }
    }
}

/// What a service has said through `sd_notify`. Events are counts, so none hides in a skipped state.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Notified {
    /// It has sent `READY=1`.
    pub ready: bool,
    /// It has sent `STOPPING=1`.
    pub stopping: bool,
    /// Its latest `STATUS`, without control characters and cut at [`MAX_STATUS`].
    pub status: Option<String>,
    /// How many times it has sent `WATCHDOG=1`.
    pub pings: u64,
    /// Its latest `EXTEND_TIMEOUT_USEC`.
    pub extend_timeout_usec: Option<u64>,
    /// How many times it has sent that.
    pub extensions: u64,
}

/// What the journal knows of the latest incarnation, for a keeper whose record is unreadable.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct RecoveryHint {
    /// Its number.
    pub incarnation: u64,
    /// Its main process.
    pub identity: Identity,
    /// How much of its output is kept.
    #[serde(with = "RetentionFields")]
    pub log: Retention,
}

/// The one message from the daemon to an errand. Closing the link, even half of it, cancels it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Job {
    /// The program.
    pub launch: Launch,
    /// All of its input.
    pub stdin: Vec<u8>,
    /// Spare what it leaves behind when it ends by itself.
    pub keep_leftovers: bool,
}

/// The one message from an errand to the daemon.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "outcome", rename_all = "kebab-case")]
pub enum JobOutcome {
    /// The program ran.
    Finished {
        /// How it ended.
        exit: Exit,
        /// The last [`MAX_OUTPUT`] bytes of its stdout and stderr together.
        output: String,
    },
    /// The program never ran.
    Unlaunchable {
        /// Why not.
        error: LaunchError,
    },
}
