//! What `upkeep fleet status` prints: a summary, the rollouts, the versions, and a table of hosts.

use std::cmp::Reverse;

use console::Alignment::{Left, Right};
use console::truncate_str;
use upkeep_core::Timestamp;
use upkeep_fleet_model::rollout::{RolloutProgress, RolloutState};
use upkeep_fleet_model::status::{FleetStatus, HostStatus, Reachability, Standing, VersionCount};
use upkeep_text::node::uptime;
use upkeep_text::style::{BAD, BOLD, DIM, GOOD, WARN, paint};
use upkeep_text::{count, list, local_time, single_line, wrap_if_some};

use super::table::{self, or_dash};

/// Without `--all`, the most rows, and the most characters of a host's first problem.
const MAX_ROWS: usize = 40;
const MAX_NOTE_WIDTH: usize = 160;

pub fn text(status: &FleetStatus, shows_all: bool) -> String {
    if status.hosts.is_empty() {
        return format!(
            "{}: no hosts; `upkeep fleet invite NAME` invites one",
            single_line(&status.name)
        );
    }
    let mut hosts = Vec::from_iter(&status.hosts);
    hosts.sort_by_key(|host| host.standing());
    let mut lines =
        vec![format!("{}: {}", paint(BOLD, single_line(&status.name)), summary(&hosts))];
    if status.rebuilding {
        lines
            .push(paint(WARN, "NATS has just lost its storage, and the hosts are reporting again"));
    }
    lines.extend(status.rollouts.iter().map(|rollout| rollout_line(rollout, status.at)));
    let same_release =
        |a: &VersionCount, b: &VersionCount| a.project == b.project && a.release == b.release;
    lines.extend(status.versions.chunk_by(same_release).map(versions_line));

    let unlisted = hosts.split_off(if shows_all { hosts.len() } else { hosts.len().min(MAX_ROWS) });
    let rows = Vec::from_iter(hosts.iter().map(|host| row(host, status.at, shows_all)));
    let has_notes = rows.iter().any(|[.., note]| !note.is_empty());
    let columns = [
        ("HOST", Left),
        ("STATE", Left),
        ("RUNNING", Right),
        ("VERSION", Left),
        ("LABELS", Left),
        (if has_notes { "NOTE" } else { "" }, Left),
    ];
    lines.push(format!("\n{}", table::layout(columns, rows)));
    if !unlisted.is_empty() {
        lines.push(paint(DIM, format!("not listed: {}; `--all` lists them", summary(&unlisted))));
    }
    lines.join("\n")
}

/// For example, `3 hosts, 1 in trouble, 2 healthy`. `hosts` must be sorted by their standing.
fn summary(hosts: &[&HostStatus]) -> String {
    let groups = hosts.chunk_by(|a, b| a.standing() == b.standing()).map(|group| {
        let (style, words) = match group[0].standing() {
            Standing::InTrouble => (BAD, "in trouble"),
            Standing::Unreachable => (BAD, "unreachable"),
            Standing::Drifted => (WARN, "on another version"),
            Standing::NotJoined => (DIM, "not joined"),
            Standing::Healthy => (GOOD, "healthy"),
        };
        paint(style, format!("{} {words}", group.len()))
    });
    format!("{}, {}", count(hosts.len(), "host"), list(groups))
}

fn rollout_line(rollout: &RolloutProgress, now: Timestamp) -> String {
    let RolloutProgress { project, kind, state, detail, .. } = rollout;
    let style = match state {
        RolloutState::Succeeded => GOOD,
        RolloutState::Failed | RolloutState::TakingBack | RolloutState::Paused => BAD,
        _ => WARN,
    };
    let version = wrap_if_some(" to ", rollout.version.as_ref(), "");
    let detail = single_line(detail);
    match rollout.finished_at {
        Some(at) => {
            format!("{project}: {kind}{version} ended {}: {}", ago(at, now), paint(style, detail))
        }
        None => format!("{project}: {kind}{version} is {}: {detail}", paint(style, state)),
    }
}

/// For example, `shop/app: version 2 on 9 hosts`. `versions` are those of one release.
fn versions_line(versions: &[VersionCount]) -> String {
    let VersionCount { project, release, .. } = &versions[0];
    let mut versions = Vec::from_iter(versions);
    versions.sort_by_key(|it| Reverse(it.hosts));
    let counts =
        versions.iter().map(|it| format!("version {} on {}", it.version, count(it.hosts, "host")));
    format!("{project}/{release}: {}", list(counts))
}

fn row(host: &HostStatus, now: Timestamp, shows_all: bool) -> [String; 6] {
    let state = match host.standing() {
        Standing::Unreachable => BAD,
        Standing::NotJoined => DIM,
        _ => GOOD,
    };
    let services = host.services_running.zip(host.services_wanted);
    let versions = host.releases.iter().filter_map(|it| {
        let text = format!("{}={}", it.release, it.version.as_ref()?);
        Some(if it.version.as_ref() == Some(&it.expected) { text } else { paint(WARN, text) })
    });
    let labels = host.labels.iter().map(|(key, value)| format!("{key}={value}"));
    // A cell has no spaces, so that `awk` can split the row.
    let cell = |words: Vec<String>| or_dash((!words.is_empty()).then(|| words.join(",")));
    [
        host.name.to_string(),
        paint(state, host.state),
        or_dash(services.map(|(running, wanted)| format!("{running}/{wanted}"))),
        cell(versions.collect()),
        cell(labels.collect()),
        note(host, now, shows_all),
    ]
}

fn note(host: &HostStatus, now: Timestamp, shows_all: bool) -> String {
    let notes = Vec::from_iter(host.problems.iter().chain(&host.drift).map(String::as_str));
    match (host.state, host.last_report_at, notes.as_slice()) {
        (Reachability::Unreachable, Some(at), _) => {
            format!("last report {}, at {}", ago(at, now), local_time(at))
        }
        (Reachability::Unreachable, None, _) if host.joined => {
            "no report since NATS lost its storage".into()
        }
        (Reachability::Unreachable, None, _) => "invited, and has never reported".into(),
        (_, _, [first, rest @ ..]) if !shows_all => {
            let more = wrap_if_some(" (and ", (!rest.is_empty()).then_some(rest.len()), " more)");
            format!("{}{more}", truncate_str(first, MAX_NOTE_WIDTH, "…"))
        }
        _ => notes.join("; "),
    }
}

fn ago(time: Timestamp, now: Timestamp) -> String {
    format!("{} ago", uptime(now.since(time).as_secs()))
}
