//! The umask and resource limits that a process passes on to its children.

use std::collections::BTreeMap;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::fs::Mode;
use rustix::process::{Rlimit, getrlimit, setrlimit, umask};
use serde::{Deserialize, Serialize};

use super::limits::{Limit, limit_names, resource};

/// One process's umask and limits, to be given to another that does not descend from it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct InheritedLimits {
    umask: u32,
    limits: BTreeMap<String, Limit>,
}

impl InheritedLimits {
    /// Those of this process. Call it before starting threads: the umask is read by changing it.
    pub fn current() -> Self {
        let mask = umask(Mode::RWXG | Mode::RWXO);
        umask(mask);
        let read = |name: &str| {
            let Rlimit { current, maximum } = getrlimit(resource(name)?);
            let [soft, hard] = [current, maximum].map(|it| it.unwrap_or(Limit::UNLIMITED));
            Some((name.to_owned(), Limit { soft, hard: Some(hard) }))
        };
        Self { umask: mask.bits() as _, limits: limit_names().filter_map(read).collect() }
    }

    /// Makes `command` start with them. A hard limit that we may not raise caps the value.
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
