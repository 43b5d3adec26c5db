//! The keys of a node: their defaults, and the errors for invalid values.

use serde_json::{Value, json};
use upkeep_config::describe;
use upkeep_core::{CommandLine, Policy, Spec};

use crate::{assert_says, error, plan, web};

fn resolved(lines: &str) -> Value {
    describe(&plan(&web(lines)))["nodes"][0].take()
}

#[test]
fn a_node_with_only_a_command_has_every_default() {
    let node = plan(&web("")).nodes.remove(0);
    assert_eq!(node.policy, Policy::default());
    assert_eq!(node.spec, Spec::new(CommandLine::Shell("x".into())));
}

#[test]
fn every_key_reaches_the_plan() {
    let plan = plan(
        r#"
        name = "shop"
        id = "s1"
        boot = false
        inherit_env = ["PATH"]
        env = { SHARED = "hunter2" }
        [task.migrate]
        run = "./migrate"
        [service.web]
        run = ["server", "${PORT}"]
        needs = "migrate"
        dir = "/srv"
        env = { OWN = "hunter2" }
        port = 8000
        ready = { http = "/up", status = [401, 200], headers = { Authorization = "hunter2" } }
        start_timeout = "1.5s"
        health = { exec = "check", every = "1m", timeout = "3s", misses = 2, on_silent = "restart" }
        control = "web-${UPKEEP_REPLICA}.sock"
        restart = "always"
        backoff = { min = "150ms", max = "1h" }
        max_restarts = 4
        start_retries = 2
        pidfile = "web-${PORT}.pid"
        stop = { signal = "sigInt", to = "main", run = ["kill", "${UPKEEP_PID}"], grace = "0s", silent_grace = "1s", max_drain = "5s" }
        leftovers = "keep"
        log = { max_size = "1 MiB", keep = 2 }
        autostart = false
        critical = true
        replicas = 2
        user = "root"
        group = 4000
        umask = 0o027
        limits = { nofile = { soft = 64, hard = "unlimited" }, AS = "1KiB" }
        "#,
    );
    let described = describe(&plan);
    let mut expected = json!({
        "name": "web", "kind": "service", "run": ["server", "${PORT}"], "needs": ["migrate"],
        "dir": "/srv", "env": ["OWN"], "inherit_env": ["PATH"], "port": 8000,
        "ready": { "http": "/up", "status": [200, 401], "headers": ["Authorization"] },
        "start_timeout": "1500ms",
        "health": { "exec": "check", "every": "60s", "timeout": "3s", "misses": 2, "on_silent": "restart", "implied": false },
        "control": "web-${UPKEEP_REPLICA}.sock", "restart": "always",
        "backoff": { "min": "150ms", "max": "60m", "increase": null, "reset_after": "10s" }, "max_restarts": 4,
        "start_retries": 2, "pidfile": "web-${PORT}.pid",
        "stop": {
            "signal": "INT", "to": "main", "run": ["kill", "${UPKEEP_PID}"],
            "grace": "0s", "silent_grace": "1s", "max_drain": "5s",
        },
        "leftovers": "keep", "log": { "max_size": 1 << 20, "keep": 2 }, "autostart": false,
        "idle_stop": null, "release": null, "listen": null, "on_demand": false, "max_memory": null,
        "restart_on_change": [], "tty": false, "expose": null, "order": "stop-first",
        "rollout": { "pause": "11s", "before_stop": null, "after_ready": null },
        "critical": true, "replicas": 2, "user": "root", "group": "4000", "umask": "027",
        "limits": { "as": { "soft": 1024, "hard": null }, "nofile": { "soft": 64, "hard": "unlimited" } },
    });
    // One `json!` for all keys would pass the compiler's recursion limit.
    let defaults = json!({
        "nodejs": false, "env_defaults": true, "daemonizes": false, "namespace": "web",
        "profiles": [], "stateless": false,
        "priority": 999, "max_memory_of": "tree", "watch_gitignored": false, "timezone": null,
        "watch_delay": "200ms", "description": null,
        "restart_schedule": null, "restart_limit": null, "early_exit": "fail",
        "success_codes": [0], "no_restart_on": [],
    });
    expected.as_object_mut().unwrap().extend(defaults.as_object().unwrap().clone());
    assert_eq!(described["nodes"][1], expected);
    assert_eq!(described["nodes"][0]["kind"], "task");
    assert_eq!(described["nodes"][0]["dir"], plan.dir.to_str().unwrap());
    assert_eq!(described["nodes"][0].get("restart"), None);
    assert_eq!((plan.project.key.as_str(), plan.project.boot), ("id:s1", false));
    assert!(!described.to_string().contains("hunter2"));
}

