//! Rollouts that run to their end with no help.

use upkeep_testkit::fleet::{Host, sample};

use super::{deployed, states};
use crate::UPKEEP;

#[test]
fn a_failure_halts_the_rollout_and_takes_back_the_hosts_before_it() {
    let (ops, hosts) = deployed::<3>();
    hosts[1].break_version("2");
    let failed = ops.run(&format!("{} --json", ops.publish("2"))).exits(4).json();
    assert_eq!(states(&failed), ["taken-back", "failed", "waiting"]);
    assert_eq!(hosts.each_ref().map(|host| host.served()), ["1"; 3]);
    assert_eq!(hosts[2].migrations(), ["1"]);

    hosts[0].break_version("1");
    hosts[0].break_version("3");
    let critical = ops.deploy("3").exits(9);
    let critical = critical.says("`upkeep fleet logs --run app --on web1`");
    ops.ok("fleet logs --run app --on web1").prints("no such table");
    critical.prints("web1 ROLLBACK_CRITICAL_FAILED, and needs a person:\n  ");
}

#[test]
fn a_dry_run_shows_the_order_and_the_plans_and_changes_nothing() {
    let (ops, hosts) = deployed::<2>();
    let dry_run = format!("{} --dry-run", ops.publish("2"));
    ops.ok(&dry_run).prints("canary: web1\nbatch 1: web2\n").prints("restarting api");
    let planned = ops.json(&dry_run);
    assert_eq!((&planned["ok"], &planned["hosts"][1]["batch"]), (&true.into(), &1.into()));

    ops.config(format!("env_file = 'absent.env'\n{}", sample::CONFIG));
    ops.run(&dry_run).exits(1).prints("absent.env");
    assert_eq!(hosts.each_ref().map(|host| host.migrations()), [["1"]; 2]);
    assert_eq!(std::fs::read_dir(ops.path("ops/artifacts")).unwrap().count(), 1);
}

#[test]
fn a_rollback_a_restart_and_a_config_reach_only_the_chosen_hosts() {
    let (ops, [web1, web2]) = deployed();
    ops.run("fleet rollback app").exits(2).says("no earlier version of app");
    ops.ok(&format!("{} --on web1", ops.publish("2")));
    ops.ok("fleet rollback app --on web1").prints("rollback of app's app to version 1: succeeded");
    assert_eq!((web1.served(), web1.migrations()), ("1".into(), vec!["1".into(), "2".into()]));

    let before = [web1.pid("api"), web2.pid("api")];
    ops.ok("fleet restart api --on web2");
    assert_eq!([web1.pid("api") == before[0], web2.pid("api") == before[1]], [true, false]);
    ops.run("fleet restart apj").exits(1).prints("web1 FAILED");

    ops.config(format!("{}[task.extra]\nrun = 'true'\n", sample::CONFIG));
    ops.ok("fleet deploy --on web2");
    let has_extra = [&web1, &web2].map(|host| host.read("upkeep.toml").contains("extra"));
    assert_eq!(has_extra, [false, true]);
}

#[test]
fn an_unreachable_host_is_skipped_and_named_and_catches_up() {
    let (ops, [web1]) = deployed();
    let invite = ops.invite("web2", "role=web");
    ops.deploy("2").exits(5).prints("web2 skipped:\n  unreachable");
    assert_eq!(web1.served(), "2");

    let web2 = Host::new(UPKEEP);
    web2.join(&invite).exits(0);
    web2.wait_for_version("2");
    assert_eq!(web2.migrations(), ["2"]);
}

#[test]
fn a_deploy_sends_the_included_files_and_no_override_and_removes_those_that_are_gone() {
    let (ops, [host]) = deployed();
    ops.config(format!("include = 'apps/*/upkeep.toml'\n{}", sample::CONFIG));
    ops.write("apps/a/upkeep.toml", "[task.a]\nrun = 'true'");
    ops.write("apps/b/upkeep.toml", "[task.b]\nrun = 'true'");
    ops.write("upkeep.local.toml", "name = 'mine'");
    let is_on_host = |file: &str| host.fleet_root().join("app").join(file).exists();
    let files = ["apps/a/upkeep.toml", "apps/b/upkeep.toml", "upkeep.local.toml"];
    ops.ok("fleet deploy");
    assert_eq!(files.map(is_on_host), [true, true, false]);

    ops.remove("apps/b/upkeep.toml");
    ops.ok("fleet deploy");
    assert_eq!(files.map(is_on_host), [true, false, false]);
    ops.run("fleet deploy --file upkeep.toml --file upkeep.local.toml")
        .exits(2)
        .says("no override");
}
