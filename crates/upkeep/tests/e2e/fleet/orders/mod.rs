//! What one host does with its orders. The tests send the orders themselves, with no rollout.

mod pair;

use std::fs;
use std::os::unix::fs::symlink;

use upkeep_core::RunId;
use upkeep_fleet::nats::{Expect, StreamKind};
use upkeep_fleet::operator::Fleet;
use upkeep_fleet::query::{self, Answer, Query};
use upkeep_fleet::signing::Signer;
use upkeep_fleet_model::Signed;
use upkeep_fleet_model::order::{
    Action, Artifact, CatchUp, Generation, Goal, IssuedOrder, Order, ReleaseVersion, daemon_project,
};
use upkeep_fleet_model::report::{Outcome, Report};
use upkeep_testkit::fleet::{Host, sample};
use upkeep_testkit::kill;

use self::pair::{Pair, config, deploy_config, order, take_back, web1};
use super::fleet;
use crate::UPKEEP;

const CACHE: &str = "[service.cache]\nrun = 'exec sleep 600'\n";

#[test]
fn a_corrupt_artifact_is_refused_and_changes_nothing() {
    let pair = Pair::new();
    let Pair { ops, host } = &pair;
    pair.obey(&pair.deploy(10, "1", ""), Outcome::Success);
    let pid = host.pid("api");
    let deploy = |generation, artifact| {
        let (name, version) = ("app".parse().unwrap(), "2".parse().unwrap());
        let release = Some(ReleaseVersion { name, version, artifact: Some(artifact) });
        let config = config(&format!("{}{CACHE}", sample::CONFIG));
        order(generation, Action::Deploy { config, release })
    };
    let good = sample::archive("2").tar_gz();
    ops.write("good.tar.gz", &good);
    ops.write("cut.tar.gz", &good[..good.len() / 2]);

    let altered = pair.upload("good.tar.gz", Some(&vec![0; good.len()]));
    pair.fail(&deploy(20, altered), "the artifact is corrupt");
    pair.fail(&deploy(30, pair.upload("cut.tar.gz", None)), "the archive is damaged");
    let astray = Artifact { file_name: "../x".into(), ..pair.upload("good.tar.gz", None) };
    pair.fail(&deploy(40, astray), "an artifact cannot be named");

    assert_eq!((host.pid("api"), host.read("upkeep.toml").as_str()), (pid, sample::CONFIG));
    assert_eq!(host.migrations(), ["1"]);
    let kept = fs::read_dir(host.home().join("fleet/projects/app/artifacts")).unwrap();
    assert_eq!(kept.count(), 1, "only the source of version 1 is kept");
}

#[test]
fn an_unsigned_forged_misdirected_or_old_order_is_refused_and_changes_nothing() {
    let pair = Pair::new();
    pair.obey(&deploy_config(20, CACHE), Outcome::Success);
    let pid = pair.host.pid("cache");
    let other = |generation| deploy_config(generation, "[service.other]\nrun = 'exec sleep 600'");
    // Stores a message in the place of the host's order, as a NATS server could.
    let refuse = |order: Order, sign: fn(&Fleet, &IssuedOrder) -> Signed, cause: &str| {
        pair.with_fleet(async |fleet| {
            let user_key = fleet.roster().await?.members[&web1()].user_key.clone();
            let subject = fleet.connection.subjects.order(&web1(), &order.project);
            let signed = sign(fleet, &IssuedOrder { order, user_key, proof: Signed::default() });
            let orders = fleet.connection.stream(StreamKind::Orders);
            Ok(orders.write(&subject, &signed, Expect::Anything).await?)
        });
        let is_refused =
            |report: &Report| report.refused.clone().filter(|it| it.cause.contains(cause));
        pair.wait_for_report(cause, is_refused);
    };
    let sign = |fleet: &Fleet, issued: &IssuedOrder| fleet.signer.sign(issued);
    let strip = |fleet: &Fleet, issued: &IssuedOrder| Signed {
        signature: String::new(),
        ..fleet.signer.sign(issued)
    };
    let forge = |fleet: &Fleet, issued: &IssuedOrder| {
        Signer::new(fleet.settings.id, &Signer::generate_key().unwrap()).unwrap().sign(issued)
    };
    refuse(other(30), strip, "not signed by the key of this fleet's operator");
    refuse(Order { host: "web2".parse().unwrap(), ..other(30) }, sign, "signed for app on web2");
    refuse(other(30), forge, "not signed by the key of this fleet's operator");
    // The generation outlives the agent.
    kill(pair.host.agent_pid());
    refuse(other(10), sign, "it is old: its generation is 10, and this host has accepted 20");
    pair.ops.run("fleet status").prints("it is old");
    assert_eq!((pair.host.pid("cache"), pair.host.read("upkeep.toml").as_str()), (pid, CACHE));

    let restart = order(30, Action::Restart { names: Vec::new() });
    pair.obey(&restart, Outcome::Success);
    assert_ne!(pair.host.pid("cache"), pid);
    assert_eq!(pair.wait_for_report("a report", |report| Some(report.refused.clone())), None);
}

