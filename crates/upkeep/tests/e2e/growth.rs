//! A service that crashes forever makes no file, descriptor or memory of upkeep grow.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use upkeep_store::discard;
use upkeep_testkit::{Sandbox, wait_until};

use crate::configs::idle;
use crate::{project, started};

/// Each incarnation prints, is probed, has a notify socket and leaves a process behind. While the
/// file `rest` exists it stays up, so that every measurement finds the same descriptors open.
const LOOP: &str = r#"
    [service.web]
    run = "echo a line of output; if [ -e rest ]; then exec sleep 600; fi; sleep 600 & exit 1"
    port = "auto"
    ready = { exec = "test -e rest" }
    health = { notify = true, every = "1h" }
    restart = "always"
    backoff = { min = "1ms", max = "1ms" }
    log = { max_size = "1KiB", keep = 2 }
"#;

/// The heap grows by about half of this over the first thousand restarts. A leak of 100 bytes for
/// each restart would exceed it.
const HEAP_SLACK: u64 = 128 << 10;

#[derive(Debug)]
struct Usage {
    restarts: u64,
    /// The size of each file, except pipes, journal segments and logs, which are checked
    /// separately.
    files: BTreeMap<String, u64>,
    log_bytes: u64,
    /// For the daemon and the keeper.
    descriptors: [usize; 2],
    heap: [u64; 2],
}

/// The memory that a process has written to, in bytes.
fn heap(pid: u32) -> u64 {
    let maps = fs::read_to_string(format!("/proc/{pid}/smaps")).unwrap();
    let mut lines = maps.lines().skip_while(|line| !line.ends_with("[heap]"));
    let line = lines.find_map(|line| line.strip_prefix("Anonymous:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<u64>().unwrap() << 10
}

fn is_pipe(path: &Path) -> bool {
    path.extension()
        .is_some_and(|extension| extension == "in" || extension == "out" || extension == "err")
}

fn usage_after(sandbox: &Sandbox, restarts: u64) -> Usage {
    let mut seen = 0;
    while seen < restarts {
        let now = || sandbox.node("web")["restarts"].as_u64().unwrap();
        wait_until("more restarts", || now() > seen);
        // Poll slowly, to leave the CPU to the crash loop.
        std::thread::sleep(std::time::Duration::from_millis(250));
        seen = now();
    }
    sandbox.touch("rest");
    let node = sandbox.wait_for_state("web", "running");
    wait_until("only the pipes of the live process to be left", || {
        let folder = fs::read_dir(sandbox.home().join("runs/app/nodes/web")).unwrap();
        folder.flatten().filter(|entry| is_pipe(&entry.path())).count() == 3
    });

    let (mut files, mut log_bytes) = (BTreeMap::new(), 0);
    discard::walk(sandbox.home(), |path, metadata| {
        let name = path.file_name().unwrap().to_string_lossy();
        if path.parent().and_then(Path::file_name).is_some_and(|dir| dir == "log") {
            log_bytes += metadata.len();
        } else if !metadata.is_dir()
            && !name.ends_with(".jsonl")
            && !name.ends_with(".tmp")
            && !is_pipe(path)
        {
            files.insert(name.into_owned(), metadata.len());
        }
    });
    let pids = [sandbox.daemon_pid(), sandbox.keeper_pid("web")];
    let descriptors = pids.map(|pid| fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count());
    let restarts = node["restarts"].as_u64().unwrap();
    Usage { restarts, files, log_bytes, descriptors, heap: pids.map(heap) }
}

#[test]
fn a_crash_loop_grows_nothing_but_the_journal_and_status_reads_only_its_tail() {
    let sandbox = project(LOOP);
    sandbox.run("up").exits(1);
    let early = usage_after(&sandbox, 200);
    sandbox.remove("rest");
    sandbox.ok("signal KILL web");
    let mut late = usage_after(&sandbox, early.restarts + 1500);
    let evidence = format!("{early:#?}\n{late:#?}");
    println!("{evidence}");

    assert!(late.log_bytes <= 3 << 10, "{evidence}");
    // The snapshot grows a little, because its counters gain digits.
    let snapshot = late.files.insert("snapshot.json".into(), early.files["snapshot.json"]);
    assert!(snapshot < Some(2 * early.files["snapshot.json"]), "{evidence}");
    assert_eq!(late.files, early.files);
    for process in 0..2 {
        // A client connection, a probe's connection or a sync may still be open.
        assert!(late.descriptors[process] <= early.descriptors[process] + 4, "{evidence}");
        assert!(late.heap[process] <= early.heap[process] + HEAP_SLACK, "{evidence}");
    }

    let journal = sandbox.home().join("runs/app/journal");
    wait_until("a snapshot near the journal's end", || {
        let snapshot: upkeep_testkit::Value =
            sandbox.read(journal.join("snapshot.json")).parse().unwrap();
        let end = journal.join("00000000000000000000.jsonl").metadata().unwrap().len();
        end.saturating_sub(snapshot["offset"].as_u64().unwrap()) <= 64 << 10
    });
}

#[test]
fn a_journal_that_goes_quiet_after_a_burst_gets_a_snapshot() {
    let sandbox = started(&idle("web", "replicas = 40"));
    let run = sandbox.json("status")["run"].as_str().unwrap().to_owned();
    let snapshot = sandbox.home().join("runs").join(run).join("journal/snapshot.json");
    wait_until("a short tail", || {
        let status = sandbox.json("status");
        let end: u64 =
            status["cursor"].as_str().unwrap().rsplit(':').next().unwrap().parse().unwrap();
        let stored: upkeep_testkit::Value = sandbox.read(&snapshot).parse().unwrap();
        end - stored["offset"].as_u64().unwrap() <= 16 << 10
    });
}
