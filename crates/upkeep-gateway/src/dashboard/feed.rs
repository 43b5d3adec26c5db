//! All that the page shows but logs, as one stream, since a browser has few connections to spare.
//!
//! | Message | Holds | Comes |
//! |---|---|---|
//! | `board` | The daemon, the runs, and what needs a person | When that changes |
//! | `run` | The status and needs of the run that is looked at, or `null` | Likewise |
//! | `history`, `events` | Its latest events, and then each new one | Once, and as they are written |
//! | `usage` | The time, and its nodes' CPU and memory | About every second |

use std::{
    collections::VecDeque,
    os::fd::AsFd,
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use upkeep_client::{Client, Event, Events, RunId};
use upkeep_client_core::standing_run;
use upkeep_view::{Board, RunView, View, usage::Sampler};

use crate::{
    api::{Answer, Answered, Call, Fault, Route, Sink},
    client,
};

/// The route.
pub static FEED: Route = Route::get("/dashboard/feed", &["run"], open);

/// The time between samples, at least and at most. In between, they take a tenth of the time.
const SAMPLE_EVERY: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(5));

/// The least time between two looks at the board.
const MIN_REFRESH: Duration = Duration::from_millis(100);

const MAX_EVENTS: usize = 5000;
const MAX_ATTENTION: usize = 100;

/// How the kinds of event begin that the page has a use for, apart from alarms.
const SHOWN_KINDS: [&str; 15] = [
    "decision-",
    "driver-adopted",
    "home-copied",
    "machine-restarted",
    "node-adopted",
    "node-retrying",
    "node-settled",
    "node-started",
    "node-stopping",
    "run-finished",
    "run-stopped",
    "service-",
    "surface-queued",
    "upgrade-requested",
    "upgrade-succeeded",
];

struct Feed<'a> {
    client: Client,
    sink: &'a Sink,
    run: Option<RunId>,
    /// The `board` and the `run` that were last sent.
    sent: [Option<Value>; 2],
    events: Option<Events>,
    sampler: Sampler,
    next_sample: Instant,
}

fn open(call: &Call) -> Answered {
    let (client, run) = (call.client.clone(), call.optional("run")?);
    Ok(Answer::Stream(Box::new(move |sink| {
        let (sent, events, sampler) = Default::default();
        Feed { client, sink, run, sent, events, sampler, next_sample: Instant::now() }.follow()
    })))
}

impl Feed<'_> {
    fn follow(mut self) -> Result<(), Fault> {
        let mut board = Board::open(&self.client);
        loop {
            let (began, mut view) = (Instant::now(), board.view());
            // The page works these out, so an unchanged run is not sent again.
            for node in view.runs.iter_mut().flat_map(|it| &mut it.status.nodes) {
                node.uptime_seconds = None;
            }
            let run = view.runs.iter().find(|it| Some(&it.status.run) == self.run.as_ref());
            self.send_changes(&view, run)?;
            self.send_events(run)?;
            if self.next_sample <= Instant::now() {
                self.send_usage(&view, run)?;
            }
            self.sink.rest(began.elapsed().clamp(MIN_REFRESH, SAMPLE_EVERY.0))?;
            let left = self.next_sample.saturating_duration_since(Instant::now());
            if !board.wait(Some(left), &[self.sink.as_fd()])?.ready.is_empty() {
                return Ok(());
            }
        }
    }

    fn send_changes(&mut self, view: &View, run: Option<&RunView>) -> Result<(), Fault> {
        let gateway = standing_run(&self.client, client::PROJECT).ok().flatten();
        let is_gateway =
            |run: &RunView| gateway.as_ref().is_some_and(|it| *it.id() == run.status.run);
        let run = run.map(|it| {
            json!({
                "status": it.status,
                "needs": it.needs,
                "standing": it.standing,
                "project": it.project,
                "is_gateway": is_gateway(it),
            })
        });
        let messages = [("board", board(view, is_gateway)), ("run", run.into())];
        for (sent, (name, message)) in self.sent.iter_mut().zip(messages) {
            if sent.as_ref() != Some(&message) {
                self.sink.named(name, sent.insert(message))?;
            }
        }
        Ok(())
    }

    fn send_events(&mut self, run: Option<&RunView>) -> Result<(), Fault> {
        let Some(RunView { status, .. }) = run else {
            self.events = None;
            return Ok(());
        };
        // A journal that has got shorter is that of another run, with the name of a pruned one.
        let read = self.events.as_mut().filter(|it| it.cursor().byte() <= status.cursor.byte());
        match read.map(|events| read_shown_events(events, status.cursor.byte())) {
            Some(Ok(events)) if events.is_empty() => Ok(()),
            Some(Ok(events)) => self.sink.named("events", &events),
            None | Some(Err(_)) => {
                let events = self.events.insert(self.client.run(&status.run)?.events(None)?);
                self.sink.named("history", &read_shown_events(events, status.cursor.byte())?)
            }
        }
    }

    fn send_usage(&mut self, view: &View, run: Option<&RunView>) -> Result<(), Fault> {
        let began = Instant::now();
        let nodes = run.and_then(|it| self.sampler.sample([&it.status]).remove(&it.status.run));
        self.next_sample = began + (began.elapsed() * 10).clamp(SAMPLE_EVERY.0, SAMPLE_EVERY.1);
        self.sink.named("usage", &json!({"at": view.at, "nodes": nodes.unwrap_or_default()}))
    }
}

/// The gateway's own run comes last.
fn board(view: &View, is_gateway: impl Fn(&RunView) -> bool) -> Value {
    let mut runs: Vec<&RunView> = view.runs.iter().collect();
    runs.sort_by_key(|it| is_gateway(it));
    let entry = |it: &RunView| {
        json!({
            "run": it.status.run,
            "progress": it.status.progress,
            "is_up": it.status.nodes.iter().any(|node| node.wanted),
            "is_gateway": is_gateway(it),
        })
    };
    let (attention, unlisted) = view.attention.split_at(view.attention.len().min(MAX_ATTENTION));
    json!({
        "driver": view.driver,
        "warning": view.warning(),
        "unreadable": view.unreadable,
        "attention": attention,
        "unlisted": unlisted.len(),
        "runs": runs.into_iter().map(entry).collect::<Vec<_>>(),
    })
}

/// Reads up to the byte `end`, and keeps the last of those events that are shown.
fn read_shown_events(events: &mut Events, end: u64) -> Result<VecDeque<Event>, Fault> {
    let mut kept = VecDeque::new();
    while events.cursor().byte() < end
        && let Some(event) = events.next().transpose()?
    {
        if event.is_own()
            && (event.alarm || SHOWN_KINDS.iter().any(|it| event.kind.starts_with(it)))
        {
            kept.push_back(event);
            kept.drain(..kept.len().saturating_sub(MAX_EVENTS));
        }
    }
    Ok(kept)
}
