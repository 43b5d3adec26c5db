//! A launch in two steps, so that no program runs before its process is on record.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::time::Duration;

use rustix::io::{Errno, FdFlags, fcntl_dupfd_cloexec, fcntl_setfd, retry_on_intr};
use rustix::process::{Pid, Resource, WaitOptions, getrlimit};

use crate::errno::check;
use crate::launch::prepared::{Failure, Prepared, reset_signals};
use crate::launch::{Launch, LaunchError, Step};
use crate::process::{Identity, Snapshot};
use crate::ready::{self, Interest};
use crate::{descriptors, sys};

/// Spares sit above the numbers that scripts use, and below 255, which bash takes.
const FIRST_SPARE: u64 = 240;

/// Where a program finds the socket that it is passed.
const LISTENER: RawFd = 3;

/// How long a launch may hang, say on a network folder, before it counts as running.
const PATIENCE: Duration = Duration::from_secs(2);

/// The code of a child that never became its program, as in a shell.
const NOT_RUN: i32 = 127;

/// The handles that a gated child starts with. It has no others.
#[derive(Debug, Clone, Copy)]
pub struct Handles<'a> {
    /// Its stdin, stdout and stderr, none of which may be one of our own three. A terminal as
    /// stdin becomes its controlling one.
    pub stdio: [BorrowedFd<'a>; 3],
    /// Left open for it at high numbers: readers of its own output, so that losing ours loses
    /// nothing.
    pub spares: &'a [BorrowedFd<'a>],
    /// A socket for it to accept from, which it gets as systemd would pass it.
    pub listener: Option<BorrowedFd<'a>>,
    /// Where it leaves proof that it passed the gate.
    pub stamp: Option<Stamp<'a>>,
    /// Whether it is killed if we die, where the system can do that.
    pub ends_with_us: bool,
}

/// One byte of a file, which the child itself sets just before it becomes the program.
///
/// The child shares `lock` until it is the program or is dead. So whoever takes that lock next
/// reads a final answer to "may it have run?", even if we were killed at the gate.
#[derive(Debug, Clone, Copy)]
pub struct Stamp<'a> {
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
pub struct Gated<'a> {
    launch: &'a Launch,
    identity: Identity,
    gate: PipeWriter,
    outcome: PipeReader,
    child: Unreaped,
}

/// What came of opening the gate.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Launched {
    /// The child is the program now, and is ours to reap.
    Running,
    /// Someone killed the child first. Nothing ran, so the launch can be tried again.
    Interrupted,
}

impl Launch {
    /// Makes the process, in a session of its own, and holds it at the gate.
    pub fn spawn_gated(&self, handles: Handles<'_>) -> Result<Gated<'_>, LaunchError> {
        let mut prepared = Prepared::new(self)?;
        if handles.listener.is_some() {
            prepared.announce_listener();
        }
        let failed = |error: io::Error| LaunchError::new(Step::Spawn, error);
        let spares = self.place_high(handles.spares).map_err(failed)?;
        let (waiting, gate) = io::pipe().map_err(failed)?;
        let (outcome, report) = io::pipe().map_err(failed)?;

        // Whatever the child still needs moves out of the listener's way.
        let lift = |it: BorrowedFd<'_>| {
            fcntl_dupfd_cloexec(it, LISTENER + 1).map_err(|errno| failed(errno.into()))
        };
        let (waiting, report) = (lift(waiting.as_fd())?, lift(report.as_fd())?);
        let lifted =
            handles.stamp.map(|it| Ok((it, lift(it.file)?, lift(it.lock)?))).transpose()?;
        let stamp = (lifted.as_ref()).map(|(it, file, lock)| Stamp {
            file: file.as_fd(),
            lock: lock.as_fd(),
            ..*it
        });
        let handles = Handles { stamp, ..handles };

        let mut kept: Vec<RawFd> = vec![waiting.as_raw_fd(), report.as_raw_fd()];
        kept.extend(handles.listener.map(|_| LISTENER));
        kept.extend(spares.iter().map(AsRawFd::as_raw_fd));
        kept.extend(handles.stamp.iter().flat_map(|s| [s.file.as_raw_fd(), s.lock.as_raw_fd()]));
        kept.sort_unstable();

        // SAFETY: the child makes only async-signal-safe calls, and ends in `exec` or `_exit`.
        let pid = check(unsafe { libc::fork() }).map_err(|errno| failed(errno.into()))?;
        let Some(child) = Pid::from_raw(pid).map(Unreaped) else {
            prepared.name_own_pid();
            let child = Child { prepared, handles, spares: &spares, kept: &kept };
            child.run(waiting.as_fd(), report.as_fd())
        };
        let identity = Identity::of(pid.unsigned_abs()).map_err(failed)?;
        Ok(Gated { launch: self, identity, gate, outcome, child })
    }

