//! Keepers outlive upgrades, so what version 1 says, understands and records is pinned in `v1/`.
//! Those files never change.

use std::fs;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use upkeep_keeper::{Report, Request, record};
use upkeep_os::process;
use upkeep_os::signal::Signal;

use crate::harness::*;

crate::tests![
    each_request_keeps_the_form_that_a_first_keeper_reads,
    each_report_of_a_first_keeper_is_understood,
    the_record_of_a_first_keeper_is_taken_over,
];

/// Whether `new` says all that `old` does. It may add fields, since readers skip those.
fn covers(new: &Value, old: &Value) -> bool {
    match (new, old) {
        (Value::Object(new), Value::Object(old)) => {
            old.iter().all(|(key, old)| new.get(key).is_some_and(|new| covers(new, old)))
        }
        _ => new == old,
    }
}

fn assert_read_and_written_alike<T: Serialize + DeserializeOwned>(lines: &str) {
    for line in lines.lines() {
        let read: T = serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {line}"));
        let written = serde_json::to_value(read).unwrap();
        assert!(covers(&written, &serde_json::from_str(line).unwrap()), "{line}\nis now {written}");
    }
}

fn each_request_keeps_the_form_that_a_first_keeper_reads() {
    assert_read_and_written_alike::<Request>(include_str!("v1/requests.jsonl"));
}

fn each_report_of_a_first_keeper_is_understood() {
    assert_read_and_written_alike::<Report>(include_str!("v1/reports.jsonl"));
}

fn the_record_of_a_first_keeper_is_taken_over() {
    let mut instance = Instance::running("read x; echo on; read x");
    let main = instance.main();
    instance.kill_keeper();
    let record = include_str!("v1/keeper.json")
        .replace("$EPOCH", &process::epoch())
        .replace("$IDENTITY", &main.to_string())
        .replace("$MARK", instance.files("in")[0].file_stem().unwrap().to_str().unwrap());
    fs::write(instance.dir.join(record::FILE), record).unwrap();
    instance.link();
    let taken = instance.until(|_| true);
    assert_eq!((taken.number, taken.identity, taken.dropped), (7, Some(main), 5));

    // The record says that it has been asked already.
    instance.send(&Request::Terminate { incarnation: 7, signal: Signal::KILL, main_only: false });
    instance.sync();
    instance.nudge();
    instance.await_line("on");
}
