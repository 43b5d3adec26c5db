//! `upkeep top`.
//!
//! Whatever can block has a thread of its own, and sends a [`Message`]: the keyboard and the board
//! in `feeds`, the selected log in `tail`, and each command in `action`. The loop here folds those
//! into a `State`, and `draw` makes a picture of that. `state`, `keys` and `draw` do no I/O.

mod action;
mod draw;
mod feeds;
mod history;
mod keys;
mod layout;
mod log;
mod state;
mod tail;
mod terminal;
#[cfg(test)]
mod tests;
mod text;

use std::{
    io,
    sync::mpsc::{self, Receiver, SyncSender},
};

use ratatui::crossterm::event::Event;
use upkeep_client::{Client, RunId};
use upkeep_view::{View, usage::Sample};

use self::{
    action::Actions,
    keys::Effect,
    log::Batch,
    state::{Notice, State},
    tail::Tail,
    terminal::Screen,
};

/// How many messages may wait. A terminal that takes no output thus stops all reading and sampling.
const BACKLOG: usize = 16;

type Outbox = SyncSender<Message>;

enum Message {
    Input(Event),
    Board(View, Option<Sample>),
    Log(u64, Batch),
    Notice(Notice),
    Quit,
    Broken(String),
}

/// Shows every run, or `only` one, until the user quits.
pub fn run(client: &Client, only: Option<RunId>) -> io::Result<()> {
    let (outbox, inbox) = mpsc::sync_channel(BACKLOG);
    feeds::signals(&outbox).map_err(io::Error::other)?;
    feeds::board(client, only.clone(), &outbox);
    let actions = Actions::new(client, &outbox);
    let ended = Screen::enter().and_then(|screen| {
        feeds::keyboard(&outbox);
        show(screen, State::new(only.is_some()), inbox, Tail::start(client, &outbox)?, &actions)
    });
    actions.wait_until_sent();
    ended
}

fn show(
    mut screen: Screen,
    mut state: State,
    inbox: Receiver<Message>,
    mut tail: Tail,
    actions: &Actions,
) -> io::Result<()> {
    loop {
        state.area = screen.draw(&state)?;
        for message in inbox.recv().into_iter().chain(inbox.try_iter().take(BACKLOG)) {
            match message {
                Message::Input(event) => match keys::handle(&mut state, event) {
                    Some(Effect::Quit) => return Ok(()),
                    Some(Effect::Suspend) => screen.suspend()?,
                    Some(Effect::Redraw) => screen.clear()?,
                    Some(Effect::Act(action)) => actions.start(action),
                    None => {}
                },
                Message::Board(view, sample) => state.update(view, sample),
                Message::Log(visit, batch) => state.take_log(visit, batch),
                Message::Notice(notice) => state.notice = Some(notice),
                Message::Quit => return Ok(()),
                Message::Broken(cause) => return Err(io::Error::other(cause)),
            }
        }
        tail.follow(state.log_source());
    }
}
