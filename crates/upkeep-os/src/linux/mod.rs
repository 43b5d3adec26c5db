//! Everything that is specific to Linux. The rest of the crate uses it as `sys`, and the
//! module of another Unix must provide the same names.

mod hidden;
mod net;
mod pidfd;
mod poll;
mod process_self;
mod procfs;
mod quota;

use rustix::process::Resource;

pub(crate) use self::net::*;
pub(crate) use self::pidfd::*;
pub(crate) use self::poll::*;
pub use self::process_self::*;
pub use self::procfs::*;
pub use self::quota::*;

/// Signals beyond those that every Unix has.
pub(crate) const SIGNALS: &[(&str, i32)] = crate::signal::by_name!(SIGPWR);

/// Resource limits beyond those that every Unix has.
pub(crate) const LIMITS: &[(&str, Resource)] = &[
    ("locks", Resource::Locks),
    ("msgqueue", Resource::Msgqueue),
    ("nice", Resource::Nice),
    ("rss", Resource::Rss),
    ("rtprio", Resource::Rtprio),
    ("rttime", Resource::Rttime),
    ("sigpending", Resource::Sigpending),
];

/// The highest descriptor limit worth asking for: the kernel's default ceiling.
pub(crate) const MAX_DESCRIPTORS: u64 = 1 << 20;

/// The most groups that `setgroups` takes.
pub(crate) const MAX_GROUPS: usize = 65_536;

pub(crate) fn first_realtime_signal() -> Option<i32> {
    Some(libc::SIGRTMIN())
}

pub(crate) fn last_signal() -> i32 {
    libc::SIGRTMAX()
}
