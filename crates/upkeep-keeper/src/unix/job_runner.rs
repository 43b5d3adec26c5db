//! The job runner: a process that runs one short command for the daemon, such as a probe. It kills
//! the command's whole tree if the daemon goes, so a probe cannot become an orphan.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use upkeep_ipc::Connection;
use upkeep_os::launch::{LaunchError, LaunchStep};
use upkeep_os::pipe;
use upkeep_os::poll::{self, Interest};
use upkeep_os::process::Exit;
use upkeep_os::unix::fifo;
use upkeep_os::unix::paused::{ChildFds, ResumeOutcome};
use upkeep_os::unix::reaper::{Children, Reaper};

use crate::protocol::{Job, JobOutcome, MAX_MESSAGE, MAX_OUTPUT};
use crate::unix::tree::{PollTimer, ProcessTree};

/// How long to keep killing a tree that does not die.
const KILL_TIMEOUT: Duration = Duration::from_secs(5);

const READ_SIZE: usize = 16 << 10;

pub(crate) fn main(_: &[u8], mut handles: Vec<OwnedFd>) {
    let Some(stream) = handles.pop() else { return };
    let mut daemon = Connection::new(stream.into(), MAX_MESSAGE);
    let Ok(job) = daemon.receive::<Job>() else { return };
    let mut runner = match JobRunner::start(&job) {
        Ok(runner) => runner,
        Err(error) => return drop(daemon.send(&JobOutcome::Unlaunchable { error })),
    };
    let Ok(Some(exit)) = runner.run(&daemon) else { return runner.kill_tree() };
    if !job.keep_leftovers {
        runner.kill_tree();
    }
    runner.drain();
    let output = String::from_utf8_lossy(&runner.output_tail).into();
    let stdout = runner.stdout.finish();
    // If the daemon is gone, nobody needs the outcome.
    let _ = daemon.send(&JobOutcome::Finished { exit, output, stdout });
    drop(daemon);
    if job.keep_leftovers {
        runner.drain_leftovers();
    }
}

enum Wake {
    Daemon,
    Child,
    Input,
    Output,
    Stdout,
}

struct JobRunner<'a> {
    reaper: Reaper,
    main_pid: u32,
    tree: ProcessTree,
    exit: Option<Exit>,
    /// The command's stdin, and the bytes still to be written to it.
    input: Option<(PipeWriter, &'a [u8])>,
    output: Option<PipeReader>,
    output_tail: Vec<u8>,
    stdout: CapturedStdout,
}

/// The command's stdout, if the job keeps that apart from its stderr.
#[derive(Default)]
struct CapturedStdout {
    pipe: Option<PipeReader>,
    bytes: Vec<u8>,
    limit: usize,
}

impl CapturedStdout {
    /// Also returns the end of the pipe that the command writes to.
    fn open(job: &Job) -> io::Result<(Self, Option<PipeWriter>)> {
        let Some(limit) = job.max_stdout else { return Ok((Self::default(), None)) };
        let (reader, writer) = io::pipe()?;
        pipe::set_nonblocking(&reader)?;
        fifo::chown(&writer, job.launch.account.as_ref())?;
        Ok((Self { pipe: Some(reader), bytes: Vec::new(), limit }, Some(writer)))
    }

    /// Reads what is waiting, and closes the pipe at its end or past the limit.
    fn read(&mut self) {
        let Some(pipe) = &mut self.pipe else { return };
        let room = (self.limit + 1).saturating_sub(self.bytes.len());
        match pipe.take(room as u64).read_to_end(&mut self.bytes) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            _ => self.pipe = None,
        }
    }

    fn finish(&mut self) -> Vec<u8> {
        self.read();
        std::mem::take(self).bytes
    }
}

