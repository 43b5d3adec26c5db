//! The messages that background threads send to the event loop.

use std::sync::mpsc::SyncSender;

use ratatui::crossterm::event::Event;
use upkeep_view::HomeSnapshot;
use upkeep_view::usage::Sample;

use crate::log::LogUpdate;
use crate::notice::Notice;

/// The queue is bounded, so that a blocked terminal also pauses reading and sampling.
pub const QUEUE_CAPACITY: usize = 16;

pub type MessageSender = SyncSender<Message>;

pub enum Message {
    Input(Event),
    Snapshot(HomeSnapshot, Option<Sample>),
    Log(u64, LogUpdate),
    Notice(Notice),
    Quit,
    Fatal(String),
}
