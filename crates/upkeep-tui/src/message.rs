//! The messages that background threads send to the event loop.

use std::sync::mpsc::SyncSender;

use ratatui::crossterm::event::Event;
use upkeep_view::{HomeSnapshot, usage::Sample};

use crate::{log::LogUpdate, notice::Notice};

/// How many messages may wait. A terminal that takes no output thus stops all reading and sampling.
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
