//! Resource limits (rlimits), by the names that the config uses.

use rustix::process::{Resource, Rlimit, getrlimit};
use serde::{Deserialize, Serialize};

use crate::sys;

const PORTABLE: &[(&str, Resource)] = &[
    ("as", Resource::As),
    ("core", Resource::Core),
    ("cpu", Resource::Cpu),
    ("data", Resource::Data),
    ("fsize", Resource::Fsize),
    ("memlock", Resource::Memlock),
    ("nofile", Resource::Nofile),
    ("nproc", Resource::Nproc),
    ("stack", Resource::Stack),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limit {
    pub soft: u64,
    /// `None` keeps this process's hard limit, raised to `soft` if that is higher.
    pub hard: Option<u64>,
}

impl Limit {
    pub const UNLIMITED: u64 = u64::MAX;

    pub(super) fn resolve(self, resource: Resource) -> Rlimit {
        let inherited = || getrlimit(resource).maximum.unwrap_or(Self::UNLIMITED);
        let hard = self.hard.unwrap_or_else(|| inherited().max(self.soft));
        let finite = |value| (value != Self::UNLIMITED).then_some(value);
        Rlimit { current: finite(self.soft), maximum: finite(hard) }
    }
}

/// The names of the limits that this system has.
pub fn limit_names() -> impl Iterator<Item = &'static str> {
    PORTABLE.iter().chain(sys::LIMITS).map(|(name, _)| *name)
}

pub(super) fn resource(name: &str) -> Option<Resource> {
    PORTABLE.iter().chain(sys::LIMITS).find(|(known, _)| *known == name).map(|(_, found)| *found)
}
