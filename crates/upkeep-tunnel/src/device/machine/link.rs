//! Staying connected.

use std::time::{Duration, Instant};

use upkeep_core::Backoff;

use super::{Effect, LinkId, Now, Shared};
use crate::{
    device::status::State,
    wire::{
        frame::{Frame, HEARTBEAT, SILENCE, reason},
        socket::Closure,
    },
};

/// The wait before another attempt doubles between these. Jitter adds up to a quarter.
const BACKOFF: Backoff = Backoff::millis(1000, 24_000);

/// How often the clocks are compared, and by how much they must differ to show a suspend.
const WATCH: Duration = Duration::from_secs(5);

enum Phase {
    Waiting {
        until: Instant,
    },
    Dialling {
        since: Instant,
    },
    /// It is `greeted` once the hub has said hello. Until then nothing else counts as a sign of life.
    Open {
        heard: Instant,
        pinged: Instant,
        is_greeted: bool,
    },
    Revoked,
    Outdated,
}

pub struct Link {
    phase: Phase,
    id: LinkId,
    /// How many links have ended since the hub last said hello.
    failures: u32,
    /// Why the last of them did.
    error: Option<String>,
    last_seen: Now,
    random: fastrand::Rng,
}

impl Link {
    pub fn new(seed: u64, now: Now) -> Self {
        let (phase, random) =
            (Phase::Waiting { until: now.steady }, fastrand::Rng::with_seed(seed));
        Self { phase, id: LinkId::default(), failures: 0, error: None, last_seen: now, random }
    }

    pub fn is_revoked(&self) -> bool {
        matches!(self.phase, Phase::Revoked)
    }

    pub fn status(&self) -> (State, Option<String>) {
        let state = match self.phase {
            Phase::Open { is_greeted: true, .. } => State::Connected,
            Phase::Revoked => State::NeedsReauth,
            Phase::Outdated => State::NeedsUpgrade,
            _ if self.error.is_none() => State::Starting,
            _ => State::Reconnecting,
        };
        (state, self.error.clone())
    }

    pub fn deadline(&self) -> Option<Instant> {
        let deadline = match self.phase {
            Phase::Waiting { until } => until,
            Phase::Dialling { since } => since + SILENCE,
            Phase::Open { heard, pinged, .. } => (heard + SILENCE).min(pinged + HEARTBEAT),
            Phase::Revoked | Phase::Outdated => return None,
        };
        Some(deadline.min(self.last_seen.steady + WATCH))
    }

    pub fn tick(&mut self, now: Instant, shared: &mut Shared) {
        match &mut self.phase {
            Phase::Waiting { until } if *until <= now => {
                (self.phase, self.id) = (Phase::Dialling { since: now }, LinkId(self.id.0 + 1));
                shared.effects.push(Effect::Dial(self.id));
            }
            Phase::Dialling { since } | Phase::Open { heard: since, .. }
                if *since + SILENCE <= now =>
            {
                let why = format!("the hub did not answer for {}s", SILENCE.as_secs());
                self.retry(now, &why, shared);
            }
            Phase::Open { pinged, .. } if *pinged + HEARTBEAT <= now => {
                *pinged = now;
                shared.send(Frame::Ping);
            }
            _ => {}
        }
    }

    /// After a suspend the hub has long given up on the link, and nothing would say so for a while.
    pub fn check_for_suspend(&mut self, now: Now, shared: &mut Shared) {
        let before = std::mem::replace(&mut self.last_seen, now);
        let by_the_wall = now.wall.duration_since(before.wall).unwrap_or_default();
        if by_the_wall <= now.steady.duration_since(before.steady) + WATCH {
            return;
        }
        if matches!(self.phase, Phase::Dialling { .. } | Phase::Open { .. }) {
            self.retry(now.steady, "this machine was suspended", shared);
        }
        if let Phase::Waiting { until } = &mut self.phase {
            (*until, self.failures) = (now.steady, 0);
        }
    }

    /// Says whether that is the link which it waits for.
    pub fn open(&mut self, now: Instant, id: LinkId, shared: &mut Shared) -> bool {
        let is_awaited = id == self.id && matches!(self.phase, Phase::Dialling { .. });
        if is_awaited {
            self.phase = Phase::Open { heard: now, pinged: now, is_greeted: false };
            shared.is_open = true;
        }
        is_awaited
    }

    /// Says whether that is the link which is open.
    pub fn hear(&mut self, now: Instant, id: LinkId) -> bool {
        match &mut self.phase {
            Phase::Open { heard, is_greeted, .. } if id == self.id => {
                *heard = if *is_greeted { now } else { *heard };
                true
            }
            _ => false,
        }
    }

    pub fn welcomed(&mut self, now: Instant, shared: &mut Shared) {
        if let Phase::Open { heard, is_greeted: is_greeted @ false, .. } = &mut self.phase {
            (*heard, *is_greeted, self.failures, self.error) = (now, true, 0, None);
            shared.log("connected");
        }
    }

    pub fn closed(&mut self, now: Instant, id: LinkId, closure: Closure, shared: &mut Shared) {
        if id != self.id || !matches!(self.phase, Phase::Dialling { .. } | Phase::Open { .. }) {
            return;
        }
        let revocations = [reason::CREDENTIAL_REVOKED, reason::INSTALLATION_REVOKED];
        let (last, why) = match closure {
            Closure::Refused(status) => (
                [401, 403].contains(&status).then_some(Phase::Revoked),
                format!("the hub answered with HTTP {status}{}", meaning(status)),
            ),
            Closure::Policy(said) => (
                (revocations.iter().any(|it| said.contains(it)).then_some(Phase::Revoked))
                    .or(said.contains(reason::VERSION).then_some(Phase::Outdated)),
                format!("the hub closed the link: {said}"),
            ),
            Closure::Other(why) if shared.is_open => (None, format!("the link was lost: {why}")),
            Closure::Other(why) => (None, why),
        };
        match last {
            Some(phase) => self.end(phase, &why, shared),
            None => self.retry(now, &why, shared),
        }
    }

    /// Gives up this link, for another.
    pub fn retry(&mut self, now: Instant, why: &str, shared: &mut Shared) {
        let least = BACKOFF.delay(self.failures);
        self.failures = self.failures.saturating_add(1);
        let until = now + least.mul_f64(1.0 + self.random.f64() / 4.0);
        self.end(Phase::Waiting { until }, why, shared);
    }

    fn end(&mut self, next: Phase, why: &str, shared: &mut Shared) {
        (self.phase, shared.is_open) = (next, false);
        shared.effects.push(Effect::HangUp);
        let why = shared.secrets().scrub(why);
        if self.is_revoked() {
            shared.effects.push(Effect::Revoked(why.clone()));
        }
        // A night with no network is one line.
        if self.error.as_ref() != Some(&why) {
            shared.log(&why);
        }
        self.error = Some(why);
    }
}

/// What upkeep's hub means by a status, if that is not plain.
fn meaning(status: u16) -> &'static str {
    match status {
        403 => ", as it does if `--device`, or else the host's name, is that of another device",
        404 => ", as it does if the URL has a wrong path",
        _ => "",
    }
}
