//! A start has a timeout even when its keeper never answers.

use upkeep_core::State;

use crate::bench::{Bench, id, secs, web};

#[test]
fn a_start_for_which_no_keeper_answers_fails_at_its_timeout() {
    let mut bench = Bench::new();
    bench.unreachable.insert(id("web"));
    bench.up(&[web(|policy| policy.start_timeout = secs(20.0))]);
    bench.wait(60.0);
    assert_eq!(bench.times("service-start-failed"), [secs(20.0)]);
    assert_eq!(bench.state("web"), State::Failed);
}

#[test]
fn a_launch_that_its_keeper_never_reports_is_stopped_at_its_timeout() {
    let mut bench = Bench::new();
    bench.unreachable.insert(id("web"));
    bench.up(&[web(|policy| policy.start_timeout = secs(20.0))]);
    bench.send("web", upkeep_model::Input::KeeperConnected(None));
    bench.wait(60.0);
    assert_eq!(bench.times("node-stopping"), [secs(20.0)]);
    assert_eq!(bench.alarms(), ["stop-failed"]);
}
