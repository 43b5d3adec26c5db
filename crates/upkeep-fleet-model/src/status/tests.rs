use serde_json::json;
use upkeep_core::initial_status;

use super::*;
use crate::order::Generation;
use crate::report::{OrderStatus, Outcome};
use crate::testing::{at, report_of, roster};

fn run(version: &str, state: State) -> Status {
    let mut node = initial_status("api".parse().unwrap(), Kind::Service, None);
    (node.state, node.wanted) = (state, true);
    let cursor = upkeep_core::Cursor::new("shop".parse().unwrap(), 0);
    let release = json!({"name": "app", "current": version, "proved": []});
    let status = json!({
        "run": "shop", "cursor": cursor, "nodes": [node], "waiting": [], "releases": [release],
    });
    serde_json::from_value(status).unwrap()
}

fn status(roster: &Roster) -> FleetStatus {
    FleetStatus::new("ops".into(), roster, &Projects::default(), &Selector::default())
}

#[test]
fn nothing_of_an_old_report_is_shown_but_its_time() {
    let mut roster = roster(1);
    report_of(&mut roster, "h0").report.runs = vec![run("1", State::Running)];
    assert_eq!(status(&roster).hosts[0].services_running, Some(1));

    roster.now = at(18);
    let status = status(&roster);
    assert_eq!(status.hosts[0].standing(), Standing::Unreachable);
    assert_eq!(status.hosts[0].last_report_at, Some(at(0)));
    assert_eq!((status.hosts[0].services_running, status.versions.len()), (None, 0));
    assert!(!json!(status).to_string().contains("api"));
}

#[test]
fn a_host_that_differs_from_most_has_drifted_and_trouble_ranks_above_that() {
    let mut roster = roster(4);
    let runs = [
        ("1", State::Running),
        ("1", State::Crashed),
        ("2", State::Running),
        ("1", State::Running),
    ];
    for (stored, (version, state)) in roster.reports.values_mut().zip(runs) {
        stored.report.runs = vec![run(version, state)];
    }
    let hosts = status(&roster).hosts;
    let standings = Vec::from_iter(hosts.iter().map(HostStatus::standing));
    use Standing::{Drifted, Healthy, InTrouble};
    assert_eq!(standings, [Healthy, InTrouble, Drifted, Healthy]);
    assert_eq!(hosts[1].problems, ["shop/api crashed"]);
    assert_eq!(hosts[2].drift, ["shop/app is at 2, not 1"]);
}

#[test]
fn a_host_on_which_a_deployed_project_is_stopped_is_not_healthy() {
    let mut roster = roster(1);
    let mut shop = run("1", State::Stopped);
    shop.nodes[0].wanted = false;
    let order = OrderStatus {
        generation: Generation(1),
        proof: Default::default(),
        outcome: Some(Outcome::Success),
        detail: String::new(),
        run: Some(shop.run.clone()),
    };
    report_of(&mut roster, "h0").report.runs = vec![shop.clone()];
    assert_eq!(status(&roster).hosts[0].standing(), Standing::Healthy);
    report_of(&mut roster, "h0").report.orders.insert(shop.run, order);
    assert_eq!(status(&roster).hosts[0].problems, ["shop is stopped"]);
}

#[test]
fn a_hosts_text_is_limited_and_cannot_control_a_terminal() {
    let mut roster = roster(1);
    let text = format!("a\n\x1b[2J{}", "b".repeat(100_000));
    report_of(&mut roster, "h0").report.unreadable = vec![text; 100];
    let problems = status(&roster).hosts.remove(0).problems;
    assert_eq!(problems.len(), 20);
    assert!(problems[0].len() < 1100 && !problems[0].contains(char::is_control));
}
