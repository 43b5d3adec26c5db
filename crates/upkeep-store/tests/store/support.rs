//! Fixtures that the tests of the store share.

use std::fs::{self, OpenOptions};
use std::io::{self, PipeReader, PipeWriter, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::UNIX_EPOCH;

use tempfile::TempDir;
use upkeep_core::{Event, EventData, RunState};
use upkeep_store::log::{self, Line, PumpOutcome, Retention, Start, Stream, Unfinished};
use upkeep_store::{Home, RunDir, journal};

pub const ROOMY: Retention = Retention { max_size: 10 << 20, keep: 5, max_age: None };
const CHILD: &str = "UPKEEP_STORE_TEST_CHILD";

/// Runs `property` for each seed. A failure's output ends with the seed that replays it.
pub fn for_seeds(count: u64, property: impl Fn(&mut fastrand::Rng)) {
    for seed in 0..count {
        println!("seed {seed}");
        property(&mut fastrand::Rng::with_seed(seed));
    }
}

/// A command that runs the current test again after `shell`, with [`child_dir`] giving `dir`.
pub fn rerun(shell: &str, dir: &Path) -> Command {
    let mut command = Command::new("sh");
    command.arg("-c").arg(format!("{shell}\nexec \"$@\"")).arg("sh");
    command.arg(std::env::current_exe().unwrap()).arg("--exact");
    command.arg(std::thread::current().name().unwrap()).env(CHILD, dir);
    command
}

pub fn child_dir() -> Option<PathBuf> {
    std::env::var_os(CHILD).map(PathBuf::from)
}

/// Runs `test` in a process of its own, in which [`limit_files`] can make writes fail.
pub fn in_own_process(test: impl FnOnce(&Path)) {
    match child_dir() {
        Some(dir) => test(&dir),
        None => {
            let dir = TempDir::new().unwrap();
            let output = rerun("trap '' XFSZ", dir.path()).output().unwrap();
            let said = String::from_utf8_lossy(&output.stdout);
            assert!(output.status.success() && said.contains("1 passed"), "{said}");
        }
    }
}

pub fn limit_files(size: Option<u64>) {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let maximum = getrlimit(Resource::Fsize).maximum;
    setrlimit(Resource::Fsize, Rlimit { current: size.or(maximum), maximum }).unwrap();
}

/// The files in `dir` with `part` in their names, in order.
pub fn files(dir: &Path, part: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir).unwrap().map(Result::unwrap);
    let named = entries.filter(|entry| entry.file_name().to_str().unwrap().contains(part));
    let mut paths: Vec<_> = named.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

pub fn add_to(path: &Path, bytes: &[u8]) {
    OpenOptions::new().append(true).open(path).unwrap().write_all(bytes).unwrap();
}

pub fn cut_to(path: &Path, len: u64) {
    OpenOptions::new().write(true).open(path).unwrap().set_len(len).unwrap();
}

/// A log and a pipe into it.
pub struct Log {
    pub dir: PathBuf,
    pub writer: log::Writer,
    retention: Retention,
    pipe: (PipeReader, PipeWriter),
}

impl Log {
    pub fn new(retention: Retention) -> (TempDir, Self) {
        let temp = TempDir::new().unwrap();
        let log = Self::at(&temp.path().join("log"), retention);
        (temp, log)
    }

    pub fn at(dir: &Path, retention: Retention) -> Self {
        let writer = log::Writer::open(dir, retention);
        Self { dir: dir.to_owned(), writer, retention, pipe: io::pipe().unwrap() }
    }

    pub fn restart(&mut self) {
        self.writer = log::Writer::open(&self.dir, self.retention);
    }

    pub fn write(&mut self, stream: Stream, bytes: impl AsRef<[u8]>) {
        // No pipe holds less than a page, so this never blocks.
        for page in bytes.as_ref().chunks(4096) {
            self.pipe.1.write_all(page).unwrap();
            while self.writer.pump(stream, self.pipe.0.as_fd(), None).unwrap() != PumpOutcome::Empty
            {
            }
        }
    }

    pub fn lines(&self, start: Start) -> Vec<Line> {
        drain(&mut log::Reader::open(&self.dir, start).unwrap(), Unfinished::Yield)
    }

    pub fn text(&self, start: Start) -> Vec<String> {
        text(&self.lines(start))
    }

    /// What `cat` would print for the files of `stream`.
    pub fn cat(&self, stream: Stream) -> Vec<u8> {
        let paths = files(&self.dir, ["stdout", "stderr"][stream as usize]).into_iter();
        let data = paths.filter(|path| path.extension().unwrap() == "log");
        data.flat_map(|path| fs::read(path).unwrap()).collect()
    }
}

pub fn drain(reader: &mut log::Reader, unfinished: Unfinished) -> Vec<Line> {
    let batches = std::iter::repeat_with(|| reader.read(100, unfinished).unwrap().lines);
    batches.take_while(|lines| !lines.is_empty()).flatten().collect()
}

pub fn text(lines: &[Line]) -> Vec<String> {
    lines.iter().map(|line| String::from_utf8_lossy(&line.bytes).into_owned()).collect()
}

/// The bytes of `stream` as they were written.
pub fn raw(lines: &[Line], stream: Stream) -> Vec<u8> {
    let lines = lines.iter().filter(|line| line.stream == stream);
    lines
        .flat_map(|line| line.bytes.iter().copied().chain(line.terminated.then_some(b'\n')))
        .collect()
}

/// A journal, and the state that its writer holds.
pub struct Journal {
    pub run: RunDir,
    pub writer: journal::Writer,
    pub state: RunState,
}

impl Journal {
    pub fn new() -> (TempDir, Self) {
        let temp = TempDir::new().unwrap();
        let journal = Self::at(temp.path());
        (temp, journal)
    }

    pub fn at(home: &Path) -> Self {
        let run = Home::at(home).run(&"shop".parse().unwrap());
        let (writer, state) = journal::Writer::open(&run, "first boot").unwrap();
        Self { run, writer, state }
    }

    pub fn reopen(&mut self, epoch: &str) {
        (self.writer, self.state) = journal::Writer::open(&self.run, epoch).unwrap();
    }

    /// The next `count` events. The first event of all changes the state in a unique way, so that
    /// its loss shows.
    pub fn events(&self, count: u64) -> Vec<Event> {
        let event = |seq| {
            let fact = match seq {
                1 => EventData::HaltRequested {},
                _ => EventData::OutputDropped { bytes: seq },
            };
            Event::new(seq, UNIX_EPOCH.into(), self.run.id().clone(), None, &fact)
        };
        (1..=count).map(|step| event(self.state.seq + step)).collect()
    }

    pub fn append(&mut self, count: u64) {
        let events = self.events(count);
        self.writer.append(&events).unwrap();
        events.iter().for_each(|event| self.state.apply(event));
    }

    pub fn sync(&mut self) {
        self.writer.sync_job(Some(&self.state)).run().unwrap().compaction.unwrap();
    }

    pub fn segments(&self) -> Vec<PathBuf> {
        files(&self.run.journal(), ".jsonl")
    }

    pub fn newest(&self) -> PathBuf {
        self.segments().pop().unwrap()
    }

    pub fn reader(&self, offset: u64) -> Result<journal::Reader, journal::ReadError> {
        journal::Reader::at(&self.run, offset)
    }
}

/// The sequence numbers of the events that `reader` has not returned yet.
pub fn seqs(reader: &mut journal::Reader) -> Vec<u64> {
    std::iter::from_fn(|| reader.next().unwrap()).map(|event| event.seq).collect()
}
