//! `doctor`'s checks of the home (upkeep's state folder), its disk, and the OS's resource limits.

use std::ffi::OsString;
use std::io;
use std::path::Path;

use bytesize::ByteSize;
use upkeep_client_core::ClientExt;
use upkeep_core::data_folder::{LASTING_ROOT, SCRATCH_ROOT};
use upkeep_os::disk::{self, FsKind};
use upkeep_os::fs::MetadataExt;
use upkeep_os::quota::{self, QuotaUsage};
use upkeep_store::home::HomeError;
use upkeep_store::{discard, journal};

use super::context::CheckContext;
use super::finding::{Finding, summarize};
use super::repair::Repair;

/// Below this, a journal may be unable to reserve its disk space, and then starts are refused.
const MIN_FREE_BYTES: u64 = 2 * journal::RESERVE;
/// The size of two nodes' logs at their default limit.
const LOW_FREE_BYTES: u64 = 100 << 20;

/// The daemon's own file descriptors. Each supervised process adds a connection to its keeper (its
/// parent process), and three backups of that keeper's descriptors.
const BASE_DESCRIPTORS: u64 = 24;
const DESCRIPTORS_PER_INSTANCE: u64 = 4;

const WARNING_PERCENT: u64 = 80;

const MOVE_HOME_HELP: &str = "stop your projects, and set UPKEEP_HOME to a folder on a local disk";

pub(super) fn home(context: &CheckContext<'_>) -> Vec<Finding> {
    let path = context.client.home_dir().path();
    let unusable =
        |message| vec![Finding::problem(message, "set UPKEEP_HOME to a folder of your own")];
    let metadata = match path.metadata() {
        Ok(metadata) if metadata.is_dir() => metadata,
        Ok(_) => return unusable(format!("{} is not a folder", path.display())),
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            return vec![Finding::ok("the home does not exist yet; the first start creates it")];
        }
        Err(error) => return unusable(format!("cannot inspect {}: {error}", path.display())),
    };
    if let Some(owner) = metadata.other_owner() {
        return unusable(HomeError::NotOurs { path: path.into(), owner }.to_string());
    }
    let mode = metadata.access();
    let wrong_mode = (!mode.is_listable_by_owner_only()).then(|| {
        let (message, help) =
            (format!("the home's mode is {mode}, not 0700"), "run `chmod 700` on the home");
        // Anyone who can write to the home can replace the daemon's socket.
        let finding =
            if mode.is_writable_by_owner_only() { Finding::warning } else { Finding::problem };
        finding(message, help).with_repair(Repair::RestrictHome)
    });
    wrong_mode.into_iter().chain(files_of_other_users(path)).collect()
}

/// `sudo upkeep` can leave such files. Named pipes and the nodes' data folders are skipped: they
/// belong to the service's user.
fn files_of_other_users(home: &Path) -> Option<Finding> {
    let mut foreign = Vec::new();
    let entries = std::fs::read_dir(home).into_iter().flatten().flatten();
    let holds_node_data = |name: OsString| name == LASTING_ROOT || name == SCRATCH_ROOT;
    for entry in entries.filter(|entry| !holds_node_data(entry.file_name())) {
        // `walk` deletes nothing and follows no symlink.
        discard::walk(&entry.path(), |path, metadata| {
            if metadata.other_owner().is_some() && !metadata.is_named_pipe() {
                foreign.push(path.strip_prefix(home).unwrap_or(path).display().to_string());
            }
        });
    }
    let message = format!("another user owns {}", summarize(&foreign));
    (!foreign.is_empty()).then(|| Finding::problem(message, "take them back with `sudo chown -R`"))
}

fn nearest_folder<'a>(context: &CheckContext<'a>) -> &'a Path {
    let home = context.client.home_dir().path();
    home.ancestors().find(|folder| folder.exists()).unwrap_or(home)
}

