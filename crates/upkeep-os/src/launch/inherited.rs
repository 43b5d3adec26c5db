//! The umask and resource limits that a process passes on to its children.

use std::collections::BTreeMap;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::fs::Mode;
use rustix::process::{Rlimit, getrlimit, setrlimit, umask};
use serde::{Deserialize, Serialize};

use super::limits::{Limit, limit_names, resource};

/// A process's umask and limits, saved so that an unrelated process can be started with them.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct InheritedLimits {
    umask: u32,
    limits: BTreeMap<String, Limit>,
}

impl InheritedLimits {
    /// Reads those of this process. Call it before starting threads, because the umask can be read
    /// only by changing it.
    pub fn current() -> Self {
        let mask = umask(Mode::RWXG | Mode::RWXO);
        umask(mask);
        let read = |name: &str| {
            let Rlimit { current, maximum } = getrlimit(resource(name)?);
            let [soft, hard] = [current, maximum].map(|value| value.unwrap_or(Limit::UNLIMITED));
            Some((name.to_owned(), Limit { soft, hard: Some(hard) }))
        };
        Self { umask: mask.bits() as _, limits: limit_names().filter_map(read).collect() }
    }

    /// Makes `command` start with these limits. A hard limit that cannot be raised caps the value.
    pub fn apply<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        let mask = Mode::from_bits_truncate(self.umask as _);
        let known = self.limits.iter().filter_map(|(name, limit)| Some((resource(name)?, limit)));
        let limits: Vec<_> = known.map(|(which, limit)| (which, limit.resolve(which))).collect();
        let prepare = move || {
            umask(mask);
            for &(which, limit) in &limits {
                if setrlimit(which, limit).is_err() {
                    let maximum = getrlimit(which).maximum;
                    let current = limit.current.into_iter().chain(maximum).min();
                    let _ = setrlimit(which, Rlimit { current, maximum });
                }
            }
            Ok(())
        };
        // SAFETY: the closure only makes system calls.
        unsafe { command.pre_exec(prepare) }
    }
}
