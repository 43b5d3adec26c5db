//! What the model tells the world to do.

use std::time::Duration;

use upkeep_core::{Event, InstanceId};

/// One thing to do. Effects are carried out in order, so an intent is written before its action.
#[derive(Debug, Clone, PartialEq)]
pub enum Effect {
    /// Append this to the journal.
    Record(Box<Event>),
    /// Do something to an instance.
    Act {
        /// The instance.
        instance: InstanceId,
        /// What to do.
        action: Action,
    },
    /// Do something in a release's folder.
    ReleaseOp(Box<crate::ReleaseOp>),
}

/// Something to do to an instance.
///
/// An action for a keeper that is not listening may be dropped: the model repeats what still
/// matters after [`Input::Attached`](crate::Input::Attached), and keepers ignore repeats.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    /// See that it has a keeper until `Retire`, and answer with `Attached`. If the link is up
    /// already, the answer must come before any other input or command, or it may be out of date.
    ConnectKeeper,
    /// Let its keeper go.
    RetireKeeper,
    /// Have the keeper launch this incarnation.
    Launch {
        /// Its number.
        incarnation: u64,
        /// Whether the intent must be on disk first, so that not even a power cut repeats it.
        durably: bool,
    },
    /// Put a question to it, in place of any that is still open.
    Probe {
        /// Names the answer.
        probe: ProbeId,
        /// The question.
        kind: ProbeKind,
        /// When to give up.
        timeout: Duration,
    },
    /// Say `Matched` once this incarnation prints a match for its ready probe.
    WatchOutput(u64),
    /// Ask this incarnation to end by `stop.run` or its control socket, and say how that went.
    RequestStop(u64),
    /// Send the stop signal, once.
    SignalStop {
        /// To which incarnation.
        incarnation: u64,
        /// Whether the rest of its tree is spared.
        main_only: bool,
    },
    /// Kill it until it is gone.
    Kill {
        /// Which incarnation.
        incarnation: u64,
        /// Whether the rest of its tree is spared.
        main_only: bool,
    },
    /// Spare what this incarnation left behind, and count it as ended.
    SpareLeftovers(u64),
    /// Have its keeper hold its socket, and answer with `Listening`. Then, after a pause, say
    /// `Demanded` once a connection waits there.
    Listen {
        /// That pause.
        pause: Duration,
    },
    /// Say whether this incarnation's socket has been `Used`.
    CheckSocketUse(u64),
    /// Say how much `Memory` this incarnation's tree takes.
    MeasureMemory(u64),
    /// Give up on its open probe, output watch and stop request.
    CancelPending,
}

/// Tells the answer to one probe from a late answer to another.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ProbeId(pub(crate) u64);

/// Which of a service's probes to run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ProbeKind {
    /// Its `ready` probe.
    Ready,
    /// Its `health` probe.
    Health,
    /// `GET /status` on its control socket.
    Control,
    /// Before a launch: whether its `ready` probe passes already, through a listener on this machine
    /// that is not the project's.
    PortConflict,
}