pub(super) fn filesystem(context: &CheckContext<'_>) -> Vec<Finding> {
    let warn = |message: &str| vec![Finding::warning(message, MOVE_HOME_HELP)];
    match disk::fs_kind(nearest_folder(context)) {
        Ok(FsKind::Local) => Vec::new(),
        Ok(FsKind::Memory) => warn("the home is in memory, so a reboot loses its logs and state"),
        Ok(FsKind::Userspace) => {
            warn("the home is on a FUSE filesystem, where locks, pipes and sockets may not work")
        }
        Ok(FsKind::Network) => vec![Finding::problem(
            "the home is on a network filesystem, where locks and sockets cannot be relied on",
            MOVE_HOME_HELP,
        )],
        Err(error) => warn(&format!("cannot identify the home's filesystem: {error}")),
    }
}

pub(super) fn disk(context: &CheckContext<'_>) -> Vec<Finding> {
    let help = "free some space; `upkeep prune` removes what upkeep no longer needs";
    vec![match disk::free_space(nearest_folder(context)).map(|free| (free, ByteSize(free))) {
        Ok((..MIN_FREE_BYTES, free)) => Finding::problem(
            format!("only {free} is free, so starts are refused and output is dropped"),
            help,
        ),
        Ok((..LOW_FREE_BYTES, free)) => Finding::warning(format!("only {free} is free"), help),
        Ok((_, free)) => Finding::ok(format!("{free} is free")),
        Err(error) => Finding::warning(format!("cannot read the free space: {error}"), help),
    }]
}

pub(super) fn descriptors(context: &CheckContext<'_>) -> Vec<Finding> {
    let help =
        "raise the hard limit (`ulimit -Hn`, or LimitNOFILE= in a unit) and restart the daemon";
    let pid = context.daemon.as_ref().ok().and_then(|daemon| daemon.pid);
    if let Some(usage) = pid.and_then(quota::open_files) {
        return Vec::from_iter(check_limit("the daemon uses", usage, help));
    }
    let instances = context.runs.iter().flat_map(|(_, state)| state.instances());
    let count = instances.filter(|(_, instance)| instance.is_running_or_pending()).count() as u64;
    let used = BASE_DESCRIPTORS + DESCRIPTORS_PER_INSTANCE * count;
    let usage = QuotaUsage { used, limit: quota::max_open_files() };
    Vec::from_iter(check_limit("a daemon would use about", usage, help))
}

pub(super) fn processes(_: &CheckContext<'_>) -> Vec<Finding> {
    let help = "raise the limit (`ulimit -u`), or stop some processes; each node needs two";
    quota::processes().and_then(|usage| check_limit("you have", usage, help)).into_iter().collect()
}

/// At most a warning, since upkeep falls back to polling.
pub(super) fn file_watching(_: &CheckContext<'_>) -> Vec<Finding> {
    let finding = |(setting, usage)| {
        let help = format!("raise {setting} with `sysctl`; past it, `logs -f` and `wait` poll");
        let found = check_limit(&format!("{setting}: you use"), usage, &help)?;
        Some(Finding::warning(found.message, help))
    };
    quota::file_watching().into_iter().filter_map(finding).collect()
}

pub(super) fn pipes(_: &CheckContext<'_>) -> Vec<Finding> {
    let message = "your pipe buffer quota is used up, so services get small pipes and block more";
    let finding = |setting| Finding::warning(message, format!("raise {setting} with `sysctl`"));
    quota::exhausted_pipe_quota().map(finding).into_iter().collect()
}

fn check_limit(who_uses: &str, usage: QuotaUsage, help: &str) -> Option<Finding> {
    let QuotaUsage { used, limit } = usage;
    let message = format!("{who_uses} {used}, and the limit is {limit}");
    if used >= limit {
        return Some(Finding::problem(message, help));
    }
    (used.saturating_mul(100) / limit >= WARNING_PERCENT).then(|| Finding::warning(message, help))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::doctor::Severity::{Problem, Warning};

    #[test]
    fn a_limit_is_a_warning_when_near_and_a_problem_when_reached() {
        let judged = |(used, limit)| {
            check_limit("", QuotaUsage { used, limit }, "").map(|finding| finding.status)
        };
        assert_eq!(
            [(79, 100), (80, 100), (100, 100), (0, 0), (9, u64::MAX)].map(judged),
            [None, Some(Warning), Some(Problem), Some(Problem), None]
        );
    }
}
