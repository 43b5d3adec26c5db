//! A service that has been ready, and the health checks on it.

use upkeep_core::{EventData, Health, HealthSource, OnSilent, ServiceCondition, duration};

use super::{
    Context,
    poll::{NotRun, Poll},
};
use crate::{Moment, Notification, ProbeId, ProbeKind, ProbeResult};

#[derive(Debug)]
pub(super) struct HealthChecks {
    health: Health,
    misses: u32,
    /// How the last check failed, if it did.
    miss: Option<String>,
    /// When a probe last had a result.
    heard: Option<Moment>,
    source: Source,
    /// Only an earlier daemon has had an answer from it.
    is_unconfirmed: bool,
    not_run: NotRun,
    /// Without a keeper, a miss may be upkeep's doing, and is not counted.
    has_keeper: bool,
}

#[derive(Debug)]
enum Source {
    Probing(Poll, ProbeKind),
    /// It must send a sign of life by then.
    Watchdog(Moment),
}

/// What the checks call for.
pub(super) enum Finding {
    Nothing,
    /// It is silent, and its policy is to replace it.
    Replace,
    /// It was adopted, and nothing listens on its control socket any more.
    Gone,
}

impl HealthChecks {
    /// `None` if the service is not checked, and so never wakes the daemon.
    pub fn new(cx: &Context<'_>, has_keeper: bool) -> Option<Self> {
        // The control socket is all that shows whether an adopted service is still there.
        let health = cx.policy.health.or_else(|| cx.is_adopted().then(Health::default))?;
        let first = cx.after(health.every);
        let source = match health.source {
            _ if cx.is_adopted() => Source::Probing(Poll::Due(first), ProbeKind::Control),
            HealthSource::Polled => Source::Probing(Poll::Due(first), ProbeKind::Health),
            HealthSource::Watchdog => Source::Watchdog(first),
        };
        Some(Self {
            health,
            misses: 0,
            miss: None,
            heard: None,
            source,
            is_unconfirmed: false,
            not_run: NotRun::default(),
            has_keeper,
        })
    }

    /// Asks at once whether an adopted service is still there, since it has no keeper to say so.
    pub fn confirm(&mut self, cx: &Context<'_>) {
        self.source = Source::Probing(Poll::Due(cx.now.moment), ProbeKind::Control);
        self.is_unconfirmed = true;
    }

    pub fn is_unconfirmed(&self) -> bool {
        self.is_unconfirmed
    }

    pub fn impairment(&self) -> Option<&str> {
        self.not_run.lasting_cause()
    }

    pub fn has_had_result(&self) -> bool {
        self.heard.is_some() || matches!(self.source, Source::Watchdog(_))
    }

    pub fn set_has_keeper(&mut self, cx: &Context<'_>, has_keeper: bool) {
        self.has_keeper = has_keeper;
        if let Source::Watchdog(by) = &mut self.source {
            *by = cx.after(self.health.every).max(*by);
        }
    }

    pub fn miss(&self) -> Option<&str> {
        self.miss.as_deref().filter(|_| !self.health.implied)
    }

    /// A miss of an implied check settles nothing, so another answer is owed after it.
    pub fn owes_answer(&self, since: Moment) -> bool {
        matches!(self.source, Source::Probing(..))
            && (self.heard < Some(since) || self.miss.is_some())
    }

    pub fn is_probing(&self) -> bool {
        matches!(self.source, Source::Probing(Poll::Open { .. }, _))
    }

    pub fn is_implied_probe_due(&self, cx: &Context<'_>) -> bool {
        self.health.implied && !self.is_probing() && cx.has_passed(self.deadline())
    }

    /// Puts off a probe that is due, until it is hastened or the next one would be.
    pub fn postpone(&mut self, cx: &Context<'_>) {
        if let Source::Probing(Poll::Due(at), _) = &mut self.source {
            *at = cx.after(self.health.every);
        }
    }

