//! The messages between the daemon and its keepers and job runners. A keeper is the parent of one
//! service or task, and logs its output. A job runner runs one short command, such as a probe.
//!
//! A keeper may be much older than its daemon. So fields and messages are only ever added,
//! serialized names never change, and each side skips what it does not know (`Unknown`). A keeper's
//! *record* is its state, saved in a file from which a new keeper can take over.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use upkeep_core::{LogOffsets, SecretValues};
use upkeep_os::launch::{Launch, LaunchError};
use upkeep_os::process::{Exit, Identity, Snapshot};
use upkeep_os::signal::Signal;
use upkeep_store::log::Retention;

/// The protocol version in [`Report::Hello`]. It rises with each new [`Capability`], for the sake of
/// daemons that do not read the list of capabilities.
pub const VERSION: u32 = 5;

/// The longest message, in bytes. JSON can make 2 MiB of environment six times as long.
pub const MAX_MESSAGE: usize = 16 << 20;

/// The most processes in a list of leftovers or survivors.
pub const MAX_LISTED: usize = 5;

/// The most bytes that are kept of a service's status text.
pub const MAX_STATUS: usize = 256;

/// How many bytes are kept from the end of a job's output.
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
    /// Reports [`Notified::watchdog_usec`] and [`Notified::watchdog_triggered`].
    WatchdogRequests,
    /// Finds the program behind a shell for a [`Request::Terminate`] with `main_only`.
    ProgramSignal,
    /// Follows [`Spawn::report_file`].
    ReportFile,
    #[serde(other)]
    Unknown,
}

impl Capability {
    /// The capabilities of this release's keepers.
    pub const ALL: [Self; 7] = [
        Self::Ack,
        Self::Pidfile,
        Self::ReadyPattern,
        Self::LogMaxAge,
        Self::WatchdogRequests,
        Self::ProgramSignal,
        Self::ReportFile,
    ];

    /// The capabilities that a keeper lacks, given the fields of its [`Report::Hello`].
    pub fn missing(version: u32, listed: Option<&[Self]>) -> Vec<Self> {
        let supported = listed.unwrap_or(match version {
            ..=1 => &[],
            2 => &[Self::Ack, Self::Pidfile, Self::ProgramSignal],
            3.. => &[
                Self::Ack,
                Self::Pidfile,
                Self::ReadyPattern,
                Self::LogMaxAge,
                Self::ProgramSignal,
            ],
        });
        Self::ALL.into_iter().filter(|capability| !supported.contains(capability)).collect()
    }
}

/// A message from the daemon to a keeper, which ignores any that names another [`Incarnation`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "request", rename_all = "kebab-case")]
pub enum Request {
    /// Starts an [`Incarnation`], unless one is alive or its number is not above the last
    /// incarnation's. Either way a [`Report::State`] follows.
    Spawn(Box<Spawn>),
    /// Sends the stop signal. However often this is repeated, each process is signalled only once.
    #[serde(rename = "ask")]
    Terminate {
        incarnation: u64,
        /// Sent to the main process's group, followed by `CONT`. The rest of the tree gets it once
        /// the main process has exited.
        signal: Signal,
        /// Signal only the program, and any shell that wraps it.
        main_only: bool,
    },
    /// Kills the tree, or only its main process, until it is gone. A new keeper needs this again.
    Kill { incarnation: u64, main_only: bool },
    /// Ends the incarnation, and leaves its [lingering](Phase::Lingering) processes running.
    Release { incarnation: u64 },
    /// Asks for one [`Report::Output`] once either stream of the log is longer than `past`. It
    /// replaces any earlier such request.
    AwaitOutput { past: LogOffsets },
    /// Keeps the listening socket sent with this message, or drops the socket if `address` is
    /// `None`. Each incarnation inherits it, and the keeper stays alive for it until it is retired.
    #[serde(rename = "hold")]
    HoldSocket {
        address: Option<String>,
        /// Whether the daemon is going to send [`Request::QueryActivity`].
        #[serde(rename = "is_gauged")]
        tracks_activity: bool,
    },
    /// Asks for one [`Report::Activity`], about the socket that the keeper holds.
    #[serde(rename = "ask-use")]
    QueryActivity,
    /// Clears the record and exits. While an incarnation is alive, it only reports the state.
    Retire,
    /// Answers one [`Report::Hello`] or [`Report::State`], to show that the daemon is not hung.
    Ack,
    #[serde(other)]
    Unknown,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Spawn {
    pub incarnation: u64,
    /// The keeper adds [`MARK_VARIABLE`](crate::MARK_VARIABLE) to the environment.
    pub launch: Launch,
    pub stdin: Stdin,
    /// The first size of a [`Stdin::Terminal`], if that is not 80 columns by 24 rows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub terminal_size: Option<upkeep_core::TerminalSize>,
    /// Named pipes that replace stdin and stdout. Another process must hold their other ends.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub relay: Option<RelayPipes>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pidfile: Option<Pidfile>,
    /// A regular expression to search for in each line of output.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ready_pattern: Option<String>,
    /// Whether the process gets a `NOTIFY_SOCKET`.
    pub notify: bool,
    /// Whether the process gets an empty [`REPORT_FILE`](crate::REPORT_FILE), open for writing. A
    /// process that gets a listening socket does not.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub report_file: bool,
    /// The secrets in the launch's environment. The keeper holds them in memory for a later daemon.
    #[serde(default, skip_serializing_if = "SecretValues::is_empty")]
    pub secrets: SecretValues,
    pub log: Retention,
}

/// A file in which a program writes the PID of its main process.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Pidfile {
    #[serde(with = "upkeep_os::os_str")]
    pub path: PathBuf,
}