#[test]
fn the_example_in_the_reference_is_valid() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/reference/config.md");
    let page = std::fs::read_to_string(path).unwrap();
    let example = page.split("```").find_map(|block| block.strip_prefix("toml")).unwrap();
    assert_eq!(plan(example).nodes.len(), 3);
}

#[test]
fn ready_defaults_to_the_control_socket_then_the_port_then_a_second() {
    assert_eq!(resolved("control = 's'\nport = 1")["ready"], json!({ "control": true }));
    assert_eq!(resolved("port = 'auto'")["ready"], json!({ "tcp": "${PORT}" }));
    assert_eq!(resolved("")["ready"], json!({ "after": "1s" }));
}

#[test]
fn health_without_a_probe_repeats_ready_or_asks_the_control_socket() {
    assert_eq!(resolved("ready.tcp = '[::1]:5'\nhealth = {}")["health"]["tcp"], "[::1]:5");
    assert_eq!(resolved("control = 's'\nready.notify = true")["health"]["control"], true);
    assert_eq!(resolved("control = 's'\nhealth = false")["health"], Value::Null);
    assert_eq!(resolved("health.notify = true")["health"]["notify"], true);
}

#[test]
fn a_default_gives_way_to_what_is_written() {
    assert_eq!(resolved("backoff.min = '2m'")["backoff"]["max"], "2m");
    assert_eq!(resolved("backoff.max = '10ms'")["backoff"]["min"], "10ms");
    assert_eq!(resolved("stop.grace = '5m'")["stop"]["max_drain"], "5m");
    assert_eq!(resolved("stop.max_drain = '3s'")["stop"]["grace"], "3s");
    assert_eq!(resolved("ready.after = '2m'")["start_timeout"], "3m");
}

#[test]
fn a_wrong_setting_is_one_problem_that_says_what_to_write() {
    for (lines, words) in [
        ("start_timeout = 30", "`start_timeout = \"30s\"`"),
        ("start_timeout = '30'", "`start_timeout = \"30s\"`"),
        ("start_timeout = '0s'", "above zero"),
        ("stop.grace = 'soon'", "such as 500ms"),
        ("stop = { grace = '9s', max_drain = '1s' }", "`max_drain` is shorter than `grace`"),
        ("stop.signal = 'TREM'", "no signal named `TREM`"),
        ("backoff = { min = '2s', max = '1s' }", "`max` is shorter than `min`"),
        ("restart = 'on_failure'", "did you mean `on-failure`?"),
        ("umask = 22", "`umask = \"022\"`"),
        ("umask = '099'", "from 000 to 777"),
        ("port = '8000'", "`port = 8000`"),
        ("port = 70000\nready.http = '/'", "from 1 to 65535"),
        ("port = 65535\nreplicas = 2", "up to 65536"),
        ("replicas = 1001", "from 1 to 1000"),
        ("replicas = 2\ncontrol = 's'", "${UPKEEP_REPLICA}"),
        ("ready = {}", "names no probe"),
        ("ready = { tcp = 1, exec = 'x' }", "takes one probe"),
        ("ready = { tcp = 1, status = 200 }", "requires an `http`"),
        ("ready.tcp = true", "has none"),
        ("ready.tcp = 'localhost'", "HOST:PORT"),
        ("ready.http = '/up'\nhealth = {}", "has none"),
        ("ready.http = 'localhost:80/up'", "http or https URL"),
        ("ready.http = 'http://localhost:99999/'", "http or https URL"),
        ("ready.output = '('", "unclosed group"),
        ("ready.output = '\\w{999}{999}'", "more than 2 MiB"),
        ("health = {}", "health = { exec ="),
        ("health.output = 'x'", "only as `ready.output`"),
        ("health = { tcp = 1, misses = 0 }", "from 1 to"),
        ("limits.nofiles = 1", "did you mean `nofile`?"),
        ("limits.cpu = '10m'", "no unit"),
        ("limits.core = -1", "unlimited"),
        ("limits.nofile = { soft = 2, hard = 1 }", "above `hard`"),
        ("log.max_size = 10", "from 1KiB to 1TiB"),
        ("log.keep = 0", "from 1 to 1000"),
        ("user = 'no-such-user-here'", "no user `no-such-user-here`"),
        ("dir = '~/src'", "${HOME}"),
        ("dir = \"a\\u0000\"", "NUL"),
        ("stop.run = []", "is empty"),
        ("stop.run = ' '", "is empty"),
        ("stop.run = ['sleep', 1]", "in quotes"),
        ("depends_on = []", "upkeep calls this `needs`"),
        ("start-timeout = '1s'", "did you mean `start_timeout`?"),
        ("grace = '1s'", "`stop.grace`"),
        ("name = 'x'", "above the first"),
        ("pty = true", "`tty`"),
    ] {
        assert_says(&error(web(lines)), words);
    }
}

