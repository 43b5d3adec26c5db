//! The end of a child, as its clients are told of it.

use crate::protocol::{Id, Message, spec::code};

/// The most bytes of each line of an error. Every open call gets a copy, and a model may read it.
const MAX_LINE: usize = 1000;

/// Why a child is of no more use.
#[derive(Debug, Clone, Default)]
pub struct ChildExit {
    /// A clause, such as "it was ended by signal 9".
    pub reason: String,
    /// Whether someone meant it to end.
    pub was_requested: bool,
    /// The last lines of its stderr.
    pub stderr: Vec<String>,
}

impl ChildExit {
    /// One that nobody asked for.
    pub fn new(why: impl ToString) -> Self {
        Self { reason: why.to_string(), ..Self::default() }
    }

    pub(super) fn to_error(&self, name: &str, id: &Id) -> Message {
        let quoted: String = self.stderr.iter().map(|line| format!("\n  │ {line}")).collect();
        let message = format!("{name} did not answer: {}{quoted}", self.reason);
        let lines: Vec<String> = message.lines().map(shortened).collect();
        Message::error(Some(id), code::INTERNAL, lines.join("\n"))
    }
}

fn shortened(line: &str) -> String {
    let (kept, rest) = line.split_at(line.floor_char_boundary(MAX_LINE));
    format!("{kept}{}", if rest.is_empty() { "" } else { "…" })
}