    /// Brings the next probe forward, unless one is out.
    pub fn hasten(&mut self, cx: &Context<'_>) {
        if let Source::Probing(Poll::Due(at), _) = &mut self.source {
            *at = cx.now.moment;
        }
    }

    pub fn deadline(&self) -> Moment {
        match &self.source {
            Source::Probing(poll, _) => poll.deadline(),
            Source::Watchdog(by) => *by,
        }
    }

    pub fn tick(&mut self, cx: &mut Context<'_>) -> Finding {
        match &mut self.source {
            Source::Probing(poll, question) => {
                match poll.tick(cx, *question, self.health.timeout) {
                    Some((probe, verdict)) => self.probed(cx, probe, verdict),
                    None => Finding::Nothing,
                }
            }
            Source::Watchdog(by) => {
                *by = cx.after(self.health.every);
                let every = duration::format(self.health.every);
                self.missed(cx, format!("it sent no WATCHDOG=1 within {every}"))
            }
        }
    }

    pub fn probed(
        &mut self,
        cx: &mut Context<'_>,
        probe: ProbeId,
        verdict: ProbeResult,
    ) -> Finding {
        let Source::Probing(poll, _) = &mut self.source else { return Finding::Nothing };
        if !poll.accept(cx, probe, self.health.every) {
            return Finding::Nothing;
        }
        self.not_run.update(&verdict);
        if let ProbeResult::NotRun(_) = verdict {
            // At a time of its own, or probes that are in step would always fail for the same services.
            let wait = self.health.every * cx.ledger.jitter.u32(50..=100) / 100;
            *poll = Poll::Due(cx.after(wait));
            return Finding::Nothing;
        }
        (self.is_unconfirmed, self.heard) = (false, Some(cx.now.moment));
        match verdict {
            ProbeResult::Passed(_) => self.answered(cx),
            ProbeResult::NotRun(_) | ProbeResult::PortTaken(_) => Finding::Nothing,
            ProbeResult::Refused(_) if cx.is_adopted() => Finding::Gone,
            ProbeResult::Refused(why) | ProbeResult::Failed(why) | ProbeResult::TimedOut(why) => {
                self.missed(cx, why)
            }
        }
    }

    pub fn noticed(&mut self, cx: &mut Context<'_>, notice: Notification) -> Finding {
        match (&mut self.source, notice) {
            (Source::Watchdog(by), Notification::Watchdog) => {
                *by = cx.after(self.health.every);
                return self.answered(cx);
            }
            // It is ending by itself, so it may stop answering. One that then hangs is noticed.
            (Source::Watchdog(by), Notification::Stopping) => {
                *by = cx.after(cx.policy.stop.grace).max(*by)
            }
            (Source::Probing(poll, _), Notification::Stopping) => {
                *poll = Poll::Due(cx.after(cx.policy.stop.grace));
            }
            _ => {}
        }
        Finding::Nothing
    }

    fn answered(&mut self, cx: &mut Context<'_>) -> Finding {
        (self.misses, self.miss) = (0, None);
        if is_silent(cx) {
            cx.record(EventData::ServiceRecovered { incarnation: cx.incarnation });
        }
        Finding::Nothing
    }

    fn missed(&mut self, cx: &mut Context<'_>, probe: String) -> Finding {
        if !self.has_keeper {
            return Finding::Nothing;
        }
        (self.misses, self.miss) = (self.misses.saturating_add(1), Some(probe.clone()));
        // One alarm for each silence: an alarm on every probe is soon ignored.
        if self.misses >= self.health.misses && !is_silent(cx) {
            let (incarnation, misses) = (cx.incarnation, self.misses);
            cx.record(EventData::ServiceUnresponsive { incarnation, misses, probe });
        }
        match self.health.on_silent {
            OnSilent::Restart if is_silent(cx) => Finding::Replace,
            _ => Finding::Nothing,
        }
    }
}

fn is_silent(cx: &Context<'_>) -> bool {
    cx.is(|current| current.condition == ServiceCondition::Silent)
}