impl<'a> JobRunner<'a> {
    fn start(job: &'a Job) -> Result<Self, LaunchError> {
        let reaper = Reaper::new().map_err(|error| LaunchError::new(LaunchStep::Spawn, error))?;
        let pipes = || -> io::Result<_> {
            let ((stdin, input), (output, stdout)) = (io::pipe()?, io::pipe()?);
            pipe::set_nonblocking(&input)?;
            pipe::set_nonblocking(&output)?;
            fifo::chown(&stdin, job.launch.account.as_ref())?;
            fifo::chown(&stdout, job.launch.account.as_ref())?;
            Ok((stdin, input, output, stdout))
        };
        let (stdin, input, output, stdout) =
            pipes().map_err(|error| LaunchError::new(LaunchStep::Stdio, error))?;
        let (captured, own_stdout) = CapturedStdout::open(job)
            .map_err(|error| LaunchError::new(LaunchStep::Stdio, error))?;
        let stdio = [stdin.as_fd(), own_stdout.as_ref().unwrap_or(&stdout).as_fd(), stdout.as_fd()];
        let handles = ChildFds {
            stdio,
            backups: &[],
            listener: None,
            file: None,
            marker: None,
            dies_with_parent: true,
        };
        let child = job.launch.spawn_paused(handles)?;
        let main_pid = child.identity().pid();
        // No process has this text in its environment, so a scan goes by session and ancestry.
        let tree = ProcessTree::of_child(child.identity(), &child.identity().to_string());
        if child.resume()? == ResumeOutcome::Interrupted {
            return Err(LaunchError::new(LaunchStep::Spawn, io::ErrorKind::Interrupted));
        }
        let (input, output) = (Some((input, job.stdin.as_slice())), Some(output));
        let (output_tail, stdout) = (Vec::new(), captured);
        Ok(Self { reaper, main_pid, tree, exit: None, input, output, output_tail, stdout })
    }

    /// Feeds and drains the command until it exits. Returns `None` if the daemon disconnects first.
    fn run(&mut self, daemon: &Connection) -> io::Result<Option<Exit>> {
        loop {
            let has_more_to_reap = matches!(self.reap(), Children::Exited(..));
            if self.exit.is_some() {
                return Ok(self.exit);
            }
            let interests = [
                Some((Wake::Daemon, Interest::read(daemon))),
                Some((Wake::Child, Interest::read(&self.reaper))),
                self.input.as_ref().map(|(input, _)| (Wake::Input, Interest::write(input))),
                self.output.as_ref().map(|output| (Wake::Output, Interest::read(output))),
                self.stdout.pipe.as_ref().map(|pipe| (Wake::Stdout, Interest::read(pipe))),
            ];
            let deadline = has_more_to_reap.then(Instant::now);
            for wake in poll::wait(interests.into_iter().flatten(), deadline)? {
                match wake {
                    Wake::Daemon => return Ok(None),
                    Wake::Child => {}
                    Wake::Input => self.write_input(),
                    Wake::Output => _ = self.read_output(),
                    Wake::Stdout => self.stdout.read(),
                }
            }
        }
    }

    fn reap(&mut self) -> Children {
        self.reaper.reap_exited(|pid, exit| {
            self.exit = self.exit.or((pid == self.main_pid).then_some(exit))
        })
    }

    fn write_input(&mut self) {
        let Some((input, rest)) = &mut self.input else { return };
        match input.write(rest) {
            Ok(written) if written < rest.len() => *rest = &rest[written..],
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            // Everything is written, or the command will not read the rest.
            _ => self.input = None,
        }
    }

    fn read_output(&mut self) -> usize {
        let mut buffer = [0; READ_SIZE];
        match self.output.as_mut().map(|output| output.read(&mut buffer)) {
            Some(Ok(length @ 1..)) => {
                self.output_tail.extend_from_slice(&buffer[..length]);
                self.output_tail.drain(..self.output_tail.len().saturating_sub(MAX_OUTPUT));
                return length;
            }
            Some(Err(error)) if error.kind() == io::ErrorKind::WouldBlock => {}
            _ => self.output = None,
        }
        0
    }

    /// Reads only the output that is waiting now, since a leftover process may write for ever.
    fn drain(&mut self) {
        let mut unread = self.output.as_ref().map_or(0, pipe::unread_bytes);
        while unread > 0
            && let length @ 1.. = self.read_output()
        {
            unread = unread.saturating_sub(length);
        }
    }

    fn kill_tree(&mut self) {
        let (mut timer, deadline) = (PollTimer::start(), Instant::now() + KILL_TIMEOUT);
        loop {
            let children = self.reap();
            if self.tree.is_gone(children) || Instant::now() >= deadline {
                return;
            }
            self.tree.kill();
            let _ = poll::wait([((), Interest::read(&self.reaper))], Some(timer.due));
            timer = timer.doubled();
        }
    }

    /// A leftover process would get SIGPIPE on its next write if nobody held the reading end.
    fn drain_leftovers(mut self) {
        self.input = None;
        while let Some(output) = &self.output {
            let interests = [((), Interest::read(output)), ((), Interest::read(&self.reaper))];
            if poll::wait(interests, None).is_err() {
                return;
            }
            self.reap();
            self.read_output();
        }
    }
}
