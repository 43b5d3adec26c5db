//! Finding the program behind a wrapper, such as a shell or `npm start`, so that a signal reaches it.

use std::path::{Path, PathBuf};

use super::{Snapshot, descendants};
use crate::signal::Signal;
use crate::sys;

const SHELLS: [&str; 7] = ["sh", "ash", "bash", "dash", "ksh", "mksh", "zsh"];

/// These run a script with a shell, and pass signals on to that shell at best.
const SCRIPT_RUNNERS: [&str; 4] = ["npm", "npx", "pnpm", "yarn"];

const STDIN: usize = 0;
const STDOUT: usize = 1;

/// What a process does with signals. Each is a mask in which bit 0 stands for signal 1.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Dispositions {
    pub blocked: u64,
    pub ignored: u64,
    pub caught: u64,
}

/// A program, and the processes around it that must outlive it when it is asked to end.
#[derive(Debug)]
pub struct WrappedProgram {
    /// What the wrappers wait for.
    pub program: Snapshot,
    /// The wrappers, outermost first. The end of the first would hang up the program's terminal.
    pub wrappers: Vec<Snapshot>,
    /// The other stages of its pipeline that the signal would just kill, such as a `tee`, with their
    /// descendants.
    pub stages: Vec<Snapshot>,
}

impl Snapshot {
    /// The program that this process waits for, if it is a wrapper with no `trap` for the signal.
    pub fn wrapped(&self, signal: Signal) -> Option<WrappedProgram> {
        let (mut program, mut wrappers, mut stages) = (self.clone(), Vec::new(), Vec::new());
        while program.is_wrapper() && !program.handles(signal) {
            let foreground = program.children().filter(|it| !it.is_background_of(&program));
            let (reacting, mut others): (Vec<_>, Vec<_>) =
                foreground.partition(|it| it.reacts_to(signal));
            let first_stage = || others.iter().find(|it| !it.has_own_pipe(STDIN, &program));
            let Some(next) = reacting.first().or_else(first_stage).cloned() else { break };
            others.retain(|it| it.pid != next.pid);
            for stage in others {
                stages
                    .extend(descendants(stage.pid).into_iter().filter_map(Self::of).chain([stage]));
            }
            wrappers.push(std::mem::replace(&mut program, next));
        }
        (!wrappers.is_empty()).then_some(WrappedProgram { program, wrappers, stages })
    }

    /// Who gets a signal that is meant for this process's program. Unless it is a wrapper, that is itself.
    ///
    /// For a wrapper it is the first of these that there is:
    /// 1. its foreground commands that handle the signal, which spares the `tee` of a pipeline;
    /// 2. itself, if it has a `trap` for the signal;
    /// 3. with nothing in the foreground, its background commands that handle the signal;
    /// 4. itself and its foreground commands, so that the script does not go on.
    pub fn signal_targets(&self, signal: Signal) -> Vec<Self> {
        if !self.is_wrapper() {
            return vec![self.clone()];
        }
        let (background, foreground): (Vec<_>, Vec<_>) =
            self.children().partition(|it| it.is_background_of(self));
        let reach = |commands: &[Self]| {
            Vec::from_iter(commands.iter().flat_map(|it| it.signal_targets(signal)))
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

    fn children(&self) -> impl Iterator<Item = Self> {
        let tree = descendants(self.pid).into_iter().filter_map(Self::of);
        tree.filter(|it| it.alive && it.parent == self.pid)
    }

    fn is_wrapper(&self) -> bool {
        self.is_script_runner() || self.is_shell()
    }

    /// npm names itself after its command line, as in `npm run dev`.
    fn is_script_runner(&self) -> bool {
        self.name.split(' ').next().is_some_and(|name| SCRIPT_RUNNERS.contains(&name))
    }

    /// A script that is run by its `#!` line has the script's name.
    fn is_shell(&self) -> bool {
        let is_shell_file = |(path, _): (PathBuf, _)| SHELLS.iter().any(|it| path.ends_with(it));
        SHELLS.contains(&self.name.as_str())
            || self.name.ends_with(".sh")
            || self.program().is_some_and(is_shell_file)
    }

    /// A shell gives a command with `&` no input, and makes it ignore QUIT. A program may undo either.
    fn is_background_of(&self, wrapper: &Self) -> bool {
        let has_no_input = |it: &Self| it.stdio(STDIN).as_deref() == Some(Path::new("/dev/null"));
        // One that has only just been forked shows neither sign yet, and is left alone.
        let is_too_new = !self.has_execed && self.is_busy;
        is_too_new
            || has_no_input(self) && !has_no_input(wrapper) && !self.has_own_pipe(STDOUT, wrapper)
            || mask_contains(sys::dispositions(self.pid).ignored, Signal::QUIT)
    }

    /// Whether this descriptor is a pipe that it did not inherit from the wrapper.
    fn has_own_pipe(&self, descriptor: usize, wrapper: &Self) -> bool {
        let own = self.stdio(descriptor);
        own.as_ref().is_some_and(|it| it.to_string_lossy().starts_with("pipe:"))
            && own != wrapper.stdio(descriptor)
    }

    fn stdio(&self, descriptor: usize) -> Option<PathBuf> {
        self.stdio_paths().into_iter().nth(descriptor)
    }

    /// Whether its program runs code of its own for the signal.
    fn reacts_to(&self, signal: Signal) -> bool {
        let is_ignored = |it: &Self| mask_contains(sys::dispositions(it.pid).ignored, signal);
        self.signal_targets(signal).iter().any(|it| it.handles(signal) && !is_ignored(it))
    }

    /// Whether it has arranged for the signal not to have its default effect.
    fn handles(&self, signal: Signal) -> bool {
        let Dispositions { blocked, ignored, caught } = sys::dispositions(self.pid);
        if self.is_shell() {
            // Shells catch INT for their own use, and block all signals for a moment when they fork.
            return signal != Signal::INT && mask_contains(caught, signal);
        }
        !self.is_script_runner() && mask_contains(blocked | ignored | caught, signal)
    }
}

fn mask_contains(mask: u64, signal: Signal) -> bool {
    mask.checked_shr(signal.number().unsigned_abs() - 1).is_some_and(|bits| bits & 1 == 1)
}
