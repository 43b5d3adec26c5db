//! Finding the program behind a shell, so that a signal reaches it.

use super::{Snapshot, descendants};
use crate::signal::Signal;
use crate::sys;

const SHELLS: [&str; 7] = ["sh", "ash", "bash", "dash", "ksh", "mksh", "zsh"];

/// What a process does with signals. Each is a mask in which bit 0 stands for signal 1.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Dispositions {
    pub blocked: u64,
    pub ignored: u64,
    pub caught: u64,
}

impl Snapshot {
    /// Who gets a signal that is meant for this process's program. Unless it is a shell, that is itself.
    ///
    /// For a shell it is the first of these that there is:
    /// 1. its foreground commands that handle the signal, which spares the `tee` of a pipeline;
    /// 2. itself, if it has a `trap` for the signal;
    /// 3. with nothing in the foreground, its background commands that handle the signal;
    /// 4. itself and its foreground commands, so that the script does not go on.
    pub fn recipients(&self, signal: Signal) -> Vec<Self> {
        if !self.is_shell() {
            return vec![self.clone()];
        }
        let tree = descendants(self.pid).into_iter().filter_map(Self::of);
        let children = tree.filter(|it| it.alive && it.parent == self.pid);
        let (background, foreground): (Vec<_>, Vec<_>) = children.partition(Self::is_background);
        let reach = |commands: &[Self]| {
            Vec::from_iter(commands.iter().flat_map(|it| it.recipients(signal)))
        };

        let mut handlers = reach(&foreground);
        let others = Vec::from_iter(handlers.extract_if(.., |it| !it.handles(signal)));
        if handlers.is_empty() && self.handles(signal) {
            handlers.push(self.clone());
        } else if foreground.is_empty() {
            handlers.extend(reach(&background).into_iter().filter(|it| it.handles(signal)));
        }
        // CONT has to reach all that STOP did.
        if handlers.is_empty() || signal == Signal::CONT {
            handlers.retain(|it| it.pid != self.pid);
            return [vec![self.clone()], others, handlers].concat();
        }
        handlers
    }

    /// A script that is run by its `#!` line has the script's name.
    fn is_shell(&self) -> bool {
        let is_shell_file =
            |(path, _): (std::path::PathBuf, _)| SHELLS.iter().any(|it| path.ends_with(it));
        SHELLS.contains(&self.name.as_str())
            || self.name.ends_with(".sh")
            || self.program().is_some_and(is_shell_file)
    }

    /// A shell makes a command with `&` ignore both INT and QUIT.
    fn is_background(&self) -> bool {
        let ignored = sys::dispositions(self.pid).ignored;
        has(ignored, Signal::INT) && has(ignored, Signal::QUIT)
    }

    /// Whether it has arranged for the signal not to have its default effect.
    fn handles(&self, signal: Signal) -> bool {
        let Dispositions { blocked, ignored, caught } = sys::dispositions(self.pid);
        match self.is_shell() {
            // Shells catch INT for their own use, and block all signals for a moment when they fork.
            true => signal != Signal::INT && has(caught, signal),
            false => has(blocked | ignored | caught, signal),
        }
    }
}

fn has(mask: u64, signal: Signal) -> bool {
    mask.checked_shr(signal.number().unsigned_abs() - 1).is_some_and(|bits| bits & 1 == 1)
}
