//! Finds the processes of a [`Sandbox`] (one test's project and state folders) without asking
//! upkeep, and ends them when the sandbox is dropped.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering;
use std::{fs, thread};

use upkeep_os::process::{self, Snapshot};
use upkeep_os::signal::Signal;

use crate::Sandbox;
use crate::wait::poll;

/// A variable set to the sandbox's root for every command, by which its processes are found.
pub(crate) const MARK: &str = "SANDBOX_ROOT";

impl Sandbox {
    /// Every live process that was started in this sandbox, by upkeep or by the test.
    pub fn processes(&self) -> Vec<Snapshot> {
        let (root, home) = (self.root().to_string_lossy(), self.home().to_string_lossy());
        let marked = process::all().filter(|process| {
            process.has_variable(MARK, &root)
                || process.has_variable("UPKEEP_HOME", &home)
                || self.is_keeper(process)
        });
        let tree_of = |root: Snapshot| process::descendants(root.pid).into_iter().chain([root.pid]);
        let pids: BTreeSet<u32> = marked.flat_map(tree_of).collect();
        pids.into_iter().filter_map(Snapshot::of).filter(|process| process.alive).collect()
    }

    /// The PIDs of the sandbox's processes with this name, such as `fixture` or `upkeep-keeper`.
    pub fn pids_of(&self, name: &str) -> Vec<u32> {
        let named = self.processes().into_iter().filter(|process| process.name == name);
        named.map(|process| process.pid).collect()
    }

    /// Declares that processes will outlive `down`. They are then killed without failing the test.
    pub fn expect_leftovers(&self) {
        self.expects_leftovers.store(true, Ordering::Relaxed);
    }

    /// A keeper (the parent of a service) inherits no variables, so its open files identify it.
    fn is_keeper(&self, process: &Snapshot) -> bool {
        process.name == "upkeep-keeper"
            && process.open_paths().iter().any(|path| path.starts_with(self.root()))
    }

    /// Runs `down --all` and `daemon stop`, and fails if any process is left.
    fn shut_down(&self) -> Result<(), String> {
        let running = self.processes();
        if running.is_empty() {
            return Ok(());
        }
        for process in &running {
            let _ = process.signal(Signal::CONT);
        }
        let [down, stop] =
            ["down --all", "daemon stop"].map(|words| self.spawn(words).try_finish());
        let is_clear = || {
            self.processes().is_empty() && running.iter().all(|process| process.refresh().is_none())
        };
        poll(|| is_clear().then_some(()))
            .ok_or_else(|| format!("processes were left behind after {down}{stop}"))
    }

    /// Kills every process of the sandbox, with no warning, as when a machine fails.
    pub fn kill_all(&self) {
        // Without this file, no keeper replaces the daemon when the daemon is killed.
        let _ = fs::remove_file(self.home().join("watchdog.json"));
        poll(|| {
            let left = self.processes();
            for process in &left {
                let _ = process.signal(Signal::KILL);
            }
            left.is_empty().then_some(())
        });
    }

    /// Prints what an `upkeep` command prints, to explain a failure.
    pub(crate) fn print_output(&self, words: &str) {
        eprintln!("\n$ upkeep {words}\n{:.20000}", self.spawn(words).try_finish().stdout);
    }

    fn print_diagnostics(&self) {
        for process in self.processes() {
            eprintln!("process {} {}, child of {}", process.pid, process.name, process.parent);
        }
        for words in ["status --all", "monitor", "logs -n 20"] {
            self.print_output(words);
        }
        let log = fs::read_to_string(self.home().join("daemon.log")).unwrap_or_default();
        eprintln!("daemon.log\n{log:.20000}");
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        let is_checked = !thread::panicking() && !self.expects_leftovers.load(Ordering::Relaxed);
        let result = if is_checked { self.shut_down() } else { Ok(()) };
        if (thread::panicking() || result.is_err()) && self.dir().is_dir() {
            self.print_diagnostics();
        }
        self.kill_all();
        if let Err(error) = result {
            panic!("{error}");
        }
    }
}
