//! Everything that is specific to macOS, under the same names as in the `linux` module.
//!
//! This module is type-checked, and has never been run. `docs/reference/platforms.md` lists what
//! differs.

mod decode;
mod kqueue;
mod net;
mod process_self;
mod quota;
mod select;
mod table;

use rustix::process::Resource;

pub(crate) use kqueue::{ChildEvents, ProcessHandle};
pub(crate) use net::{
    RECV_FLAGS, SEND_FLAGS, WILDCARD_SHARES_PORT, bind_notify, chown_notify, has_connections,
    listening_ports, notify_address, notify_address_of, peer_pid, peer_uid, receive_notify,
    stream_socket, tcp_listener, unbind_notify, with_short_path,
};
pub(crate) use process_self::{
    ADOPTS_ORPHANS, adopt_orphans, close_on_exec_from, close_range, die_with_parent,
    own_executable, path_of, resize_pipe, restore_default_action, set_name,
};
pub(crate) use quota::{
    descriptor_count, descriptor_limit, exhausted_pipe_quota, file_watching, fs_kind, process_count,
};
pub(crate) use select::poll_once;
pub(crate) use table::{
    can_list_children, children, dispositions, environment, host, program, proportional_bytes,
    resident_bytes, snapshot, snapshots, stdio_paths, thread_count, unshared_estimate, usages,
    zombie_status,
};

/// Signals beyond those that every Unix has.
pub(crate) const SIGNALS: &[(&str, i32)] = &[("EMT", libc::SIGEMT), ("INFO", libc::SIGINFO)];

/// Resource limits beyond those that every Unix has.
pub(crate) const LIMITS: &[(&str, Resource)] = &[];

/// The highest descriptor limit worth asking for: `OPEN_MAX`, which no release refuses.
pub(crate) const MAX_DESCRIPTORS: u64 = 10_240;

/// The most groups that `setgroups` takes.
pub(crate) const MAX_GROUPS: usize = 16;

pub(crate) fn first_realtime_signal() -> Option<i32> {
    None
}

pub(crate) fn last_signal() -> i32 {
    libc::SIGUSR2
}
