//! Putting a run's gates and blocking surfaces to the person at the terminal, one at a time.

use std::io::{self, Write};

use console::{Term, truncate_str};
use serde_json::json;
use upkeep_client::{Decision, Run};
use upkeep_core::RunState;
use upkeep_text::{
    single_line,
    style::{BOLD, DIM, WARN, paint},
};

use crate::output;

/// The columns that a question leaves free for its hint and its answer.
const RESERVED_COLUMNS: usize = 16;

pub struct Prompter {
    has_terminal: bool,
    asked: Option<Decision>,
    /// Whether that is the terminal's last line.
    is_shown: bool,
    /// What was last answered here. The journal may not have been read that far yet.
    answered: Option<Decision>,
}

impl Prompter {
    pub fn new() -> Self {
        Self { has_terminal: output::can_prompt(), asked: None, is_shown: false, answered: None }
    }

    /// Asks the oldest question, unless one is open already. Says whether one is open now.
    pub fn ask(&mut self, run: &Run, state: &RunState, make_room: impl FnOnce()) -> bool {
        if !self.has_terminal {
            return false;
        }
        let open = state.inbox.decisions();
        if let Some(asked) = self.asked.take_if(|asked| !open.contains(asked)) {
            self.hide();
            output::note(paint(
                DIM,
                format!("({} in {} no longer needs an answer)", asked.node, run.id()),
            ));
        }
        if self.asked.is_none() {
            self.asked = open.into_iter().find(|it| Some(it) != self.answered.as_ref());
        }
        if let Some(asked) = self.asked.as_ref().filter(|_| !self.is_shown) {
            make_room();
            let hint = if asked.gate.is_some() { "[y/n]" } else { ">" };
            let (mark, node) = (paint(WARN, "?"), paint(BOLD, &asked.node));
            // One line can be taken back. The whole of it was printed when it was raised.
            let width = usize::from(Term::stderr().size().1)
                .saturating_sub(RESERVED_COLUMNS)
                .max(RESERVED_COLUMNS);
            let question = format!("{mark} {node}: {}", single_line(&asked.prompt));
            let _ = write!(anstream::stderr(), "{} {hint} ", truncate_str(&question, width, "…"));
            self.is_shown = true;
        }
        self.asked.is_some()
    }

    /// Clears the question's line for other output. The next [`Self::ask`] puts it below that.
    pub fn hide(&mut self) {
        if std::mem::take(&mut self.is_shown) {
            let _ = Term::stderr().clear_line();
        }
    }

    /// Reads the line that was typed, and acts on it. One that says neither yes nor no asks again.
    pub fn read_answer(&mut self, run: &Run, state: &RunState) {
        self.is_shown = false;
        let (Some(asked), mut line) = (self.asked.take(), String::new()) else { return };
        if !matches!(io::stdin().read_line(&mut line), Ok(1..)) {
            self.has_terminal = false;
            return output::note("");
        }
        let outcome = match (&asked.gate, asked.surface, line.trim().to_lowercase().as_str()) {
            (Some(gate), _, "y" | "yes") => run.attest(gate, None),
            // A gate behind a borrowed service is the standing run's, and others may wait at it.
            (Some(gate), _, "n" | "no") if state.task_instance(gate).is_none() => {
                run.cancel().map(drop)
            }
            (Some(gate), _, "n" | "no") => {
                run.edit(json!({"commands": [{"op": "cancel", "id": gate}]}).to_string()).map(drop)
            }
            (None, Some(surface), _) => run.reply(surface, line.trim_end_matches(['\r', '\n'])),
            _ => return,
        };
        match outcome {
            Ok(()) => self.answered = Some(asked),
            Err(error) => output::error(&error.to_string()),
        }
    }
}