/// The named pipes through which the MCP relay talks to a server: its stdin and its stdout.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RelayPipes {
    #[serde(with = "upkeep_os::os_str")]
    pub input: PathBuf,
    #[serde(with = "upkeep_os::os_str")]
    pub output: PathBuf,
}

/// What a process gets as its stdin.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stdin {
    /// A pipe that stays open, so reads block.
    Open,
    /// `/dev/null`.
    Empty,
    /// A pseudo-terminal, which is also its stdout and stderr.
    Terminal,
}

/// A message from a keeper to the daemon.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "report", rename_all = "kebab-case")]
pub enum Report {
    /// The first message on a connection. It is sent again after a [`Request::Release`], which
    /// moves the keeper to a new process.
    Hello {
        version: u32,
        pid: u32,
        state: KeeperState,
        /// The address of the listening socket that the keeper holds, and sends with this message.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        holds: Option<String>,
        /// Absent from earlier keepers, whose capabilities follow from `version`.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        capabilities: Option<Vec<Capability>>,
        /// The [`Spawn::secrets`] of the last incarnation that this keeper started.
        #[serde(default, skip_serializing_if = "SecretValues::is_empty")]
        secrets: SecretValues,
    },
    /// The keeper's latest state. Earlier states may have been skipped.
    State { state: KeeperState },
    /// Handles that the daemon keeps until the incarnation ends, so that a keeper's death loses
    /// nothing. Sent once per connection: before the incarnation runs, or right after `Hello`.
    #[serde(rename = "spares")]
    BackupHandles {
        incarnation: u64,
        /// What each handle that came with this message is, in order.
        handles: Vec<BackupHandle>,
    },
    /// The reply to [`Request::AwaitOutput`], with the current end of the log.
    Output { position: LogOffsets },
    #[serde(rename = "use")]
    Activity {
        /// Whether the socket has a connection, or has had one since the last reply.
        is_used: bool,
    },
    /// A request was too long, malformed or unknown, and was not carried out.
    Refused { reason: String },
    /// The sender exits, since the folder has a keeper already: [`connect`](crate::connect) to it.
    Busy,
    /// The keeper could not start, and exits.
    Failed { reason: String },
    /// The reply to [`Request::Retire`]. The keeper then closes the connection.
    Retired,
    #[serde(other)]
    Unknown,
}

/// The kind of a handle in [`Report::BackupHandles`]. The daemon must never read from one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum BackupHandle {
    Stdout,
    Stderr,
    Notify,
    Terminal,
    #[serde(other)]
    Unknown,
}

impl BackupHandle {
    /// Whether the next keeper must be given the handle, because it cannot reopen it by name.
    pub fn must_be_passed_on(self) -> bool {
        matches!(self, Self::Notify | Self::Terminal)
    }
}

/// Everything that a keeper knows about its instance.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct KeeperState {
    /// The latest incarnation. It is `None` in a new folder, after a reboot, and if the last keeper
    /// died before the program could run. That [`Spawn`] can then be sent again.
    pub incarnation: Option<Incarnation>,
    /// The record was corrupt, so an unlisted incarnation may have run. A [`Spawn`] clears this.
    #[serde(default)]
    pub record_lost: bool,
}

