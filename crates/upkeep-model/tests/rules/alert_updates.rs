//! When a command replaces a run's alerts.

use upkeep_core::alert::{AlertSpec, AlertTarget, StoredAlerts};
use upkeep_core::{CommandLine, FileId, InheritEnv, StartMode, StartRequest};
use upkeep_model::alerts::AlertUpdate;
use upkeep_model::plan::Request;

use crate::bench::{Bench, service};
use crate::support;

/// An `up` of a config that has an alert for each script.
fn up(bench: &Bench, scripts: &[&str]) -> StartRequest {
    let alert = |script: &&str| AlertSpec {
        name: "pager".parse().expect("a valid name"),
        is_named: true,
        on: Default::default(),
        timeout: Default::default(),
        target: AlertTarget::Run(CommandLine::Shell(script.to_string())),
        inherit_env: InheritEnv::All,
        repeat: None,
        omits_output: false,
        heartbeat: None,
    };
    let mut plan = support::config(&bench.project, vec![support::node(&service("web", &[]))]);
    plan.alerts = scripts.iter().map(alert).collect();
    support::start(StartMode::Up, Vec::new(), Some(plan))
}

/// A project that is up with one alert, and that alert's side file.
fn with_alert() -> (Bench, Option<StoredAlerts>) {
    let mut bench = Bench::with(&[service("web", &[])]);
    let update = plan(&bench, Request::Start(&up(&bench, &["page"])), false, &None);
    let update = update.expect("the alert is new");
    let stored = update.stored.clone();
    bench.run.record(bench.now(), update.into_event(Some(FileId(9))));
    (bench, stored)
}

fn plan(
    bench: &Bench,
    request: Request,
    is_failing: bool,
    stored: &Option<StoredAlerts>,
) -> Option<AlertUpdate> {
    AlertUpdate::plan(bench.run.state(), &bench.context.files, request, is_failing, |_| {
        stored.clone()
    })
}

#[test]
fn an_unchanged_alert_is_stored_again_only_if_it_is_failing_or_damaged() {
    let (bench, stored) = with_alert();
    let same = up(&bench, &["page"]);
    assert!(plan(&bench, Request::Start(&same), false, &stored).is_none());
    for (is_failing, file) in [(true, &stored), (false, &None)] {
        let update = plan(&bench, Request::Start(&same), is_failing, file).expect("an update");
        assert_eq!(update.stored.map(|new| new.alerts), stored.clone().map(|old| old.alerts));
    }
}

#[test]
fn up_removes_an_alert_and_a_task_run_leaves_it_alone() {
    let (bench, stored) = with_alert();
    let (without, borrower) = (up(&bench, &[]), "ci".parse().expect("a valid name"));
    assert!(plan(&bench, Request::Lease(&without, &borrower), false, &stored).is_none());
    let update = plan(&bench, Request::Start(&without), false, &stored).expect("an update");
    assert_eq!(update.stored, None);
}
