//! Shows a rollout's steps as they happen, and then its result. Hosts that do the same thing at the
//! same time share a line, so that a thousand hosts stay readable.

use anstyle::Style;
use upkeep_fleet_model::report::Outcome;
use upkeep_fleet_model::rollout::{
    HostProgress, HostState, RolloutKind, RolloutProgress, RolloutState,
};
use upkeep_text::style::{BAD, BOLD, GOOD, HINT, WARN, paint};
use upkeep_text::{count, list, wrap_if_some};

use super::{group, indented, names};
use crate::output;

/// Prints where a rollout is when a command begins to follow it.
pub fn announce(progress: &RolloutProgress) {
    output::note(format_args!("{} on {}", title(progress), count(progress.hosts.len(), "host")));
    let lines = host_lines(progress.hosts.iter()).chain(state_line(progress));
    lines.for_each(output::note);
}

/// A line for each thing that has happened between two readings of one rollout.
pub fn changes(before: &RolloutProgress, after: &RolloutProgress) -> Vec<String> {
    let pairs = before.hosts.iter().zip(&after.hosts);
    let changed = pairs.filter(|(old, new)| old.state != new.state).map(|(_, new)| new);
    let news = state_line(after).filter(|line| Some(line) != state_line(before).as_ref());
    host_lines(changed).chain(news).collect()
}

/// The result, with every host that failed, was left out or needs a person.
pub fn outcome(progress: &RolloutProgress) -> String {
    let troubled =
        progress.hosts.iter().filter(|host| !host.detail.is_empty() || host.needs_person);
    let mut troubled = Vec::from_iter(troubled);
    // The last lines are the likeliest to be read.
    troubled.sort_by_key(|host| (host.needs_person, host.failure));
    let groups =
        group(troubled.into_iter().map(|host| ((trouble(host), &host.detail), &host.name)));
    let details = groups.into_iter().map(|((trouble, detail), hosts)| {
        format!("{} {trouble}{}\n", paint(BOLD, names(hosts)), indented(detail))
    });
    format!("{}{}: {}", String::from_iter(details), headline(progress), progress.detail)
}

/// Says how to read the logs of a host that has failed. A host's own `detail` names commands that
/// work only on that host.
pub fn logs_hint(progress: &RolloutProgress) -> Option<String> {
    let mut hosts = progress.hosts.iter();
    let host =
        hosts.find(|it| matches!(it.state, HostState::Failed | HostState::TakeBackFailed))?;
    let (project, host) = (&progress.project, &host.name);
    (progress.kind != RolloutKind::DaemonUpgrade).then(|| {
        format!("`upkeep fleet logs --run {project} --on {host}` shows that host's output")
    })
}

/// The `detail` of a finished rollout says how it ended, so only an unfinished one names its state.
fn headline(progress: &RolloutProgress) -> String {
    let mark = match (progress.state, progress.exit_code) {
        (state, None) => return format!("{} is {}", title(progress), paint(HINT, state)),
        (_, Some(0)) => paint(GOOD, "✓"),
        (RolloutState::Succeeded | RolloutState::Cancelled, _) => paint(WARN, "!"),
        _ => paint(BAD, "✗"),
    };
    format!("{mark} {}", title(progress))
}

/// Such as `deploy of shop's app to version 2`.
fn title(progress: &RolloutProgress) -> String {
    let RolloutProgress { project, kind, release, version, .. } = progress;
    let project = (*kind != RolloutKind::DaemonUpgrade).then(|| paint(BOLD, project));
    let project = wrap_if_some(" of ", project, "");
    let release = wrap_if_some("'s ", release.as_ref(), "");
    let version = wrap_if_some(" to version ", version.as_ref(), "");
    format!("{kind}{project}{release}{version}")
}

/// Says why a rollout is standing still, and what to type.
fn state_line(progress: &RolloutProgress) -> Option<String> {
    let is_waiting =
        matches!(progress.state, RolloutState::AwaitingApproval | RolloutState::Paused);
    is_waiting.then(|| format!("{} {}: {}", paint(WARN, "!"), progress.state, progress.detail))
}

fn host_lines<'a>(hosts: impl Iterator<Item = &'a HostProgress>) -> impl Iterator<Item = String> {
    let mut groups = group(hosts.map(|host| (host.state, &host.name)));
    // What has ended comes before what has begun because of that.
    groups.sort_by_key(|(state, _)| matches!(state, HostState::Working | HostState::TakingBack));
    groups.into_iter().filter_map(|(state, hosts)| {
        let (style, mark, words) = step(state)?;
        Some(format!("{} {words} {}", paint(style, mark), list(hosts)))
    })
}

fn step(state: HostState) -> Option<(Style, &'static str, &'static str)> {
    Some(match state {
        HostState::Waiting => return None,
        HostState::Working => (HINT, "·", "working on"),
        HostState::Succeeded => (GOOD, "✓", "succeeded on"),
        HostState::Failed => (BAD, "✗", "failed on"),
        HostState::Skipped | HostState::Abandoned => (WARN, "!", "skipping"),
        HostState::TakingBack => (WARN, "↩", "taking back"),
        HostState::TakenBack => (WARN, "↩", "took back"),
        HostState::TakeBackFailed => (BAD, "✗", "could not take back"),
        HostState::TakeBackPending => (WARN, "!", "no longer waiting to take back"),
    })
}

/// What follows a host's name in the result.
fn trouble(host: &HostProgress) -> String {
    let status = host.failure.map(|outcome| match outcome {
        Outcome::RolledBack => "ROLLED_BACK",
        Outcome::RollbackNeeded => "ROLLBACK_NEEDED",
        Outcome::RollbackCriticalFailed => "ROLLBACK_CRITICAL_FAILED",
        Outcome::Success | Outcome::Held | Outcome::Failed => "FAILED",
    });
    match status {
        _ if host.state == HostState::TakeBackPending => {
            paint(BAD.bold(), "is not yet taken back, and may still have the change:")
        }
        Some(status) if host.needs_person => {
            paint(BAD.bold(), format!("{status}, and needs a person:"))
        }
        Some(status) => paint(BAD, format!("{status}:")),
        None if host.state == HostState::TakenBack => paint(WARN, "was left as it is:"),
        None => paint(WARN, "skipped:"),
    }
}