#[test]
fn no_order_reaches_outside_the_root() {
    let pair = Pair::new();
    let (host, outside) = (&pair.host, pair.host.root().join("outside"));
    let own = format!("id = 'own'\n{CACHE}");
    host.write(outside.join("upkeep.toml"), &own);
    host.upkeep("up").dir(&outside).ok();
    symlink(&outside, host.fleet_root().join("link")).unwrap();

    let dirs = [outside.to_str().unwrap(), "../link/app", "new/../../../outside"];
    for (generation, dir) in (10..).zip(dirs) {
        pair.fail(&pair.deploy(generation, "1", &format!("dir = '{dir}'")), "is not inside");
    }
    pair.fail(&deploy_config(20, "id = 'own'"), "`id` is that of the project in");
    let through_link = Order { project: RunId::sanitized("link"), ..deploy_config(30, CACHE) };
    pair.fail(&through_link, "is not inside");
    let mut with_env_file = config(CACHE);
    with_env_file.files.insert("../../outside/.env".into(), "A=1".into());
    let action = Action::Deploy { config: with_env_file, release: None };
    pair.fail(&order(40, action), "a config must be one upkeep.toml");

    assert_eq!(fs::read_dir(&outside).unwrap().count(), 1);
    assert_eq!(host.read(outside.join("upkeep.toml")), own);
    assert!(!host.path("upkeep.toml").exists());
}

#[test]
fn a_killed_agent_and_daemon_repeat_no_migration_and_a_take_back_waits_for_the_upgrade() {
    let pair = Pair::new();
    let host = &pair.host;
    pair.obey(&pair.deploy(10, "1", CACHE), Outcome::Success);
    let cache = host.pid("cache");

    host.hold_migration("2");
    pair.send(&pair.deploy(20, "2", &format!("keep = 4\n{CACHE}")));
    host.wait_for_migration("2");
    pair.send(&take_back(20));
    kill(host.agent_pid());
    kill(host.daemon_pid());
    host.release_migration("2");
    let detail = pair.expect(&take_back(20), Outcome::Success);
    assert_eq!(detail, "version 2 of app is taken back");
    assert_eq!((host.served().as_str(), host.pid("cache")), ("1", cache));
    assert_eq!(host.migrations(), ["1", "2"]);
    assert_eq!(host.read("upkeep.toml"), format!("{}{CACHE}", sample::CONFIG));
}

#[test]
fn a_config_is_resolved_on_the_host_and_put_back_if_it_fails() {
    let pair = Pair::new();
    let host = &pair.host;
    let good = "env_file = 'host.env'\n[service.cache]\nrun = ['fixture', 'print=${WORD}']\n\
                ready = { output = 'hunter2' }\n";
    pair.fail(&deploy_config(10, good), "host.env");
    host.write("host.env", "WORD=hunter2");

    let ask =
        async |fleet: &Fleet| query::ask(fleet, &web1(), Query::Plan(deploy_config(0, good))).await;
    let Answer::Plan(plan) = pair.with_fleet(ask) else { panic!("the answer is not a plan") };
    let changes = plan.changes.unwrap().changes;
    let changes = Vec::from_iter(changes.iter().map(|it| format!("{} {}", it.action, it.node)));
    assert_eq!(changes, ["start cache"]);
    assert!(!host.path("upkeep.toml").exists());

    pair.obey(&deploy_config(20, good), Outcome::Success);
    let bad = "env_file = 'host.env'\n[service.cache]\nrun = 'echo no such word $WORD; exit 3'\n\
               ready = { output = 'up' }";
    let detail = pair.obey(&deploy_config(30, bad), Outcome::RolledBack);
    assert!(detail.starts_with("cache did not start"), "{detail}");
    assert!(detail.contains("no such word [redacted]"), "{detail}");
    assert_eq!(host.read("upkeep.toml"), good);
    host.wait_for_node("cache", "running", |node| node["state"] == "running");
}

