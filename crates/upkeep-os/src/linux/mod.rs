//! Everything that is specific to Linux. The rest of the crate uses it as `sys`, and the module of
//! another Unix must provide exactly the names below.

mod hidden;
mod net;
mod pidfd;
mod poll;
mod process_self;
mod procfs;
mod quota;

use rustix::process::Resource;

pub(crate) use net::{
    RECV_FLAGS, SEND_FLAGS, WILDCARD_SHARES_PORT, bind_notify, chown_notify, has_connections,
    listening_ports, notify_address, notify_address_of, peer_pid, peer_uid, receive_notify,
    stream_socket, tcp_listener, unbind_notify, with_short_path,
};
pub(crate) use pidfd::ProcessHandle;
pub(crate) use poll::poll_once;
pub(crate) use process_self::{
    ADOPTS_ORPHANS, ChildEvents, adopt_orphans, close_on_exec_from, close_range, die_with_parent,
    own_executable, path_of, resize_pipe, restore_default_action, set_name,
};
pub(crate) use procfs::{
    can_list_children, children, dispositions, environment, host, program, proportional_bytes,
    resident_bytes, snapshot, snapshots, stdio_paths, thread_count, unshared_estimate, usages,
    zombie_status,
};
pub(crate) use quota::{
    descriptor_count, descriptor_limit, exhausted_pipe_quota, file_watching, fs_kind, process_count,
};

/// Signals beyond those that every Unix has.
pub(crate) const SIGNALS: &[(&str, i32)] = &[("PWR", libc::SIGPWR)];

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