    /// Copying upwards here, where the system picks free numbers, cannot clobber another handle.
    fn place_high(&self, spares: &[BorrowedFd<'_>]) -> io::Result<Vec<OwnedFd>> {
        let ours = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let limit = self.limits.get("nofile").map_or(ours, |limit| limit.soft.min(ours));
        let first = limit.saturating_sub(spares.len() as u64).clamp(4, FIRST_SPARE) as RawFd;
        let place = |spare| {
            fcntl_dupfd_cloexec(spare, first).or_else(|_| fcntl_dupfd_cloexec(spare, LISTENER + 1))
        };
        Ok(spares.iter().map(place).collect::<Result<_, _>>()?)
    }
}

impl Gated<'_> {
    /// The identity that the program will have.
    pub fn identity(&self) -> Identity {
        self.identity
    }

    /// Lets the child go on, and waits until it is the program or has failed to be.
    /// The caller must ignore `SIGPIPE`, as Rust programs do.
    pub fn open(mut self) -> Result<Launched, LaunchError> {
        // If the child is dead this fails, and the other pipe says why.
        let _ = self.gate.write_all(&[1]);
        if ready::wait_for(Interest::read(&self.outcome), PATIENCE).unwrap_or(false) {
            // We may have been woken on the program's own core, and what is left to do can wait.
            std::thread::yield_now();
            let mut failure = [0; 8];
            if self.outcome.read_exact(&mut failure).is_ok() {
                return Err(Failure::from_bytes(failure).explain(self.launch));
            }
            if Snapshot::of(self.identity.pid()).is_some_and(|child| !child.has_own_program) {
                return Ok(Launched::Interrupted);
            }
        }
        std::mem::forget(self.child);
        Ok(Launched::Running)
    }
}

/// A child that is ended and reaped unless it becomes its program.
#[derive(Debug)]
struct Unreaped(Pid);

impl Drop for Unreaped {
    fn drop(&mut self) {
        let _ = rustix::process::kill_process(self.0, rustix::process::Signal::KILL);
        let _ = retry_on_intr(|| rustix::process::waitpid(Some(self.0), WaitOptions::empty()));
    }
}

/// The side of the launch that runs after `fork`.
struct Child<'a> {
    prepared: Prepared<'a>,
    handles: Handles<'a>,
    spares: &'a [OwnedFd],
    kept: &'a [RawFd],
}

impl Child<'_> {
    fn run(&self, gate: BorrowedFd<'_>, report: BorrowedFd<'_>) -> ! {
        if let Err(failure) = self.become_program(gate) {
            let _ = rustix::io::write(report, &failure.to_bytes());
        }
        // SAFETY: `_exit` runs none of the parent's handlers or destructors.
        unsafe { libc::_exit(NOT_RUN) }
    }

    /// Gives `Ok` if the gate closed unopened.
    fn become_program(&self, gate: BorrowedFd<'_>) -> Result<(), Failure> {
        // Whoever ends upkeep's processes by name does not mean this one.
        sys::set_name(c"(starting)");
        rustix::process::setsid().map_err(Failure::at(Failure::SPAWN))?;
        self.arrange_handles().map_err(Failure::at(Failure::CHANNELS))?;
        if retry_on_intr(|| rustix::io::read(gate, &mut [0])) != Ok(1) {
            return Ok(());
        }
        // Stamped before the limits are set, since `fsize` could forbid the write.
        self.stamp(|stamp| stamp.passed).map_err(Failure::at(Failure::RECORD))?;
        let failure = self.prepared.apply().err().unwrap_or_else(|| self.execute());
        let _ = self.stamp(|stamp| stamp.held);
        Err(failure)
    }

    fn execute(&self) -> Failure {
        // Asked for after the change of user, which would cancel it.
        if self.handles.ends_with_us {
            sys::end_with_parent();
        }
        reset_signals();
        let failure = self.prepared.execute();
        crate::unix::fork::ignore(&[libc::SIGPIPE, libc::SIGXFSZ]);
        failure
    }

    fn arrange_handles(&self) -> Result<(), Errno> {
        descriptors::set_stdio(self.handles.stdio)?;
        if rustix::termios::isatty(self.handles.stdio[0]) {
            rustix::process::ioctl_tiocsctty(self.handles.stdio[0])?;
        }
        if let Some(listener) = self.handles.listener {
            // SAFETY: nothing that this process goes on to use has that number.
            check(unsafe { libc::dup2(listener.as_raw_fd(), LISTENER) })?;
            // SAFETY: it takes no pointer. A listener that was there already has kept its flags.
            check(unsafe { libc::fcntl(LISTENER, libc::F_SETFD, 0) })?;
        }
        // SAFETY: this process uses no other descriptor before `exec` or `_exit`.
        unsafe { descriptors::close_all_but(self.kept) };
        self.spares.iter().try_for_each(|spare| fcntl_setfd(spare, FdFlags::empty()))
    }

    fn stamp(&self, value: impl Fn(&Stamp<'_>) -> u8) -> Result<(), Errno> {
        let Some(stamp) = &self.handles.stamp else { return Ok(()) };
        rustix::io::pwrite(stamp.file, &[value(stamp)], stamp.offset).map(drop)
    }
}
