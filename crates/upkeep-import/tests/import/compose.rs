//! Importing process-compose files.

use serde_json::json;

use crate::{Folder, folder};

pub const SAMPLE: &str = r#"version: "0.5"
vars:
  WHO: é
processes:
  db:
    command: db --dir ${DATA:-data} $$$$ $${LATER} $HOME {{.WHO}} {{ "{{x}}" }}
    environment:
      - "PATH=bin:$PATH"
    readiness_probe:
      http_get: {port: 81, path: /up}
      period_seconds: 30
    availability: {restart: on_failure, max_restarts: 5}
    shutdown: {signal: 2, timeout_seconds: 3}
    log_location: db.log
  migrate:
    command: migrate
    availability:
      restart: no
    depends_on:
      db: {condition: process_healthy}
  web:
    command: serve 80{{.PC_REPLICA_NUM}}
    replicas: 2
    ready_log_line: up (ok)
    depends_on:
      migrate: {condition: process_completed_successfully}
"#;

fn process(lines: &str) -> Folder {
    let lines = lines.replace('\n', "\n    ");
    folder("process-compose.yaml", format!("processes:\n  a:\n    {lines}"))
}

#[test]
fn a_process_keeps_its_meaning() {
    let folder = folder("process-compose.yaml", SAMPLE);
    let db = folder.warns(14, "`log_location`").node("db");
    assert_eq!(
        db["run"],
        json!(["bash", "-c", "db --dir ${DATA:-data} $$ $${LATER} $HOME é {{x}}"])
    );
    assert_eq!(db["env"]["PATH"], "bin:${PATH:-}");
    assert_eq!(
        (&db["ready"]["http"], &db["start_timeout"]),
        (&json!("http://127.0.0.1:81/up"), &json!("90s"))
    );
    assert_eq!(
        (&db["health"]["every"], &db["health"]["on_silent"]),
        (&json!("30s"), &json!("restart"))
    );
    assert_eq!((&db["restart"], &db["max_restarts"]), (&json!("on-failure"), &json!(5)));
    assert_eq!((&db["stop"]["signal"], &db["stop"]["grace"]), (&json!("INT"), &json!("3s")));
}

#[test]
fn a_process_whose_end_is_awaited_is_a_task_and_each_replica_is_a_node() {
    let folder = folder("process-compose.yaml", SAMPLE);
    let (migrate, web) = (folder.node("migrate"), folder.node("web-1"));
    assert_eq!((&migrate["kind"], &migrate["needs"]), (&json!("task"), &json!(["db"])));
    assert_eq!((&web["run"][2], &web["needs"]), (&json!("serve 801"), &json!(["migrate"])));
    assert_eq!((&web["ready"]["output"], &web["restart"]), (&json!(r"up \(ok\)"), &json!("never")));
}

#[test]
fn dotenv_is_loaded_and_its_values_stay_out_of_the_conversion() {
    let folder = process("command: x ${KEY}\nshutdown:\n  timeout_seconds: ${WAIT}");
    let folder = folder.with(".env", "KEY=hunter2\nWAIT=7");
    assert_eq!(folder.warns(5, "current value of WAIT").node("a")["stop"]["grace"], "7s");
    assert!(!folder.text().contains("hunter2"));
}

#[test]
fn the_override_file_and_extends_are_merged() {
    let folder = process("command: first\nenvironment: [A=1, B=1]").with(
        "process-compose.override.yml",
        "extends: more.yml\nprocesses:\n  a:\n    environment: [B=2]",
    );
    let node = folder.with("more.yml", "processes: {a: {command: last}}").node("a");
    assert_eq!((&node["run"][2], &node["env"]), (&json!("last"), &json!({"A": "1", "B": "2"})));
    crate::folder("a.yml", "extends: a.yml").is_refused(1, "extends itself");
}

#[test]
fn what_would_run_differently_is_refused_with_what_to_write() {
    process("command: x\nis_daemon: true").is_refused(4, "stay in the foreground");
    process("command: x\nis_elevated: true").is_refused(4, "sudo -n");
    process("command: x {{if .A}}y{{end}}").is_refused(3, "write out the result");
    process("command: x\ndepends_on: {b: {}}").is_refused(4, "no process has that name");
    process("command: x\ndepends_on: {a: {}}").is_refused(4, "cannot be used");
    process("command: x\n\tworking_dir: y").is_refused(3, "not valid YAML");
}

#[test]
fn aliases_cannot_fill_memory_or_the_stack() {
    let wide = (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1));
    let deep = (1..9999).map(|n| format!("a{n}: &a{n} [*a{}]\n", n - 1));
    for (lines, why) in [(wide.collect::<String>(), "too large"), (deep.collect(), "nests")] {
        let error = folder("a.yml", format!("a0: &a0 x\n{lines}")).plan().unwrap_err();
        assert!(error.to_string().contains(why), "{error}");
    }
}

#[test]
fn a_process_that_wants_a_terminal_gets_one_unless_it_is_a_task() {
    let awaited = "processes:\n  a: {command: x, is_tty: true}\n  \
                   b: {command: y, depends_on: {a: process_completed_successfully}}";
    assert_eq!(folder("a.yml", awaited).warns(2, "so it is a task").node("a")["kind"], "task");
    assert_eq!(process("command: x\nis_tty: true").node("a")["tty"], true);
}

#[test]
fn the_folder_of_a_probe_starts_where_that_of_its_process_does() {
    let probe = |dir| {
        let exec = format!("readiness_probe: {{exec: {{command: y, working_dir: {dir}}}}}");
        process(&format!("command: x\nworking_dir: api\n{exec}"))
    };
    assert!(!probe("api").text().contains("cd "));
    assert!(probe("db").text().contains("cd ../db ||"));
}
