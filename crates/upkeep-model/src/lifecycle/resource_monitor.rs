//! Measuring a service now and then, for `idle_stop` and `max_memory`.

use std::time::Duration;

use upkeep_core::{EventData, StopReason};

use super::Context;
use crate::{Action, Moment, Notification};

const MEMORY_INTERVAL: Duration = Duration::from_secs(2);

/// Use is asked about this often in each `idle_stop`, which is overrun by at most two such parts.
const CHECKS_PER_IDLE_STOP: u32 = 10;
const MIN_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Debug)]
pub(super) struct ResourceMonitor {
    every: Duration,
    due: Moment,
    last_used: Moment,
    own_probe: OwnProbe,
}

/// An implied health probe may connect to the service's socket, and must not count as use. So the
/// keeper is asked about use just before the probe, and its next answer after it is ignored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum OwnProbe {
    None,
    /// One is due, and waits for the keeper's answer.
    Waiting,
    /// The answer has come.
    Cleared,
    Sent,
    Ended,
}

impl ResourceMonitor {
    /// `None` if the service is not measured, and so never wakes the daemon.
    pub fn new(cx: &Context<'_>) -> Option<Self> {
        let for_use = idle_stop(cx).map(|limit| (limit / CHECKS_PER_IDLE_STOP).max(MIN_INTERVAL));
        let every =
            for_use.into_iter().chain(cx.policy.max_memory.map(|_| MEMORY_INTERVAL)).min()?;
        Some(Self {
            every,
            due: cx.after(every),
            last_used: cx.now.moment,
            own_probe: OwnProbe::None,
        })
    }

    pub fn deadline(&self) -> Moment {
        self.due
    }

    pub fn tick(&mut self, cx: &mut Context<'_>) {
        self.due = cx.after(self.every);
        if idle_stop(cx).is_some() && self.own_probe != OwnProbe::Sent {
            cx.act(Action::CheckSocketUse(cx.incarnation));
        }
        if cx.policy.max_memory.is_some() {
            cx.act(Action::MeasureMemory(cx.incarnation));
        }
    }

    /// Whether an implied probe may be sent now. If not, [`Self::awaits_probe`] says when it may.
    pub fn may_probe(&mut self, cx: &mut Context<'_>) -> bool {
        if idle_stop(cx).is_none() {
            return true;
        } else if self.own_probe == OwnProbe::Cleared {
            self.own_probe = OwnProbe::Sent;
            return true;
        }
        cx.act(Action::CheckSocketUse(cx.incarnation));
        self.own_probe = OwnProbe::Waiting;
        false
    }

    pub fn awaits_probe(&self) -> bool {
        self.own_probe == OwnProbe::Cleared
    }

    /// The keeper is asked once the service has had a moment to close the probe's connection.
    pub fn probe_ended(&mut self, cx: &Context<'_>) {
        if self.own_probe == OwnProbe::Sent {
            (self.own_probe, self.due) = (OwnProbe::Ended, cx.after(MIN_INTERVAL));
        }
    }

    /// Says why the service must stop, if it must.
    pub fn noticed(&mut self, cx: &mut Context<'_>, notice: Notification) -> Option<StopReason> {
        match notice {
            Notification::SocketUsed(_) if self.own_probe == OwnProbe::Sent => None,
            Notification::SocketUsed(_) if self.own_probe == OwnProbe::Ended => {
                self.own_probe = OwnProbe::None;
                None
            }
            Notification::SocketUsed(is_used) => {
                if self.own_probe == OwnProbe::Waiting {
                    self.own_probe = OwnProbe::Cleared;
                }
                if is_used || cx.is_on_trial() {
                    self.last_used = cx.now.moment;
                }
                cx.has_passed(self.last_used + idle_stop(cx)?).then_some(StopReason::Idle)
            }
            Notification::MemoryUsage(bytes) => {
                let limit = cx.policy.max_memory.filter(|limit| bytes > *limit)?;
                cx.record(EventData::ServiceOverMemory {
                    incarnation: cx.incarnation,
                    bytes,
                    limit,
                });
                Some(StopReason::Memory)
            }
            _ => None,
        }
    }
}

/// An MCP server's is kept by its client.
fn idle_stop(cx: &Context<'_>) -> Option<Duration> {
    cx.policy.idle_stop.filter(|_| cx.policy.listens)
}
