//! `upkeep top`.
//!
//! Whatever can block has a thread of its own, and sends a [`Message`]: the keyboard and the board
//! in `feeds`, the selected log in `tail`, and each command in `action`. The loop here folds those
//! into a `State`, and `draw` makes a picture of that. `state`, `keys` and `draw` do no I/O.

mod action;
mod draw;
mod history;
mod keys;
mod layout;
mod log;
mod message;
mod notice;
mod state;
mod tail;
mod terminal;
#[cfg(test)]
mod tests;
mod text;
mod threads;

use std::{
    io,
    sync::mpsc::{self, Receiver},
};

use upkeep_client::{Client, RunId};

use self::{
    action::ActionRunner,
    keys::Effect,
    message::{Message, QUEUE_CAPACITY},
    state::App,
    tail::LogFollower,
    terminal::Screen,
};

/// Shows every run, or `only` one, until the user quits.
pub fn run(client: &Client, only: Option<RunId>) -> io::Result<()> {
    let (outbox, inbox) = mpsc::sync_channel(QUEUE_CAPACITY);
    threads::spawn_signal_listener(&outbox).map_err(io::Error::other)?;
    threads::spawn_view_reader(client, only.clone(), &outbox);
    let actions = ActionRunner::new(client, &outbox);
    let ended = Screen::enter().and_then(|screen| {
        threads::spawn_input_reader(&outbox);
        event_loop(
            screen,
            App::new(only.is_some()),
            inbox,
            LogFollower::start(client, &outbox)?,
            &actions,
        )
    });
    actions.wait_until_sent();
    ended
}

fn event_loop(
    mut screen: Screen,
    mut state: App,
    inbox: Receiver<Message>,
    mut tail: LogFollower,
    actions: &ActionRunner,
) -> io::Result<()> {
    loop {
        state.area = screen.draw(&state)?;
        for message in inbox.recv().into_iter().chain(inbox.try_iter().take(QUEUE_CAPACITY)) {
            match message {
                Message::Input(event) => match keys::handle(&mut state, event) {
                    Some(Effect::Quit) => return Ok(()),
                    Some(Effect::Suspend) => screen.suspend()?,
                    Some(Effect::Redraw) => screen.clear()?,
                    Some(Effect::Act(action)) => actions.start(action),
                    None => {}
                },
                Message::Snapshot(view, sample) => state.update(view, sample),
                Message::Log(visit, batch) => state.update_log(visit, batch),
                Message::Notice(notice) => state.notice = Some(notice),
                Message::Quit => return Ok(()),
                Message::Fatal(cause) => return Err(io::Error::other(cause)),
            }
        }
        tail.follow(state.log_source());
    }
}
