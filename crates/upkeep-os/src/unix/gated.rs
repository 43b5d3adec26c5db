//! A launch in two steps, so that no program runs before its process is on record.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::time::Duration;

use rustix::io::{Errno, FdFlags, fcntl_dupfd_cloexec, fcntl_setfd, retry_on_intr};
use rustix::process::{Pid, Resource, WaitOptions, getrlimit};

use crate::errno::check;
use crate::launch::prepared::{PreparedLaunch, StepError, reset_signals};
use crate::launch::{Launch, LaunchError, LaunchStep};
use crate::poll::{self, Interest};
use crate::process::{Identity, Snapshot};
use crate::{descriptors, sys};

/// Spares sit above the numbers that scripts use, and below 255, which bash takes.
const FIRST_BACKUP_FD: u64 = 240;

/// Where a program finds the socket that it is passed.
const LISTEN_FD: RawFd = 3;

/// How long a launch may hang, say on a network folder, before it counts as running.
const EXEC_TIMEOUT: Duration = Duration::from_secs(2);

/// The code of a child that never became its program, as in a shell.
const EXIT_NOT_RUN: i32 = 127;

/// The handles that a gated child starts with. It has no others.
#[derive(Debug, Clone, Copy)]
pub struct ChildFds<'a> {
    /// Its stdin, stdout and stderr, none of which may be one of our own three. A terminal as
    /// stdin becomes its controlling one.
    pub stdio: [BorrowedFd<'a>; 3],
    /// Left open for it at high numbers: readers of its own output, so that losing ours loses
    /// nothing.
    pub backups: &'a [BorrowedFd<'a>],
    /// A socket for it to accept from, which it gets as systemd would pass it.
    pub listener: Option<BorrowedFd<'a>>,
    /// Where it leaves proof that it passed the gate.
    pub stamp: Option<GateStamp<'a>>,
    /// Whether it is killed if we die, where the system can do that.
    pub dies_with_parent: bool,
}

/// One byte of a file, which the child itself sets just before it becomes the program.
///
/// The child shares `lock` until it is the program or is dead. So whoever takes that lock next
/// reads a final answer to "may it have run?", even if we were killed at the gate.
#[derive(Debug, Clone, Copy)]
pub struct GateStamp<'a> {
    /// The file.
    pub file: BorrowedFd<'a>,
    /// Where the byte is.
    pub offset: u64,
    /// Its value once the program may have run.
    pub passed: u8,
    /// Its value before, which is put back if the program cannot be run.
    pub held: u8,
    /// The lock that guards the file.
    pub lock: BorrowedFd<'a>,
}

/// A child that waits to become its program. Dropped, or if we die, it exits without doing so.
#[derive(Debug)]
pub struct GatedChild<'a> {
    launch: &'a Launch,
    identity: Identity,
    gate: PipeWriter,
    outcome: PipeReader,
    child: KillOnDrop,
}

/// What came of opening the gate.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum GateOutcome {
    /// The child is the program now, and is ours to reap.
    Running,
    /// Someone killed the child first. Nothing ran, so the launch can be tried again.
    Interrupted,
}

impl Launch {
    /// Makes the process, in a session of its own, and holds it at the gate.
    pub fn spawn_gated(&self, handles: ChildFds<'_>) -> Result<GatedChild<'_>, LaunchError> {
        let mut prepared = PreparedLaunch::new(self)?;
        if handles.listener.is_some() {
            prepared.add_listen_variables();
        }
        let failed = |error: io::Error| LaunchError::new(LaunchStep::Spawn, error);
        let spares = self.duplicate_high(handles.backups).map_err(failed)?;
        let (waiting, gate) = io::pipe().map_err(failed)?;
        let (outcome, report) = io::pipe().map_err(failed)?;

        // Whatever the child still needs moves out of the listener's way.
        let lift = |it: BorrowedFd<'_>| {
            fcntl_dupfd_cloexec(it, LISTEN_FD + 1).map_err(|errno| failed(errno.into()))
        };
        let (waiting, report) = (lift(waiting.as_fd())?, lift(report.as_fd())?);
        let lifted =
            handles.stamp.map(|it| Ok((it, lift(it.file)?, lift(it.lock)?))).transpose()?;
        let stamp = (lifted.as_ref()).map(|(it, file, lock)| GateStamp {
            file: file.as_fd(),
            lock: lock.as_fd(),
            ..*it
        });
        let handles = ChildFds { stamp, ..handles };

        let mut kept: Vec<RawFd> = vec![waiting.as_raw_fd(), report.as_raw_fd()];
        kept.extend(handles.listener.map(|_| LISTEN_FD));
        kept.extend(spares.iter().map(AsRawFd::as_raw_fd));
        kept.extend(handles.stamp.iter().flat_map(|s| [s.file.as_raw_fd(), s.lock.as_raw_fd()]));
        kept.sort_unstable();

        // SAFETY: the child makes only async-signal-safe calls, and ends in `exec` or `_exit`.
        let pid = check(unsafe { libc::fork() }).map_err(|errno| failed(errno.into()))?;
        let Some(child) = Pid::from_raw(pid).map(KillOnDrop) else {
            prepared.fill_listen_pid();
            let child = ForkedChild { prepared, handles, backups: &spares, kept: &kept };
            child.run(waiting.as_fd(), report.as_fd())
        };
        let identity = Identity::of(pid.unsigned_abs()).map_err(failed)?;
        Ok(GatedChild { launch: self, identity, gate, outcome, child })
    }

