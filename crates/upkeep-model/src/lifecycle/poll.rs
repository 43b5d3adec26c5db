//! A question that is put to a service again and again, one at a time.

use std::time::Duration;

use upkeep_core::duration;

use super::Context;
use crate::{Action, Moment, ProbeId, ProbeKind, ProbeResult};

/// The daemon gives up on a probe at its timeout, and can say more about it than the model can.
/// This long after that, the model stops waiting for the daemon.
const LATE: Duration = Duration::from_millis(100);

#[derive(Debug, Clone, Copy)]
pub(super) enum Poll {
    /// The next probe goes out then.
    Due(Moment),
    /// One is out.
    Open { probe: ProbeId, sent: Moment, timeout: Duration },
}

impl Poll {
    pub fn send(cx: &mut Context<'_>, question: ProbeKind, timeout: Duration) -> Self {
        let probe = cx.ledger.next_probe();
        cx.act(Action::Probe { probe, kind: question, timeout });
        Self::Open { probe, sent: cx.now.moment, timeout }
    }

    pub fn deadline(&self) -> Moment {
        match *self {
            Self::Due(at) => at,
            Self::Open { sent, timeout, .. } => sent + timeout + LATE,
        }
    }

    /// Sends a probe that is due, or gives up on one that is overdue and returns its verdict.
    pub fn tick(
        &mut self,
        cx: &mut Context<'_>,
        question: ProbeKind,
        timeout: Duration,
    ) -> Option<(ProbeId, ProbeResult)> {
        match *self {
            _ if !cx.has_passed(self.deadline()) => None,
            Self::Due(_) => {
                *self = Self::send(cx, question, timeout);
                None
            }
            Self::Open { probe, timeout, .. } => {
                let why = format!("its probe got no answer in {}", duration::format(timeout));
                Some((probe, ProbeResult::TimedOut(why)))
            }
        }
    }

    /// Whether `answered` is the probe that is out. If so, the next follows `every` after it.
    pub fn accept(&mut self, cx: &Context<'_>, answered: ProbeId, every: Duration) -> bool {
        match *self {
            Self::Open { probe, sent, .. } if probe == answered => {
                *self = Self::Due((sent + every).max(cx.now.moment));
                true
            }
            _ => false,
        }
    }
}

/// How many probes in a row upkeep could not run, and why it could not run the last.
#[derive(Debug, Default)]
pub(super) struct NotRun {
    count: u32,
    cause: String,
}

impl NotRun {
    /// Fewer in a row than this are a passing shortage, which is not worth an alarm.
    const LASTING: u32 = 3;

    pub fn update(&mut self, verdict: &ProbeResult) {
        *self = match verdict {
            ProbeResult::NotRun(cause) => {
                Self { count: self.count.saturating_add(1), cause: cause.clone() }
            }
            _ => Self::default(),
        };
    }

    pub fn lasting_cause(&self) -> Option<&str> {
        (self.count >= Self::LASTING).then_some(&self.cause)
    }
}
