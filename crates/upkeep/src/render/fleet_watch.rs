//! The text form of the lines (frames) that `upkeep fleet watch` prints. The last says why the wait
//! is over. A notice is something that happened on one host.

use upkeep_client::Ending;
use upkeep_fleet::watch::{Frame, HostChange, HostEvent, HostState, Notice, Return};
use upkeep_fleet_model::rollout::RolloutProgress;
use upkeep_text::style::{BAD, BOLD, DIM, paint};
use upkeep_text::{event, list, local_time, single_line, wrap_if_some};

pub fn line(frame: &Frame) -> String {
    match frame {
        Frame::Notice(notice) => notice_line(notice),
        Frame::Rollout { rollout } => describe_rollout(rollout),
        Frame::Heartbeat { connected: true } => paint(DIM, "-- no new events in the fleet"),
        Frame::Heartbeat { connected: false } => paint(DIM, "-- waiting for NATS to answer"),
        Frame::Return(end) => {
            format!("-- {}: {}; cursor {}", paint(BOLD, end.condition), explain(end), end.cursor)
        }
    }
}

fn notice_line(notice: &Notice) -> String {
    match notice {
        Notice::Event(event) => event_line(event),
        _ if notice.is_alarm() => paint(BAD, summarize(notice)),
        _ => summarize(notice),
    }
}

fn event_line(HostEvent { source, entry, .. }: &HostEvent) -> String {
    // A local event's kind is always safe to print, but a host may send any text.
    let mut event = entry.event.clone();
    event.kind = single_line(&event.kind);
    let note = if entry.truncated { " (its data is too large to send)" } else { "" };
    let origin = format!("{:<20}", format!("{} {}", source.host, source.run));
    format!("{}  {}{note}", paint(BOLD, origin), event::line(&event))
}

fn summarize(notice: &Notice) -> String {
    match notice {
        Notice::Event(it) => {
            let event = &it.entry.event;
            let node = wrap_if_some(" for ", event.node.as_ref().map(|node| node.primary()), "");
            format!("{}{node} on {}", single_line(&event.kind), it.source.host)
        }
        Notice::Gap { source, .. } => format!(
            "some events of {} on {} were trimmed, or too old, before they reached NATS",
            source.run, source.host
        ),
        Notice::Host(HostChange { host, state: HostState::Online, .. }) => {
            format!("{host} is online again")
        }
        Notice::Host(HostChange { host, last_report_at, .. }) => {
            let time =
                wrap_if_some("; its last report was at ", last_report_at.map(local_time), "");
            format!("{host} is unreachable{time}")
        }
    }
}

fn describe_rollout(rollout: &RolloutProgress) -> String {
    let RolloutProgress { kind, project, version, state, detail, .. } = rollout;
    let version = wrap_if_some(" ", version.as_ref(), "");
    single_line(&format!("{kind} of {project}{version}, {state}: {detail}"))
}

fn explain(end: &Return) -> String {
    match (end.condition, &end.alarm) {
        (_, Some(alarm)) => summarize(alarm),
        _ if !end.rollouts.is_empty() => list(end.rollouts.iter().map(describe_rollout)),
        (Ending::Settled, _) => "no rollout is active".into(),
        (Ending::NothingDriving, _) => "NATS is not answering, so events may be waiting".into(),
        _ => "the timeout has passed".into(),
    }
}
