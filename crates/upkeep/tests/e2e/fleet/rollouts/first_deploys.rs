//! Hosts on which a release has no version yet, or has only one that was taken back.

use upkeep_testkit::Value;
use upkeep_testkit::fleet::{Host, sample};

use super::fleet;

const NIGHTLY: &str = "run = 'true'\nschedule = '0 3 * * *'\n";

fn service(name: &str) -> String {
    format!("[service.{name}]\nrun = ['sleep', '600']\nready = {{ after = '50ms' }}\n")
}

/// The names of the nodes that are running or scheduled.
#[track_caller]
fn active(host: &Host) -> Vec<String> {
    let status = host.run("status --json").json();
    let is_active = |node: &&Value| node["state"] == "running" || !node["next_run"].is_null();
    let nodes = status["nodes"].as_array().unwrap().iter().filter(is_active);
    let mut names = Vec::from_iter(nodes.map(|node| node["name"].as_str().unwrap().to_owned()));
    names.sort();
    names
}

#[test]
fn a_first_version_that_was_taken_back_stays_stopped_while_the_rest_of_a_config_applies() {
    let report = format!("[task.report]\nrelease = 'app'\n{NIGHTLY}");
    let ops = fleet();
    let [web1, web2] = ["web1", "web2"].map(|name| ops.add_host(name, ""));
    ops.config(format!("{}{report}{}", sample::CONFIG, service("old")));
    ops.ok("fleet deploy --on web1");
    web2.break_version("1");
    ops.deploy("1").exits(4).prints("took back web1");
    assert_eq!(active(&web1), ["old"]);

    ops.config(format!("{}{report}{}[task.backup]\n{NIGHTLY}", sample::CONFIG, service("new")));
    ops.ok("fleet deploy --on web1");
    assert_eq!(active(&web1), ["backup", "new"]);

    web1.break_version("2");
    ops.run(&format!("{} --on web1", ops.publish("2"))).exits(1).prints("stopped again");
    assert_eq!(active(&web1), ["backup", "new"]);
    ops.ok(&format!("{} --on web1", ops.publish("3")));
    assert_eq!(active(&web1), ["api", "backup", "new", "report"]);
}
