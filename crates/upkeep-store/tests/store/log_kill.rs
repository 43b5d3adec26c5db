//! Kills a log's writer at random moments. Only on Linux: elsewhere the bytes pass through the
//! writer's memory, and a kill can lose a page there.

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::process::Stdio;
use std::time::{Duration, Instant};

use upkeep_store::log::Stream::Out;
use upkeep_store::log::{self, PumpOutcome, Retention, Start};

use crate::support::{Log, ROOMY, child_dir, rerun};

#[test]
fn killing_the_writer_at_any_moment_loses_no_byte() {
    let retention = Retention { max_size: 5000, keep: u32::MAX, ..ROOMY };
    if let Some(dir) = child_dir() {
        let mut writer = log::Writer::open(&dir, retention);
        while writer.pump(Out, io::stdin().as_fd(), None).unwrap() != PumpOutcome::Closed {}
        return;
    }
    let (_temp, log) = Log::new(retention);
    let written: String = (0..60_000).map(|number| format!("line {number}\n")).collect();
    let (pipe, mut feed) = io::pipe().unwrap();
    let deadline = Instant::now() + Duration::from_secs(120);
    let bytes = written.clone();
    std::thread::spawn(move || feed.write_all(bytes.as_bytes()));
    while log::end(&log.dir).out < written.len() as u64 {
        let before = log::end(&log.dir);
        let mut command = rerun("", &log.dir);
        command.stdin(pipe.try_clone().unwrap()).stdout(Stdio::null());
        let mut child = command.spawn().unwrap();
        while log::end(&log.dir) == before && Instant::now() < deadline {}
        child.kill().unwrap();
        child.wait().unwrap();
        assert!(Instant::now() < deadline, "the log stopped at {before:?}");
    }
    assert!(log.cat(Out) == written.as_bytes());
    assert_eq!(log.text(Start::Beginning), Vec::from_iter(written.lines()));
}