#[test]
fn a_catch_up_starts_what_the_fleet_stopped_but_not_what_the_admin_stopped() {
    let pair = Pair::new();
    let host = &pair.host;
    let catch_up = |generation: u64, version| {
        let release = Some(pair.release(version));
        let goals =
            vec![Goal { generation: Generation(generation - 2), release, is_rollback: false }];
        let config = Some(config(&format!("{}{CACHE}", sample::CONFIG)));
        order(generation, Action::CatchUp(CatchUp { config, goals, take_backs: Vec::new() }))
    };
    pair.obey(&pair.deploy(10, "1", CACHE), Outcome::Success);
    pair.obey(&take_back(10), Outcome::Success);
    host.wait_for_node("api", "stopped", |node| node["state"] == "stopped");

    pair.obey(&catch_up(22, "2"), Outcome::Success);
    assert_eq!(host.served(), "2");
    host.wait_for_node("cache", "running", |node| node["state"] == "running");

    host.ok("down");
    let detail = pair.obey(&catch_up(32, "3"), Outcome::Held);
    assert!(detail.contains("app has been stopped on this host"), "{detail}");
    assert_eq!(host.migrations(), ["1", "2"]);
}

#[test]
fn a_service_that_needs_a_second_release_comes_and_goes_with_its_first_version() {
    let pair = Pair::new();
    let state_of = |node| pair.host.node(node)["state"].clone();
    let more = "[release.db]\ninstall = 'true'\nsettle = '100ms'\n\
                [service.db]\nrelease = 'db'\nrun = 'exec sleep 600'\n\
                [service.report]\nneeds = ['db']\nrun = 'exec sleep 600'\n";
    pair.obey(&pair.deploy(10, "1", more), Outcome::Success);
    assert_eq!(["db", "report"].map(state_of), ["stopped", "stopped"]);

    let (name, version) = ("db".parse().unwrap(), "16".parse().unwrap());
    let release = Some(ReleaseVersion { name, version, artifact: None });
    let config = config(&format!("{}{more}", sample::CONFIG));
    pair.obey(&order(20, Action::Deploy { config, release }), Outcome::Success);
    assert_eq!(["db", "report"].map(state_of), ["running", "running"]);
    pair.obey(&take_back(20), Outcome::Success);
    assert_eq!(["api", "db", "report"].map(state_of), ["running", "stopped", "stopped"]);
}

#[test]
fn an_upgrade_of_upkeep_restarts_the_agent_and_no_service() {
    let (ops, host) = (fleet(), Host::new(UPKEEP));
    let binary = host.root().join("bin/upkeep");
    fs::remove_file(&binary).unwrap();
    // A file that this process had open for writing could not be run, if another test forked.
    host.program("cp").arg(UPKEEP).arg(&binary).ok();
    host.join(&ops.invite("web1", "")).exits(0);
    let pair = Pair { ops, host };
    let Pair { ops, host } = &pair;
    pair.obey(&deploy_config(10, CACHE), Outcome::Success);
    let (cache, agent) = (host.pid("cache"), host.agent_pid());

    let script = format!("#!/bin/sh\nexec '{UPKEEP}' \"$@\"\n");
    ops.write("upkeep-new", &script);
    let version = env!("CARGO_PKG_VERSION").parse().unwrap();
    let action = Action::UpgradeDaemon { version, artifact: pair.upload("upkeep-new", None) };
    pair.obey(&Order { project: daemon_project(), ..order(20, action) }, Outcome::Success);
    assert_eq!(host.read(&binary), script);
    assert_ne!(host.agent_pid(), agent);
    assert_eq!(host.pid("cache"), cache);
}
