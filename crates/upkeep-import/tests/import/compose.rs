//! Importing process-compose files. A test's comment names the rule that it pins, by its file and
//! function under `src/` in process-compose 1.122.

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

/// loader/loader.go `loadProjectFromFile`: envsubst expands `${NAME}`, and not `$NAME`.
#[test]
fn a_process_keeps_its_meaning() {
    let folder = folder("process-compose.yaml", SAMPLE);
    let db = folder.warns(14, "`log_location`").node("db");
    assert_eq!(
        db["run"],
        json!(["bash", "-c", "db --dir ${DATA:-data} $$ $${LATER} $HOME é {{x}}"])
    );
    assert_eq!(db["env"]["PATH"], "bin:$PATH");
    assert_eq!(
        (&db["ready"]["http"], &db["start_timeout"]),
        (&json!("http://127.0.0.1:81/up"), &json!("61s"))
    );
    assert_eq!(
        (&db["health"]["every"], &db["health"]["on_silent"]),
        (&json!("30s"), &json!("restart"))
    );
    assert_eq!((&db["restart"], &db["restart_limit"]["total"]), (&json!("on-failure"), &json!(5)));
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
    process("command: x\nis_elevated: true").is_refused(4, "sudo -n");
    process("command: x {{range .A}}y{{end}}").is_refused(3, "write out the result");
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
fn a_process_that_wants_a_terminal_gets_one_even_if_it_is_a_task() {
    let awaited = "processes:\n  a: {command: x, is_tty: true}\n  \
                   b: {command: y, depends_on: {a: process_completed_successfully}}";
    assert_eq!(folder("a.yml", awaited).node("a")["tty"], true);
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

fn project(text: &str) -> Folder {
    folder("process-compose.yaml", text)
}

/// templater/templater.go `RenderProcess`.
#[test]
fn templates_are_rendered_in_the_environment_and_not_in_a_command_that_opts_out() {
    let lines =
        "command: x {{.V}}\nis_template_disabled: true\nvars: {V: v}\nenvironment: ['A={{.V}}']";
    let node = process(lines).node("a");
    assert_eq!((&node["run"][2], &node["env"]["A"]), (&json!("x {{.V}}"), &json!("v")));
}

/// templater/templater.go `render`, which uses Go's text/template.
#[test]
fn a_template_may_choose_between_values() {
    for (template, text) in [
        (r#"{{or .NONE .OFF "d"}}{{or .V "d"}}"#, "dv"),
        ("a {{- if .OFF}}b{{else -}} c{{end}}", "ac"),
        (r#"{{if eq .V "v"}}b{{else}}c{{end}}"#, "b"),
        ("{{`{{.V}}`}} {{.NONE}}", "{{.V}} <no value>"),
    ] {
        let folder = process(&format!("command: '{template}'\nvars: {{V: v, OFF: false}}"));
        assert_eq!(folder.node("a")["run"][2], text, "{template}");
    }
}

/// app/environment.go `buildProcessEnvironment`; loader/validators.go `validateProcessEnvFileExists`.
#[test]
fn an_env_file_starts_at_the_working_folder_and_may_be_missing() {
    let folder = process("command: x\nworking_dir: api\nenv_file: vars");
    folder.warns(5, "does not exist");
    assert_eq!(folder.with("api/vars", "A=1").node("a")["env"]["A"], "1");
}

/// godotenv 1.5.1, parser.go `extractVarValue` and `expandVariables`.
#[test]
fn an_env_file_expands_bare_names_from_its_own_lines() {
    let lines = "A: 1\nB=$A/${A}/$HOME/$a # note\nC='$A'\nD=\"\\$A\\n$$A\"";
    let node =
        process("command: x\nenv_file: vars").with("vars", lines).env("HOME", "/h").node("a");
    let expected =
        json!({"A": "1", "B": "${A}/${A}//$a", "C": "$A", "D": "$A\n${UPKEEP_UNSET:-$}${A}"});
    assert_eq!(node["env"], expected);
}

/// loader/extends.go `resolveProcessExtends`; loader/merger.go `mergeProcess`.
#[test]
fn a_process_extends_another_and_false_overrides_nothing() {
    let folder = project(
        "processes:\n  base: {entrypoint: [x], disabled: true, environment: [A=1, B=1]}\n  \
         b: {extends: base, entrypoint: [y], disabled: false, environment: [B=2]}\n  \
         c: {extends: b, is_disabled: 'false'}",
    );
    let (b, c) = (folder.node("b"), folder.node("c"));
    assert_eq!((&b["autostart"], &c["autostart"]), (&json!(false), &json!(true)));
    assert_eq!((&c["run"], &c["env"]), (&json!(["x", "y"]), &json!({"A": "1", "B": "2"})));
    process("extends: a").is_refused(3, "extends itself");
    process("extends: b").is_refused(3, "names no process");
}

/// loader/mutators.go `copyWorkingDirToProcesses`.
#[test]
fn the_processes_of_an_extended_file_run_in_its_folder() {
    let base = "processes: {a: {command: x}, b: {command: x, working_dir: sub}}";
    let text = project("extends: lib/base.yml").with("lib/base.yml", base).text();
    assert!(text.contains("dir = \"lib\"\n") && text.contains("dir = \"lib/sub\"\n"), "{text}");
}

/// app/project_runner.go `waitIfNeeded`; loader/mutators.go `cloneReplicas`; and in
/// types/process.go the zero value of `ProcessCondition`.
#[test]
fn each_condition_is_kept_and_a_replica_can_be_named() {
    let folder = project(
        "processes:\n  web: {command: x, replicas: 2}\n  seed: {command: x}\n  a:\n    command: x\n    \
         depends_on: {web-0: {condition: process_started}, web: {condition: process_healthy}, seed: {}}",
    );
    let needs = json!({"web-0": "started", "web-1": "ready", "seed": "ended"});
    assert_eq!(
        (&folder.node("a")["needs"], &folder.node("seed")["kind"]),
        (&needs, &json!("task"))
    );
}

/// health/probe.go `ValidateAndSetDefaults`; health/health_checks.go `healthCheckCompleted`;
/// app/process.go `onReadinessCheckEnd`.
#[test]
fn a_failed_readiness_probe_ends_a_process_that_is_not_restarted() {
    let probe = "{http_get: {port: 81}, initial_delay_seconds: 5, success_threshold: 2}";
    let folder = process(&format!("command: x\nreadiness_probe: {probe}"));
    let node = folder.node("a");
    assert_eq!((&node["ready"]["delay"], &node["start_timeout"]), (&json!("5s"), &json!("26s")));
    assert_eq!(
        (&node["health"]["on_silent"], &node["health"]["misses"]),
        (&json!("fail"), &json!(3))
    );
    assert_eq!(node["ready"]["follow_redirects"], true);
    assert_eq!(folder.convert().unwrap().warnings.len(), 0);
}

/// app/process.go `onLivenessCheckEnd`; app/daemon.go `notifyDaemonStopped`.
#[test]
fn a_liveness_probe_restarts_only_a_daemon() {
    let lines = "command: x\navailability: {restart: always}\nliveness_probe: {exec: {command: y}}";
    assert_eq!(process(lines).node("a")["health"]["on_silent"], "report");
    let daemon = process(&format!("{lines}\nis_daemon: true")).node("a");
    assert_eq!(
        (&daemon["health"]["on_silent"], &daemon["daemonizes"]),
        (&json!("restart"), &json!(true))
    );
}

/// app/process.go `waitUntilLogReady` and `stopProcess`, neither of which has a default timeout.
#[test]
fn a_log_line_and_a_stop_are_given_time() {
    let node = process("command: x\nready_log_line: up\nshutdown: {signal: 0}").node("a");
    assert_eq!((&node["start_timeout"], &node["stop"]["grace"]), (&json!(false), &json!("2m")));
}

/// loader/validators.go `validateMCPConfig`.
#[test]
fn an_mcp_tool_does_not_start_with_the_project() {
    assert_eq!(process("command: x\nmcp: {type: tool}").node("a")["autostart"], false);
}

/// app/project_runner.go `onProcessEnd` and `onProcessSkipped`.
#[test]
fn each_way_of_ending_the_project_is_kept_apart() {
    for (setting, ends) in [
        ("restart: exit_on_failure", json!(["failure"])),
        ("exit_on_end: true", json!(["failure", "success"])),
        ("exit_on_skipped: true", json!(["blocked"])),
    ] {
        assert_eq!(
            process(&format!("command: x\navailability: {{{setting}}}")).node("a")["critical"],
            ends
        );
    }
}

/// scheduler/scheduler.go `addJobInternal`.
#[test]
fn a_scheduled_process_is_a_task() {
    let node = |schedule| process(&format!("command: x\nschedule: {schedule}")).node("a");
    assert_eq!(node("{cron: '0 0 */2 * ?'}")["schedule"], "0 0 1-31/2 * *");
    let often = node("{interval: 1m30s, run_on_start: true}");
    assert_eq!(
        (&often["schedule"], &often["run_at_start"]),
        (&json!("@every 1m30s"), &json!(true))
    );
}

/// watcher/matcher.go `newMatcher`; loader/mutators.go `resolveWatchPaths`.
#[test]
fn watched_paths_start_at_the_working_folder() {
    let watch =
        "{disable_default_excludes: true, paths: [{path: src, include: ['*.go'], exclude: [a/b]}]}";
    let node = process(&format!("command: x\nworking_dir: api\nwatch: {watch}")).node("a");
    assert_eq!(node["restart_on_change"], json!(["api/src/**/*.go", "!api/src/a/b"]));
}

/// loader/loader.go `autoDiscoverComposeFile`.
#[test]
fn compose_yml_is_found_with_its_override_unless_it_is_dockers() {
    let ours = folder("compose.yml", "processes:\n  a: {command: x}");
    let ours = ours.with("compose.override.yaml", "processes:\n  a: {command: y}");
    assert_eq!(ours.node("a")["run"][2], "y");
    assert_eq!(upkeep_import::usual_files(ours.dir.path()).len(), 1);
    let dockers = folder("compose.yml", "services:\n  a: {image: x}");
    assert_eq!(upkeep_import::usual_files(dockers.dir.path()).len(), 0);
}

/// app/process.go `run`, which ends nothing after an exit, and `waitForStdOutErr`.
#[test]
fn what_a_command_puts_in_the_background_is_not_killed_when_it_returns() {
    let folder = project(
        "processes:\n  setup: {command: 'db start &'}\n  pair: {command: 'x & y &'}\n  \
         plain: {command: 'x && y # then z &', depends_on: {setup: {}}}",
    );
    assert_eq!(folder.node("setup")["leftovers"], "keep-on-success");
    assert_eq!(folder.node("pair")["daemonizes"], true);
    assert_eq!(folder.text().matches("daemonizes").count(), 1);
}

/// app/process.go `setUpProbes`, which only logs the error; app/environment.go.
#[test]
fn a_probe_with_no_check_and_a_variable_with_no_value_do_nothing() {
    let folder = process("command: x\nreadiness_probe: {command: y}\nenvironment: [HOME, A=1]");
    let node = folder.warns(4, "`exec.command`").warns(5, "sets nothing").node("a");
    assert_eq!(node["env"], json!({"A": "1"}));
    assert!(!folder.text().contains("ready."));
}

/// drone/envsubst, parse/parse.go `parseDefaultFunc`.
#[test]
fn a_default_may_have_a_variable_whose_value_stays_out_of_the_conversion() {
    let lines = "command: x\nenvironment: ['A=${X:-${Y:-y}/a}/b', 'B=${X:-$HOME}', 'C=${Y:?no}']";
    let unset = process(lines).env("Y", "hunter2");
    let expected = json!({"A": "${Y:-y}/a/b", "B": "${X:-$HOME}", "C": "${Y}"});
    assert_eq!(unset.warns(4, "X being unset").node("a")["env"], expected);
    assert!(!unset.text().contains("hunter2"));
    assert_eq!(unset.env("X", "x").node("a")["env"]["A"], "${X:-}/b");
    let deep = format!("{}{}", "${X:-".repeat(9999), "}".repeat(9999));
    process(&format!("command: x\nworking_dir: {deep}")).is_refused(4, "cannot expand");
}

/// loader/loader.go `loadProjectFromFile`, which expands variables before it parses.
#[test]
fn a_number_or_a_flag_from_an_unset_variable_has_its_default() {
    let folder = process("command: x\ndisabled: ${OFF}\nreplicas: ${COUNT}");
    assert_eq!(folder.warns(4, "current value of OFF").node("a")["autostart"], true);
    assert_eq!(folder.env("OFF", "true").node("a")["autostart"], false);
}

/// types/process.go `ProcessConfig`.
#[test]
fn a_service_keeps_its_namespace() {
    assert_eq!(process("command: x\nnamespace: back end").node("a")["namespace"], "back-end");
    process("command: x\nnamespace: [b, c]").warns(4, "only in one");
}

/// loader/loader.go `loadProjectFromFile`: the variables are filled in before the file is parsed.
#[test]
fn a_reference_does_not_see_the_environment_of_the_file() {
    let lines = "command: x ${A} ${B:-b} ${C} $$A\nenvironment: ['A=1', 'B=2', 'C=${C}', 'D=${A}']";
    let folder = process(lines).env("C", "secret");
    let node = folder.warns(3, "gets nothing for ${A}").node("a");
    assert_eq!((&node["run"][2], &node["env"]["D"]), (&json!("x  b ${C:-} $A"), &json!("")));
    process(lines).env("A", "outer").is_refused(3, "write $$A");

    let text = "environment: [A=1, 'B=${A:-b}']\nprocesses:\n  a: {command: 'x ${A:-a}'}";
    let project = crate::folder("process-compose.yaml", text);
    assert_eq!(project.warns(1, "its default").node("a")["run"][2], "x a");
}

/// app/process.go `stopProcess`.
#[test]
fn keys_that_stop_a_process_are_refused_unless_a_command_comes_first() {
    process("command: x\nshutdown: {send_keys: q}").is_refused(4, "`signal`");
    let node = process("command: x\nshutdown: {send_keys: q, command: halt}").node("a");
    assert_eq!(node["stop"]["run"][2], "halt");
}

/// types/graph.go `TransitiveDependents`.
#[test]
fn a_cascade_is_refused_if_there_is_a_dependent() {
    let watch = "command: x\nwatch: {paths: [{path: src}], cascade: true, debounce: 2s}";
    assert_eq!(process(watch).node("a")["watch_delay"], "2s");
    let a = format!("a: {{{}}}", watch.replace('\n', ", "));
    let b = "b: {command: y, depends_on: {a: {condition: process_started}}}";
    folder("process-compose.yaml", format!("processes:\n  {a}\n  {b}"))
        .is_refused(2, "same `watch`");
}

#[test]
fn a_setting_that_would_change_a_task_is_refused() {
    for setting in ["is_daemon: true", "watch: {paths: [{path: src}]}"] {
        let task = process(&format!("command: x\nschedule: {{interval: 1h}}\n{setting}"));
        task.is_refused(5, "is a task");
    }
}
