//! Tests of the test harness itself.

use std::panic::{AssertUnwindSafe, catch_unwind};

use upkeep_testkit::{is_alive, kill};

use crate::started;

const WEB: &str = r#"
    [service.web]
    run = "fixture escape pid=pids; exec fixture http"
    port = "auto"
    ready = { http = "/" }
"#;

#[test]
fn a_sandbox_finds_its_processes_and_leaves_none() {
    let sandbox = started(WEB);
    let escaped = sandbox.wait_for_pids("pids", 1)[0];
    let pids = [escaped, sandbox.pid("web"), sandbox.keeper_pid("web"), sandbox.daemon_pid()];
    let found: Vec<u32> = sandbox.processes().iter().map(|process| process.pid).collect();
    assert!(pids.iter().all(|pid| found.contains(pid)), "{pids:?} are not all in {found:?}");
    drop(sandbox);
    assert!(!found.into_iter().any(is_alive));
}

#[test]
fn a_test_that_panics_leaves_no_process_even_with_the_daemon_dead() {
    let sandbox = started(WEB);
    let pids = [sandbox.pid("web"), sandbox.keeper_pid("web")];
    kill(sandbox.daemon_pid());
    let outcome = catch_unwind(AssertUnwindSafe(move || {
        let _dropped_by_the_panic = sandbox;
        panic!("on purpose");
    }));
    assert!(outcome.is_err() && !pids.into_iter().any(is_alive));
}
