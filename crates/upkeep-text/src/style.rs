//! upkeep's colours, named for what they mean.

use std::fmt::Display;

use anstyle::{AnsiColor, Style};
use upkeep_core::{Progress, State};

pub const GOOD: Style = AnsiColor::Green.on_default();
pub const WARN: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();
pub const HINT: Style = AnsiColor::Cyan.on_default();
pub const DIM: Style = Style::new().dimmed();
pub const BOLD: Style = Style::new().bold();

pub fn paint(style: Style, text: impl Display) -> String {
    format!("{style}{text}{style:#}")
}

pub fn of_state(state: State) -> Style {
    match state {
        State::Running | State::Done => GOOD,
        State::Waiting | State::Starting | State::Stopping | State::Exited => WARN,
        State::Silent | State::Crashed | State::Failed => BAD,
        _ => DIM,
    }
}

pub fn of_progress(progress: Progress) -> Style {
    match progress {
        Progress::Running | Progress::Done => GOOD,
        Progress::Failed => BAD,
        _ => DIM,
    }
}

/// Whether to write colours to a stream, for output that bypasses `anstream`.
pub fn has_colour(stream: &impl anstream::stream::RawStream) -> bool {
    anstream::AutoStream::choice(stream) != anstream::ColorChoice::Never
}
