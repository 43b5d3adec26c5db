//! Job runners: input, output, cancellation and leftover processes.

use std::path::Path;

use upkeep_ipc::Connection;
use upkeep_keeper::protocol::MAX_OUTPUT;
use upkeep_keeper::{Job, JobOutcome};
use upkeep_os::launch::LaunchStep;

use crate::harness::*;
use crate::stopping::DETACH;

crate::tests![
    a_job_runner_feeds_its_command_and_keeps_the_end_of_its_output,
    a_command_that_ignores_its_input_still_finishes,
    a_job_runner_can_keep_stdout_apart_up_to_a_limit,
    a_job_runner_ends_what_its_command_leaves_behind,
    a_job_runner_can_spare_what_its_command_leaves_behind,
    a_closed_link_ends_the_jobs_tree,
    a_job_runner_says_why_its_command_cannot_run,
];

fn job(script: &str, dir: &Path) -> Job {
    Job { launch: shell(script, dir), stdin: Vec::new(), keep_leftovers: false, max_stdout: None }
}

fn begin(job: &Job) -> Connection {
    let connection = connection(fork_server().fork_job_runner().unwrap());
    connection.send(job).unwrap();
    connection
}

fn outcome(mut connection: Connection) -> JobOutcome {
    connection.receive().unwrap()
}

fn a_job_runner_feeds_its_command_and_keeps_the_end_of_its_output() {
    let job =
        Job { stdin: vec![b'x'; 500_000], ..job("cat; printf end >&2; exit 3", "/".as_ref()) };
    let output = "x".repeat(MAX_OUTPUT - 3) + "end";
    assert_eq!(
        outcome(begin(&job)),
        JobOutcome::Finished { exit: code(3), output, stdout: Vec::new() }
    );
}

fn a_job_runner_can_keep_stdout_apart_up_to_a_limit() {
    let run = |script| outcome(begin(&Job { max_stdout: Some(4), ..job(script, "/".as_ref()) }));
    let expected =
        JobOutcome::Finished { exit: code(0), output: "err".into(), stdout: "out".into() };
    assert_eq!(run("printf out; printf err >&2"), expected);
    assert!(matches!(run("exec yes"), JobOutcome::Finished { stdout, .. } if stdout == b"y\ny\ny"));
}

fn a_command_that_ignores_its_input_still_finishes() {
    let job = Job { stdin: vec![b'x'; 500_000], ..job("", "/".as_ref()) };
    assert_eq!(
        outcome(begin(&job)),
        JobOutcome::Finished { exit: code(0), output: String::new(), stdout: Vec::new() }
    );
}

fn a_job_runner_ends_what_its_command_leaves_behind() {
    let dir = tempfile::tempdir().unwrap();
    let link = begin(&job(&format!("mkfifo go; {DETACH}; read x < go"), dir.path()));
    let detached = process_in(&dir.path().join("detached"));
    std::fs::write(dir.path().join("go"), "\n").unwrap();
    assert!(matches!(outcome(link), JobOutcome::Finished { exit, .. } if exit == code(0)));
    assert!(!detached.is_alive());
}

fn a_job_runner_can_spare_what_its_command_leaves_behind() {
    let dir = tempfile::tempdir().unwrap();
    let script = "mkfifo go; (read x < go; echo late && : > survived) &";
    outcome(begin(&Job { keep_leftovers: true, ..job(script, dir.path()) }));
    std::fs::write(dir.path().join("go"), "\n").unwrap();
    eventually(|| dir.path().join("survived").exists().then_some(()));
}

fn a_closed_link_ends_the_jobs_tree() {
    let dir = tempfile::tempdir().unwrap();
    let link = begin(&job(&format!("echo $$ > main; {DETACH}; sleep 600"), dir.path()));
    let tree = ["main", "detached"].map(|name| process_in(&dir.path().join(name)));
    drop(link);
    tree.into_iter().for_each(await_end);
}

fn a_job_runner_says_why_its_command_cannot_run() {
    let link = begin(&job("", "/dev/null/nowhere".as_ref()));
    assert!(
        matches!(outcome(link), JobOutcome::Unlaunchable { error } if error.step == LaunchStep::Dir)
    );
}