    /// Copying upwards here, where the system picks free numbers, cannot clobber another handle.
    fn duplicate_high(&self, spares: &[BorrowedFd<'_>]) -> io::Result<Vec<OwnedFd>> {
        let ours = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let limit = self.limits.get("nofile").map_or(ours, |limit| limit.soft.min(ours));
        let first = limit.saturating_sub(spares.len() as u64).clamp(4, FIRST_BACKUP_FD) as RawFd;
        let place = |spare| {
            fcntl_dupfd_cloexec(spare, first).or_else(|_| fcntl_dupfd_cloexec(spare, LISTEN_FD + 1))
        };
        Ok(spares.iter().map(place).collect::<Result<_, _>>()?)
    }
}

impl GatedChild<'_> {
    /// The identity that the program will have.
    pub fn identity(&self) -> Identity {
        self.identity
    }

    /// Lets the child go on, and waits until it is the program or has failed to be.
    /// The caller must ignore `SIGPIPE`, as Rust programs do.
    pub fn open(mut self) -> Result<GateOutcome, LaunchError> {
        // If the child is dead this fails, and the other pipe says why.
        let _ = self.gate.write_all(&[1]);
        if poll::wait_for(Interest::read(&self.outcome), EXEC_TIMEOUT).unwrap_or(false) {
            // We may have been woken on the program's own core, and what is left to do can wait.
            std::thread::yield_now();
            let mut failure = [0; 8];
            if self.outcome.read_exact(&mut failure).is_ok() {
                return Err(StepError::from_bytes(failure).into_launch_error(self.launch));
            }
            if Snapshot::of(self.identity.pid()).is_some_and(|child| !child.has_execed) {
                return Ok(GateOutcome::Interrupted);
            }
        }
        std::mem::forget(self.child);
        Ok(GateOutcome::Running)
    }
}

/// A child that is ended and reaped unless it becomes its program.
#[derive(Debug)]
struct KillOnDrop(Pid);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        let _ = rustix::process::kill_process(self.0, rustix::process::Signal::KILL);
        let _ = retry_on_intr(|| rustix::process::waitpid(Some(self.0), WaitOptions::empty()));
    }
}

/// The side of the launch that runs after `fork`.
struct ForkedChild<'a> {
    prepared: PreparedLaunch<'a>,
    handles: ChildFds<'a>,
    backups: &'a [OwnedFd],
    kept: &'a [RawFd],
}

impl ForkedChild<'_> {
    fn run(&self, gate: BorrowedFd<'_>, report: BorrowedFd<'_>) -> ! {
        if let Err(failure) = self.wait_and_exec(gate) {
            let _ = rustix::io::write(report, &failure.to_bytes());
        }
        // SAFETY: `_exit` runs none of the parent's handlers or destructors.
        unsafe { libc::_exit(EXIT_NOT_RUN) }
    }

    /// Gives `Ok` if the gate closed unopened.
    fn wait_and_exec(&self, gate: BorrowedFd<'_>) -> Result<(), StepError> {
        // Whoever ends upkeep's processes by name does not mean this one.
        sys::set_name(c"(starting)");
        rustix::process::setsid().map_err(StepError::at(StepError::SPAWN))?;
        self.set_up_fds().map_err(StepError::at(StepError::STDIO))?;
        if retry_on_intr(|| rustix::io::read(gate, &mut [0])) != Ok(1) {
            return Ok(());
        }
        // Stamped before the limits are set, since `fsize` could forbid the write.
        self.stamp(|stamp| stamp.passed).map_err(StepError::at(StepError::RECORD))?;
        let failure = self.prepared.apply().err().unwrap_or_else(|| self.execute());
        let _ = self.stamp(|stamp| stamp.held);
        Err(failure)
    }

    fn execute(&self) -> StepError {
        // Asked for after the change of user, which would cancel it.
        if self.handles.dies_with_parent {
            sys::die_with_parent();
        }
        reset_signals();
        let failure = self.prepared.execute();
        crate::unix::fork::ignore(&[libc::SIGPIPE, libc::SIGXFSZ]);
        failure
    }

    fn set_up_fds(&self) -> Result<(), Errno> {
        descriptors::set_stdio(self.handles.stdio)?;
        if rustix::termios::isatty(self.handles.stdio[0]) {
            rustix::process::ioctl_tiocsctty(self.handles.stdio[0])?;
        }
        if let Some(listener) = self.handles.listener {
            // SAFETY: nothing that this process goes on to use has that number.
            check(unsafe { libc::dup2(listener.as_raw_fd(), LISTEN_FD) })?;
            // SAFETY: it takes no pointer. A listener that was there already has kept its flags.
            check(unsafe { libc::fcntl(LISTEN_FD, libc::F_SETFD, 0) })?;
        }
        // SAFETY: this process uses no other descriptor before `exec` or `_exit`.
        unsafe { descriptors::close_all_except(self.kept) };
        self.backups.iter().try_for_each(|spare| fcntl_setfd(spare, FdFlags::empty()))
    }

    fn stamp(&self, value: impl Fn(&GateStamp<'_>) -> u8) -> Result<(), Errno> {
        let Some(stamp) = &self.handles.stamp else { return Ok(()) };
        rustix::io::pwrite(stamp.file, &[value(stamp)], stamp.offset).map(drop)
    }
}
