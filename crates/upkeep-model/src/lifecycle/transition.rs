//! What a phase of the lifecycle asks for after it has handled an input or a timeout.

use upkeep_core::{SelfReport, StartFailure, StopReason};

use super::exit::ExitInfo;

#[must_use]
pub(super) enum Transition {
    None,
    /// Check that nothing else answers in the service's place.
    Precheck,
    /// Find out whether the task's last success still holds.
    CheckCache,
    Launch,
    /// Keep starting, and remember why the ready probe failed.
    NotReady(String),
    /// Record that the service has started, and then `BeginMonitoring`.
    RecordReady(Option<SelfReport>),
    /// Begin health checks and resource monitoring, without recording anything.
    BeginMonitoring,
    Stop(StopReason),
    /// Record the exit, which ends the lifecycle.
    Exit(ExitInfo),
}

impl Transition {
    pub fn start_failed(failure: StartFailure) -> Self {
        Self::Exit(ExitInfo::never_ran(failure))
    }

    /// Ends an incarnation whose process is gone, or was never launched.
    pub fn exit_with_unknown_status() -> Self {
        Self::Exit(ExitInfo::default())
    }
}
