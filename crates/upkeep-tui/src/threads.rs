//! The threads that wait for keys, for signals and for news of the runs.

use std::{
    thread,
    time::{Duration, Instant},
};

use ratatui::crossterm::event;
use upkeep_client::{Client, RunId};
use upkeep_os::{
    interrupt::{Interrupt, InterruptError},
    poll::{self, Interest},
    signal::Signal,
};
use upkeep_view::{HomeView, usage::Sampler};

use crate::message::{Message, MessageSender};

const SAMPLE_INTERVAL: Duration = Duration::from_secs(1);

/// The least time between two updates of one thing.
const MIN_UPDATE_INTERVAL: Duration = Duration::from_millis(50);

/// How long to rest after work that began then, so that no storm of news takes more than a fifth
/// of a core.
pub fn throttle_delay(began: Instant) -> Duration {
    MIN_UPDATE_INTERVAL.max(began.elapsed() * 4)
}

pub fn spawn_signal_listener(outbox: &MessageSender) -> Result<(), InterruptError> {
    let interrupt = Interrupt::on([Signal::INT, Signal::TERM, Signal::HUP])?;
    let outbox = outbox.clone();
    thread::spawn(move || {
        let _ = poll::wait([((), Interest::read(&interrupt))], None);
        let _ = outbox.send(Message::Quit);
    });
    Ok(())
}

pub fn spawn_input_reader(outbox: &MessageSender) {
    let outbox = outbox.clone();
    let next = || event::read().map_or_else(|it| Message::Fatal(it.to_string()), Message::Input);
    thread::spawn(move || while outbox.send(next()).is_ok() {});
}

pub fn spawn_view_reader(client: &Client, only: Option<RunId>, outbox: &MessageSender) {
    let (client, outbox) = (client.clone(), outbox.clone());
    thread::spawn(move || {
        let (mut board, mut sampler) = (HomeView::open(&client), Sampler::default());
        let mut due = Instant::now();
        loop {
            let (began, mut view) = (Instant::now(), board.snapshot());
            if let Some(only) = &only {
                view.runs.retain(|run| run.status.run == *only);
                view.attention.retain(|item| item.run == *only);
            }
            let sample = (due <= began).then(|| {
                due = began + SAMPLE_INTERVAL;
                sampler.sample(view.runs.iter().map(|run| &run.status))
            });
            let rest = throttle_delay(began).min(SAMPLE_INTERVAL);
            if outbox.send(Message::Snapshot(view, sample)).is_err() {
                return;
            }
            thread::sleep(rest);
            if let Err(error) = board.wait(Some(due.saturating_duration_since(Instant::now())), &[])
            {
                return drop(outbox.send(Message::Fatal(error.to_string())));
            }
        }
    });
}