#[test]
fn a_wrong_outline_is_one_problem_that_says_what_to_write() {
    for (config, words) in [
        ("[services.web]\nrun = 'x'", "[service.NAME]"),
        ("[[service]]\nrun = 'x'", "[service.NAME]"),
        ("[service]\nrun = 'x'", "[service.NAME]"),
        ("[service.web]\ncommand = 'x'", "upkeep calls this `run`"),
        ("[service.web]", "has no `run`"),
        ("[service.'my web']\nrun = 'x'", "try `my-web`"),
        ("[task.t]\nrun = 'x'\nport = 1", "only for services"),
        ("name = 'my shop'", "name = \"my-shop\""),
        ("service.a.run = 'x'\ntask.A.run = 'x'", "taken by the service `a`"),
        ("service.web.run = 'x'\ntask.t = { run = 'x', needs = 'wbe' }", "did you mean `web`?"),
        ("task.a = { run = 'x', needs = 'b' }\ntask.b = { run = 'x', needs = 'a' }", "a → b → a"),
        ("task.a = { run = 'x', needs = 'a' }", "a → a"),
    ] {
        assert_says(&error(config), words);
    }
}

#[test]
fn ports_may_clash_only_if_one_node_does_not_start_by_itself() {
    let pair =
        |second| format!("[service]\na-b = {{ run = 'x', port = 80, replicas = 3 }}\n{second}");
    assert_says(&error(pair("c = { run = 'x', port = 82 }")), "both use port 82");
    assert_says(&error(pair("a_b = { run = 'x', port = 83 }")), "UPKEEP_PORT_A_B");
    plan(&pair("a_b = { run = 'x', port = 82, autostart = false }"));
}

#[test]
fn the_schema_gives_each_kind_of_node_its_own_keys() {
    let schema = upkeep_config::schema();
    assert_eq!(schema["properties"]["task"]["additionalProperties"]["$ref"], "#/definitions/task");
    let (service, task) = (&schema["definitions"]["service"], &schema["definitions"]["task"]);
    assert_eq!((&service["required"], task.get("required")), (&json!(["run"]), None));
    assert_eq!(task["properties"]["retries"]["anyOf"][0]["maximum"], 10_000);
    assert_eq!(service["properties"].get("retries"), None);
    let restart = &service["properties"]["restart"];
    assert_eq!(restart["enum"], json!(["on-failure", "always", "never"]));
    assert!(restart["description"].as_str().unwrap().ends_with("Default: `\"on-failure\"`."));
}
