//! Operations on the calling process on macOS: its executable, signals and file descriptors.

use std::ffi::{CStr, c_int};
use std::io;
use std::ops::RangeInclusive;
use std::os::fd::{BorrowedFd, RawFd};
use std::path::PathBuf;
use std::sync::OnceLock;

use super::table::NO_DESCRIPTOR;

/// The most file descriptors that are listed at once. The list is on the stack, so that it is safe
/// after `fork`.
const MAX_LISTED: usize = 1024;

/// Every orphan goes to launchd.
pub(crate) const ADOPTS_ORPHANS: bool = false;

/// macOS has no path to the running image, so this is whichever file is now at the program's path.
pub fn own_executable() -> PathBuf {
    static PATH: OnceLock<PathBuf> = OnceLock::new();
    // The path may be relative, so resolve it before the working folder can change.
    let find = || std::env::current_exe().and_then(std::path::absolute);
    PATH.get_or_init(|| find().unwrap_or_else(|_| "upkeep".into())).clone()
}

/// A process is named after its program, and only `exec` changes that.
pub fn set_name(_: &CStr) {}

pub(crate) fn adopt_orphans() -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

/// macOS cannot signal a process when its parent dies.
pub(crate) fn die_with_parent() {}

/// macOS does not let a process resize a pipe.
pub(crate) fn resize_pipe(_: BorrowedFd<'_>, _: usize) {}

pub(crate) fn restore_default_action(signal: i32) {
    // SAFETY: no handler is installed.
    unsafe { libc::signal(signal, libc::SIG_DFL) };
}

/// Returns false if the open descriptors could not all be listed.
///
/// # Safety
///
/// No owner of a closed descriptor may use or drop it afterwards.
pub(crate) unsafe fn close_range(range: &RangeInclusive<RawFd>) -> bool {
    // SAFETY: promised by the caller.
    for_each_open(range, |descriptor| unsafe { libc::close(descriptor) })
}

/// Returns false if the open descriptors could not all be listed.
pub(crate) fn close_on_exec_from(first: RawFd) -> bool {
    // SAFETY: setting a flag harms no owner.
    let mark = |descriptor| unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
    for_each_open(&(first..=RawFd::MAX), mark)
}

fn for_each_open(range: &RangeInclusive<RawFd>, act: impl Fn(RawFd) -> c_int) -> bool {
    let mut open = [NO_DESCRIPTOR; MAX_LISTED];
    let (pid, size) = (std::process::id().cast_signed(), size_of_val(&open) as c_int);
    // SAFETY: the buffer has room for `size` bytes. This is a bare system call.
    let written = unsafe {
        libc::proc_pidinfo(pid, libc::PROC_PIDLISTFDS, 0, open.as_mut_ptr().cast(), size)
    };
    let count = usize::try_from(written).unwrap_or(0) / size_of::<libc::proc_fdinfo>();
    for open in open.iter().take(count).filter(|open| range.contains(&open.proc_fd)) {
        act(open.proc_fd);
    }
    (1..MAX_LISTED).contains(&count)
}

/// The last known path of an open file, which may have been deleted since.
pub(crate) fn path_of(file: BorrowedFd<'_>) -> Option<PathBuf> {
    Some(crate::os_str::from_bytes(rustix::fs::getpath(file).ok()?.as_bytes()).into())
}
