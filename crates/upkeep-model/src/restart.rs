//! Whether and when a service that has ended, or a task that has failed, is started again.

use std::time::Duration;

use upkeep_core::{
    Backoff, Instance, NextAction, Outcome, Policy, Restart, RestartDecision, STABLE_AFTER,
    duration,
};

/// What the policy makes of an end that no command asked for. `Stopped` is a silent service that
/// was ended in order to be replaced.
pub(crate) fn decide(
    policy: &Policy,
    instance: &Instance,
    outcome: Outcome,
    ready_for: Duration,
    jitter: &mut fastrand::Rng,
) -> Option<RestartDecision> {
    // A command has said what comes next.
    if !instance.wanted || instance.next == NextAction::Start {
        return None;
    }
    if outcome == Outcome::Failed
        && !instance.has_been_ready()
        && instance.consecutive_restarts < policy.start_retries
    {
        let attempt = instance.consecutive_restarts + 1;
        let in_ms = Some(duration::to_millis(wait(policy.backoff, attempt, jitter)));
        return Some(RestartDecision { attempt, in_ms, start_retry: true });
    }
    if !is_restarted(policy, instance, outcome) {
        return None;
    }
    let was_stable = ready_for >= STABLE_AFTER;
    let attempt = if was_stable { 1 } else { instance.consecutive_restarts.saturating_add(1) };
    let wait = if was_stable { Duration::ZERO } else { wait(policy.backoff, attempt, jitter) };
    let allowed = policy.max_restarts.is_none_or(|most| attempt <= most);
    Some(RestartDecision {
        attempt,
        in_ms: allowed.then(|| duration::to_millis(wait)),
        start_retry: false,
    })
}

/// The next try after a launch that upkeep lacked the resources for. It uses up none of the service's
/// `max_restarts`, and waits twice as long as the one before.
pub(crate) fn uncounted(policy: &Policy, instance: &Instance) -> RestartDecision {
    let before = instance.last.as_ref().and_then(|last| last.details.restart?.in_ms).unwrap_or(0);
    let wait = policy.backoff.after(Duration::from_millis(before));
    RestartDecision {
        attempt: instance.consecutive_restarts,
        in_ms: Some(duration::to_millis(wait)),
        start_retry: false,
    }
}

/// Whether the `restart` policy covers an end of this sort.
pub(crate) fn is_restarted(policy: &Policy, instance: &Instance, outcome: Outcome) -> bool {
    match (policy.restart, outcome) {
        (_, Outcome::Stopped) | (Restart::Always, _) => true,
        (Restart::Never, _) | (Restart::OnFailure, Outcome::Exited) => false,
        // What has never worked is most likely set up wrong, and trying again only hides that.
        (Restart::OnFailure, _) => instance.has_been_ready(),
    }
}

/// Whether a task that has failed gets another attempt.
pub(crate) fn decide_for_task(
    policy: &Policy,
    instance: &Instance,
    jitter: &mut fastrand::Rng,
) -> Option<RestartDecision> {
    let attempt = instance.consecutive_restarts.saturating_add(1);
    let is_left_alone = instance.wanted && instance.next == NextAction::Nothing;
    (is_left_alone && attempt <= policy.retries).then(|| RestartDecision {
        attempt,
        in_ms: Some(duration::to_millis(wait(policy.backoff, attempt, jitter))),
        start_retry: false,
    })
}

/// Doubles with each attempt, give or take a fifth, so that services that failed together do not
/// come back in step.
pub(crate) fn wait(backoff: Backoff, attempt: u32, jitter: &mut fastrand::Rng) -> Duration {
    let doubled = backoff.delay(attempt - 1);
    (doubled * jitter.u32(80..=120) / 100).min(backoff.max).max(backoff.min)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn retry(
        policy: &Policy,
        proven: bool,
        streak: u32,
        outcome: Outcome,
        secs: u64,
    ) -> Option<RestartDecision> {
        let instance = Instance {
            wanted: true,
            ready_since_request: proven,
            consecutive_restarts: streak,
            ..Instance::default()
        };
        let mut jitter = fastrand::Rng::with_seed(streak.into());
        decide(policy, &instance, outcome, Duration::from_secs(secs), &mut jitter)
    }

    #[test]
    fn after_a_stable_run_the_first_restart_is_immediate() {
        let policy = Policy::default();
        let first = retry(&policy, true, 7, Outcome::Crashed, 10);
        assert_eq!(first, Some(RestartDecision { attempt: 1, in_ms: Some(0), start_retry: false }));
        let second = retry(&policy, true, 1, Outcome::Crashed, 9).unwrap();
        assert!((160..=240).contains(&second.in_ms.unwrap()), "{second:?}");
    }

    #[test]
    fn backoff_doubles_with_jitter_and_stays_within_its_bounds() {
        let waits: Vec<u64> = (0..200)
            .map(|streak| retry(&Policy::default(), true, streak, Outcome::Crashed, 0))
            .map(|retry| retry.unwrap().in_ms.unwrap())
            .collect();
        assert!(waits[..9].is_sorted(), "{waits:?}");
        assert!(waits.iter().all(|wait| (100..=30_000).contains(wait)));
        assert!(waits[20..].iter().all(|wait| *wait >= 24_000));
        assert!(waits[20..].iter().any(|wait| *wait < 30_000));
    }

    #[test]
    fn each_policy_restarts_after_the_ends_that_it_names() {
        for (restart, proven, outcome, restarts) in [
            (Restart::OnFailure, true, Outcome::Crashed, true),
            (Restart::OnFailure, true, Outcome::Failed, true),
            (Restart::OnFailure, false, Outcome::Failed, false),
            (Restart::OnFailure, true, Outcome::Exited, false),
            (Restart::Always, false, Outcome::Failed, true),
            (Restart::Always, true, Outcome::Exited, true),
            (Restart::Never, true, Outcome::Crashed, false),
            (Restart::Never, true, Outcome::Stopped, true),
        ] {
            let policy = Policy { restart, ..Policy::default() };
            let decided = retry(&policy, proven, 0, outcome, 0).is_some();
            assert_eq!(decided, restarts, "{restart:?} {proven} {outcome:?}");
        }
    }

    #[test]
    fn one_restart_too_many_is_not_scheduled() {
        let policy = Policy { max_restarts: Some(2), ..Policy::default() };
        assert!(retry(&policy, true, 1, Outcome::Crashed, 0).unwrap().in_ms.is_some());
        assert_eq!(retry(&policy, true, 2, Outcome::Crashed, 0).unwrap().in_ms, None);
    }
}
