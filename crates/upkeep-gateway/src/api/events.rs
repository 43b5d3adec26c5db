//! A run's events, by the page or as they come.

use std::os::fd::AsFd;

use serde_json::json;
use upkeep_client::{Event, Events, Filter, Run, Since};
use upkeep_client_core::RunExt;
use upkeep_os::watch::Watcher;

use super::{Answer, Answered, Call, Fault, Sink, sse::require_kept};

const DEFAULT_LIMIT: usize = 1000;

/// A page ends with the event that takes it past this many bytes of the journal.
const PAGE_SIZE: u64 = 8 << 20;

pub fn read(call: &Call) -> Answered {
    let since = match call.cursor::<String>()?.as_deref() {
        None => Since::Start,
        Some("now") => Since::Now,
        Some(cursor) => Since::Cursor(cursor.parse().map_err(Fault::bad)?),
    };
    let (filter, all) = (call.optional::<Filter>("filter")?.unwrap_or_default(), call.flag("all")?);
    let shows = move |event: &Event| (all || event.is_own()) && filter.shows(event);
    let (run, limit) = (call.run()?, call.count("limit")?.unwrap_or(DEFAULT_LIMIT));
    let events = run.events_since(&since).map_err(Fault::of_reading)?;
    if call.wants_stream() {
        return Ok(Answer::Stream(Box::new(move |sink| follow(&run, events, shows, sink))));
    }
    page(events, shows, limit)
}

fn page(mut events: Events, shows: impl Fn(&Event) -> bool, limit: usize) -> Answered {
    let (mut page, mut size) = (Vec::new(), 0);
    while page.len() < limit && size < PAGE_SIZE {
        let from = events.cursor().byte();
        let Some(event) = events.next().transpose()? else { break };
        if shows(&event) {
            size += events.cursor().byte() - from;
            page.push(event);
        }
    }
    Answer::json(&json!({"events": page, "cursor": events.cursor()}))
}

fn follow(
    run: &Run,
    mut events: Events,
    shows: impl Fn(&Event) -> bool,
    sink: &Sink,
) -> Result<(), Fault> {
    let (mut watcher, mut told) = (Watcher::new(), events.cursor());
    watcher.add(&run.dir().journal())?;
    // A reader that began with `now` must not do so again when it reconnects.
    sink.cursor(&told)?;
    loop {
        require_kept(run)?;
        while let Some(event) = events.next().transpose()? {
            if shows(&event) {
                told = events.cursor();
                sink.message(&event, &told)?;
            }
        }
        // Otherwise the cursor of a narrow filter would be trimmed away in time.
        if told != events.cursor() {
            told = events.cursor();
            sink.cursor(&told)?;
        }
        if !watcher.wait(None, &[sink.as_fd()])?.ready.is_empty() {
            return Ok(());
        }
    }
}
