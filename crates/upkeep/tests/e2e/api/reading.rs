//! The API's `GET` routes return the same data as the commands.

use upkeep_testkit::{Archive, Value, json, kill};

use super::{Api, WEB, each};
use crate::started;

#[test]
fn the_daemon_the_runs_and_a_status_are_as_the_commands_print_them() {
    let sandbox = started(&format!("{WEB}[gate.approve]\n[[alert]]\nrun = 'true'"));
    sandbox.ok("run approve --id ci --detach");
    sandbox.run("watch ci").exits(4);
    sandbox.ok("stop web");
    let api = Api::of(&sandbox);
    assert_eq!(api.get("daemon"), sandbox.json("daemon status"));
    assert_eq!(api.get("runs"), sandbox.json("runs"));
    // The API does not read the config.
    let mut status = sandbox.json("status");
    status["nodes"]
        .as_array_mut()
        .unwrap()
        .iter_mut()
        .for_each(|node| drop(node["differs"].take()));
    assert_eq!(api.get("runs/app"), status);
    assert_eq!(api.get("runs/ci"), sandbox.json("status --run ci"));
    assert_eq!(each(&api.get("runs/ci")["waiting"], "gate"), ["approve"]);
}

#[test]
fn a_run_that_cannot_be_read_is_named_and_hides_no_other() {
    let sandbox = started(WEB);
    sandbox.write(sandbox.home().join("runs/broken/journal"), "not a folder");
    let api = Api::of(&sandbox);
    let runs = api.get("runs");
    assert_eq!(
        (each(&runs["runs"], "run"), &runs["unreadable"]),
        (vec!["app", "upkeep-gateway"], &json!(["broken"]))
    );
    assert_eq!(runs, sandbox.ok("runs --json").says("broken").json());
    let metrics = api.text("/metrics");
    let is_readable = |run| value(&metrics, &format!(r#"run_readable{{run="{run}"}}"#));
    assert_eq!(["app", "broken"].map(is_readable), [1.0, 0.0]);
}

#[test]
fn an_upgrade_shows_in_the_status_and_the_metrics() {
    let sandbox = crate::project(
        "[service.api]\nrelease = 'app'\nrun = ['./api']\ncontrol = '${HOME}/api.sock'\n\
         [release.app]\nsettle = '0s'",
    );
    let program = "#!/bin/sh\nexec fixture control=$HOME/api.sock\n";
    sandbox.write("1.tar.gz", Archive::new().program("api", program).file("README", "").tar_gz());
    sandbox.ok("upgrade app 1.tar.gz --version 1.0");
    let api = Api::of(&sandbox);
    let status = api.get("runs/app");
    assert_eq!(status["releases"][0]["last_upgrade"], sandbox.json("upgrade app --status"));
    assert!(status["nodes"][0]["instance"].is_object());
    let metrics = api.text("/metrics");
    assert_eq!(value(&metrics, r#"release_info{run="app",release="app",version="1.0"}"#), 1.0);
    assert_eq!(value(&metrics, r#"release_needs_attention{run="app",release="app"}"#), 0.0);
}

#[test]
fn pages_of_events_add_up_to_what_monitor_prints() {
    let sandbox = started(&format!("{WEB}[task.say]\nrun = 'upkeep emit hello'"));
    sandbox.ok("start say");
    let api = Api::of(&sandbox);
    let (mut events, mut cursor) = (Vec::new(), json!("1:app:0"));
    loop {
        let path = format!("runs/app/events?limit=3&all=true&cursor={}", cursor.as_str().unwrap());
        let mut page = api.get(&path);
        cursor = page["cursor"].take();
        match page["events"].as_array().unwrap().as_slice() {
            [] => break,
            some @ ([_] | [_, _] | [_, _, _]) => events.extend_from_slice(some),
            more => panic!("{more:?}"),
        }
    }
    events.push(json!({"cursor": cursor}));
    assert_eq!(events, sandbox.ok("monitor --all --json").json_lines());

    let kinds =
        |query| each(&api.get(&format!("runs/app/events?{query}"))["events"], "kind").join(" ");
    assert_eq!(kinds("filter=kind=service-*,node=web"), "service-spawned service-started");
    assert_eq!([kinds("filter=kind=hello"), kinds("filter=kind=hello&all=true")], ["", "hello"]);
    assert_eq!(kinds("cursor=now"), "");
}

#[test]
fn logs_are_those_of_the_command_and_go_on_from_its_cursor() {
    let sandbox = started(
        "[service.web]\nrun = 'exec fixture lines=5 await=more print=a print=b print=c'\n\
         ready.output = 'line 5'\nreplicas = 2",
    );
    let api = Api::of(&sandbox);
    let page = api.get("runs/app/logs?node=web%232&lines=2");
    let mut lines = page["lines"].as_array().unwrap().clone();
    lines.push(json!({"cursor": page["cursor"]}));
    assert_eq!(lines, sandbox.ok("logs web#2 -n 2 --json").json_lines());
    assert_eq!(api.get("runs/app/logs")["lines"].as_array().unwrap().len(), 10);

    sandbox.touch("more");
    sandbox.wait_for_log("web#2", "c");
    let after = |page: &Value| {
        let cursor = page["cursor"].as_str().unwrap().replace('#', "%23");
        api.get(&format!("runs/app/logs?node=web%232&lines=2&cursor={cursor}"))
    };
    let next = after(&page);
    assert_eq!(each(&next["lines"], "line"), ["a", "b"]);
    assert_eq!(each(&after(&next)["lines"], "line"), ["c"]);
}

#[test]
fn the_metrics_follow_a_crash_and_stay_true_with_no_daemon() {
    let sandbox = started(WEB);
    let (api, first) = (Api::of(&sandbox), sandbox.pid("web"));
    let of_web = |metrics: &str, name| {
        value(metrics, &format!(r#"node_{name}{{run="app",node="web",kind="service"}}"#))
    };
    kill(first);
    let second = sandbox.wait_for_replacement("web", first);
    sandbox.wait_for_state("web", "running");
    let metrics = api.text("/metrics");
    assert_eq!(value(&metrics, "daemon_up"), 1.0);
    assert_eq!(
        ["running", "wanted", "restarts_total"].map(|name| of_web(&metrics, name)),
        [1.0; 3]
    );
    assert!(of_web(&metrics, "memory_bytes") > 0.0 && of_web(&metrics, "start_time_seconds") > 1e9);

    sandbox.ok("daemon stop");
    kill(second);
    sandbox.wait_for_state("web", "crashed");
    let metrics = api.text("/metrics");
    assert_eq!([value(&metrics, "daemon_up"), of_web(&metrics, "running")], [0.0; 2]);
    let state = r#"node_state{run="app",node="web",kind="service",state="crashed"}"#;
    assert_eq!(value(&metrics, state), 1.0);
}

#[test]
fn the_docs_list_the_routes_and_the_metrics() {
    let sandbox = started(WEB);
    let api = Api::of(&sandbox);
    let page = include_str!("../../../../../docs/reference/api.md");
    let (page, _) = page.split_once("### Fleet metrics").unwrap();
    let listed = |start: &[&str]| {
        let cells = page.lines().filter_map(|line| line.strip_prefix("| `")?.split('`').next());
        cells.filter(|cell| start.iter().any(|start| cell.starts_with(start))).collect::<Vec<_>>()
    };
    let paths = api.document["paths"].as_object().unwrap().iter();
    let routes = paths.flat_map(|(path, item)| {
        item.as_object()
            .unwrap()
            .keys()
            .map(move |method| format!("{} {path}", method.to_uppercase()))
    });
    assert_eq!(listed(&["GET ", "POST "]), routes.collect::<Vec<_>>());

    let metrics = api.text("/metrics");
    let names = metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next());
    assert_eq!(listed(&["upkeep_"]), names.collect::<Vec<_>>());
}

#[track_caller]
fn value(metrics: &str, series: &str) -> f64 {
    let found = metrics.lines().find_map(|line| line.strip_prefix(&format!("upkeep_{series} ")));
    found.unwrap_or_else(|| panic!("no {series} in\n{metrics}")).parse().unwrap()
}

#[test]
fn a_job_has_its_last_success_exit_code_and_duration_even_after_down() {
    let sandbox = started("[task.backup]\nrun = 'exit $(cat code)'\nschedule = '30 2 29 2 *'");
    let api = Api::of(&sandbox);
    let metric = |name: &str| -> Option<f64> {
        let series = format!(r#"upkeep_node_{name}{{run="app",node="backup",kind="task"}} "#);
        api.text("/metrics").lines().find_map(|line| line.strip_prefix(&series)?.parse().ok())
    };
    assert_eq!((metric("last_success_time_seconds"), metric("last_exit_code")), (Some(0.0), None));

    sandbox.write("code", "0");
    sandbox.ok("start backup");
    let success = metric("last_success_time_seconds");
    assert!(success > Some(0.0) && metric("next_run_time_seconds") > success);
    assert_eq!(metric("last_exit_code"), Some(0.0));

    sandbox.write("code", "3");
    sandbox.run("start backup").exits(1);
    let took_ms = sandbox.events_of("backup", "node-settled")[1].data["uptime_ms"].as_f64();
    sandbox.ok("down");
    sandbox.ok("up");
    assert_eq!(
        (metric("last_success_time_seconds"), metric("last_exit_code")),
        (success, Some(3.0))
    );
    assert_eq!(metric("last_duration_seconds"), took_ms.map(|ms| ms / 1000.0));
    assert_eq!(api.get("runs/app")["nodes"][0]["last_run"]["code"], 3);
}