/// One execution of an instance's program, with every process that the program starts.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Incarnation {
    pub number: u64,
    /// The main process, which `MAINPID` or a pidfile can change. `None` only if the launch failed.
    pub identity: Option<Identity>,
    pub phase: Phase,
    /// The [`Pidfile`] has not yet named a process of the tree. Until it does, the phase can go
    /// from [`Phase::Lingering`] back to [`Phase::Running`].
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub awaits_pidfile: bool,
    pub leftovers: Leftovers,
    /// The processes that are still alive more than a second after [`Request::Kill`].
    pub survivors: Vec<TreeMember>,
    /// A process may be missed: the incarnation was taken over, or the OS cannot adopt orphans.
    pub best_effort: bool,
    /// Where the incarnation's output starts in the log.
    pub log_start: LogOffsets,
    /// Where the log ended when the main process exited, and later when the whole tree had.
    pub log_end: Option<LogOffsets>,
    /// Bytes of output that could not be stored. An increase is reported at most once a second.
    pub dropped: u64,
    pub notified: Notified,
    /// A keeper that takes over lacks the pattern, so it keeps this only if the line was found.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ready_line: Option<ReadyLine>,
}

/// The state of the search for [`Spawn::ready_pattern`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReadyLine {
    /// A hash of the pattern, which itself may be too long for the record.
    pub pattern: u64,
    pub is_found: bool,
}

impl ReadyLine {
    pub fn searching(pattern: &str) -> Self {
        // Another build may hash differently. Its daemon then harmlessly searches the log too.
        let mut hasher = DefaultHasher::new();
        pattern.hash(&mut hasher);
        Self { pattern: hasher.finish(), is_found: false }
    }
}

impl Incarnation {
    pub fn running(number: u64, identity: Option<Identity>, log_start: LogOffsets) -> Self {
        Self { number, identity, log_start, ..Self::default() }
    }
}

/// Reports may skip any phase but the last. `exit` is always that of the main process.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(tag = "is", rename_all = "kebab-case")]
pub enum Phase {
    #[default]
    Running,
    /// The main process has exited, and other processes of its tree remain.
    Lingering { exit: Exit },
    /// The whole tree is gone, or was released.
    Ended { exit: Exit },
    /// The program never ran.
    Unlaunchable { error: LaunchError },
}

impl Phase {
    /// Whether any process of the incarnation may remain.
    pub fn is_alive(&self) -> bool {
        matches!(self, Self::Running | Self::Lingering { .. })
    }
}

/// The processes that outlived the main process.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Leftovers {
    pub count: usize,
    /// Up to [`MAX_LISTED`] of them.
    pub first: Vec<TreeMember>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TreeMember {
    pub pid: u32,
    /// The short name of the program. Control characters are replaced, because JSON makes each six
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

/// What a service has sent through `sd_notify`. Events are counted, so a skipped state hides none.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Notified {
    pub ready: bool,
    pub stopping: bool,
    /// The latest `STATUS`, without control characters and cut at [`MAX_STATUS`].
    pub status: Option<String>,
    /// How often `WATCHDOG=1` was received, or `WATCHDOG_USEC`, which also resets the timer.
    pub pings: u64,
    pub extend_timeout_usec: Option<u64>,
    /// How often `EXTEND_TIMEOUT_USEC` was received.
    pub extensions: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub watchdog_usec: Option<u64>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub watchdog_triggered: bool,
}

/// What the journal knows of the latest incarnation, for a keeper whose record is unreadable.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct RecoveryHint {
    pub incarnation: u64,
    pub identity: Identity,
    pub log: Retention,
}

/// The daemon's only message to a job runner. Closing either direction cancels the job.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub launch: Launch,
    pub stdin: Vec<u8>,
    /// Whether to leave the job's other processes running when its main process exits.
    pub keep_leftovers: bool,
    /// Keeps stdout apart from stderr, and closes it once it is longer than this many bytes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_stdout: Option<usize>,
}

/// The only message from a job runner to the daemon.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "outcome", rename_all = "kebab-case")]
pub enum JobOutcome {
    Finished {
        exit: Exit,
        /// The last [`MAX_OUTPUT`] bytes of stdout and stderr together.
        output: String,
        /// With [`Job::max_stdout`], the start of stdout, which `output` then lacks. It is one byte
        /// over the limit if the command wrote too much.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        stdout: Vec<u8>,
    },
    /// The program never ran.
    Unlaunchable { error: LaunchError },
}
