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
use upkeep_view::{Board, usage::Sampler};

use super::{Message, Outbox};

const SAMPLE_EVERY: Duration = Duration::from_secs(1);

/// The least time between two updates of one thing.
const FRAME: Duration = Duration::from_millis(50);

/// How long to rest after work that began then, so that no storm of news takes more than a fifth
/// of a core.
pub fn rest_after(began: Instant) -> Duration {
    FRAME.max(began.elapsed() * 4)
}

pub fn signals(outbox: &Outbox) -> Result<(), InterruptError> {
    let interrupt = Interrupt::on([Signal::INT, Signal::TERM, Signal::HUP])?;
    let outbox = outbox.clone();
    thread::spawn(move || {
        let _ = poll::wait([((), Interest::read(&interrupt))], None);
        let _ = outbox.send(Message::Quit);
    });
    Ok(())
}

pub fn keyboard(outbox: &Outbox) {
    let outbox = outbox.clone();
    let next = || event::read().map_or_else(|it| Message::Broken(it.to_string()), Message::Input);
    thread::spawn(move || while outbox.send(next()).is_ok() {});
}

pub fn board(client: &Client, only: Option<RunId>, outbox: &Outbox) {
    let (client, outbox) = (client.clone(), outbox.clone());
    thread::spawn(move || {
        let (mut board, mut sampler) = (Board::open(&client), Sampler::default());
        let mut due = Instant::now();
        loop {
            let (began, mut view) = (Instant::now(), board.view());
            if let Some(only) = &only {
                view.runs.retain(|run| run.status.run == *only);
                view.attention.retain(|item| item.run == *only);
            }
            let sample = (due <= began).then(|| {
                due = began + SAMPLE_EVERY;
                sampler.sample(view.runs.iter().map(|run| &run.status))
            });
            let rest = rest_after(began).min(SAMPLE_EVERY);
            if outbox.send(Message::Board(view, sample)).is_err() {
                return;
            }
            thread::sleep(rest);
            if let Err(error) = board.wait(Some(due.saturating_duration_since(Instant::now())), &[])
            {
                return drop(outbox.send(Message::Broken(error.to_string())));
            }
        }
    });
}
