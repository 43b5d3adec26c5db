//! Permission checks, and letting root work in another user's folder with only that user's rights.

use std::io;
use std::path::Path;

use rustix::process::{Gid, Pid, getegid, geteuid, getgroups, test_kill_process};

use crate::account::Account;
use crate::errno::check;
use crate::sys::MAX_GROUPS;

/// Runs `work` with the rights of `account`, which affects every thread. Only root can switch to
/// another user.
pub fn act_as<T>(account: &Account, work: impl FnOnce() -> T) -> io::Result<T> {
    if geteuid().as_raw() == account.uid {
        return Ok(work());
    }
    // Before Linux 6.4, rustix reads the page size once from /proc/self/auxv, and panics if it
    // cannot. That file is unreadable after the switch.
    std::hint::black_box(rustix::param::page_size());
    let gid = getegid().as_raw();
    let groups: Vec<u32> = getgroups()?.into_iter().map(Gid::as_raw).collect();
    set_groups(account.gid, &account.groups)?;
    let outcome = set_user(account.uid).map(|()| work());
    set_user(0)?;
    set_groups(gid, &groups)?;
    outcome
}

/// Whether the process exists and this process may signal it.
pub fn may_signal(pid: u32) -> bool {
    let pid = i32::try_from(pid).ok().and_then(Pid::from_raw);
    pid.is_some_and(|pid| test_kill_process(pid).is_ok())
}

/// Whether `program` is a file that this process may execute.
pub fn may_execute(program: &Path) -> bool {
    program.is_file() && rustix::fs::access(program, rustix::fs::Access::EXEC_OK).is_ok()
}

fn set_groups(gid: u32, groups: &[u32]) -> io::Result<()> {
    let count = groups.len().min(MAX_GROUPS);
    // SAFETY: `groups` holds at least `count` ids.
    check(unsafe { libc::setgroups(count as _, groups.as_ptr()) })?;
    // SAFETY: it takes no pointer.
    check(unsafe { libc::setegid(gid) })?;
    Ok(())
}

/// Also changes the real uid where possible, because that decides who may be signalled.
fn set_user(uid: u32) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    // SAFETY: it takes no pointer.
    let result = unsafe { libc::setresuid(uid, uid, 0) };
    #[cfg(not(target_os = "linux"))]
    // SAFETY: it takes no pointer.
    let result = unsafe { libc::seteuid(uid) };
    Ok(check(result).map(drop)?)
}
