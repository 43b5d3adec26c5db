//! The variables that a process gets.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use upkeep_testkit::{Sandbox, is_root, json, kill, mcp};

use crate::configs::{script, task};
use crate::{project, started};

fn dumping(name: &str, keys: &str) -> String {
    script(name, "env > $UPKEEP_NODE.env; exec ../bin/fixture print=ready", keys)
}

/// The environment of the latest process of a [`dumping`] service.
fn seen(sandbox: &Sandbox, name: &str) -> BTreeMap<String, String> {
    let dump = sandbox.read(format!("{name}.env"));
    let pairs = dump.lines().filter_map(|line| line.split_once('='));
    pairs.map(|(name, value)| (name.into(), value.into())).collect()
}

#[test]
fn each_layer_overrides_those_before_it() {
    let shared =
        "env_file = 'project.vars'\nenv = { C = 'project', D = 'project', E = 'project' }\n";
    let sandbox =
        project(&(shared.to_owned() + &dumping("web", "env_file = ['node.vars']\nenv.E = 'node'")));
    sandbox.write("project.vars", "B=project file\nC=project file\nD=project file\n");
    sandbox.write("node.vars", "D=node file\nE=node file\n");
    sandbox.shell("A=shell B=shell C=shell D=shell E=shell upkeep up").ok();
    let seen = seen(&sandbox, "web");
    let values = ["A", "B", "C", "D", "E"].map(|name| seen[name].as_str());
    assert_eq!(values, ["shell", "project file", "project", "node file", "node"]);
}

#[test]
fn upkeep_tells_each_process_where_it_is() {
    let sandbox = started(&(dumping("my-db", "port = 'auto'") + &dumping("web", "")));
    let (db, web, port) =
        (seen(&sandbox, "my-db"), seen(&sandbox, "web"), sandbox.port_of("my-db"));
    assert_eq!((web["UPKEEP_RUN"].as_str(), web["UPKEEP_NODE"].as_str()), ("app", "web"));
    assert_eq!(OsStr::new(&web["UPKEEP_HOME"]), sandbox.home());
    assert_eq!([&db["PORT"], &web["UPKEEP_PORT_MY_DB"]], [&port.to_string(); 2]);
    assert_eq!((web.get("PORT"), web.get("UPKEEP_REPLICA")), (None, None));
}

/// `web` names `WORD` in a template, and only inherits `OTHER`.
fn naming_word() -> Sandbox {
    let nodes = dumping("web", "") + &task("show", "echo $COPY", "");
    let sandbox = project(&format!("env.COPY = '${{WORD:-default}}'\n{nodes}"));
    sandbox.shell("WORD=first OTHER=first upkeep up").ok();
    sandbox
}

fn words(sandbox: &Sandbox) -> [String; 2] {
    ["COPY", "OTHER"].map(|name| seen(sandbox, "web").remove(name).unwrap_or_default())
}

#[test]
fn a_new_value_of_a_variable_that_a_template_names_is_a_change() {
    let sandbox = naming_word();
    let up = sandbox.shell("WORD=second OTHER=second upkeep up").ok().omits("second");
    up.says("restarting web: the inherited environment changed (WORD)");
    assert_eq!(words(&sandbox), ["second", "first"]);
    sandbox.shell("WORD=second OTHER=third upkeep up").ok().prints("web is already running");
    sandbox.shell("WORD=third upkeep restart web").ok();
    assert_eq!(words(&sandbox), ["third", "first"]);

    let pid = sandbox.pid("web");
    kill(pid);
    sandbox.wait_for_replacement("web", pid);
    assert_eq!(words(&sandbox), ["third", "first"]);
}

#[test]
fn the_callers_value_wins_in_start_run_and_exec_which_restart_nothing() {
    let sandbox = naming_word();
    let pid = sandbox.pid("web");
    let with = |words| sandbox.upkeep(words).env("WORD", "test").ok();
    with("exec web -- printenv COPY").prints("test");
    with("run show").prints("test");
    with("start web").says("config not applied to web");
    assert_eq!((sandbox.pid("web"), words(&sandbox)), (pid, ["first"; 2].map(String::from)));
    with("stop web");
    with("start web");
    assert_eq!(words(&sandbox), ["test", "first"]);
}

#[test]
fn a_value_that_is_given_to_one_node_reaches_no_other() {
    let old = [
        dumping("web", ""),
        dumping("once", "autostart = false"),
        task("show", "echo $COPY >shown", ""),
    ];
    let config = format!("env.COPY = '${{WORD:-default}}'\n{}", old.concat());
    let sandbox = project(&config);
    sandbox.shell("WORD=usual upkeep up && WORD=other upkeep start once show").ok();
    assert_eq!((&*seen(&sandbox, "once")["COPY"], &*sandbox.read("shown")), ("other", "other\n"));

    for command in ["run show", "start show"] {
        sandbox.ok(command);
        assert_eq!(sandbox.read("shown"), "usual\n", "{command}");
    }
    sandbox.config(config + &dumping("new", ""));
    sandbox.ok("up");
    assert_eq!(
        ["new", "once"].map(|name| seen(&sandbox, name)["COPY"].clone()),
        ["usual", "other"]
    );
}

#[test]
fn a_project_that_came_up_with_a_default_is_not_moved_off_it_by_another_node() {
    let tasks = ["report", "show"].map(|name| task(name, "echo $COPY >shown", "")).concat();
    let sandbox =
        started(&format!("env.COPY = '${{WORD:-default}}'\n{}{tasks}", dumping("web", "")));
    sandbox.shell("export WORD=other; upkeep start report && upkeep start extra -- fixture").ok();
    for command in ["run show", "start show", "start report"] {
        sandbox.ok(command);
        assert_eq!(sandbox.read("shown"), "default\n", "{command}");
    }
}

#[test]
fn a_task_runs_with_the_value_of_the_service_that_needs_it() {
    let nodes = [
        dumping("web", "needs = 'migrate'"),
        dumping("worker", ""),
        task("migrate", "echo $COPY >shown", ""),
    ];
    let config = |edit| {
        format!("env = {{ COPY = '${{WORD:-default}}', EDIT = {edit} }}\n{}", nodes.concat())
    };
    let sandbox = project(&config(1));
    sandbox.shell("WORD=usual upkeep up && WORD=other upkeep restart web").ok();
    sandbox.config(config(2));
    sandbox.ok("restart web").says("running migrate");
    assert_eq!((&*seen(&sandbox, "web")["COPY"], &*sandbox.read("shown")), ("other", "other\n"));
}

#[test]
fn a_template_with_no_default_gives_its_node_no_say_in_the_projects_value() {
    let show = task("show", "echo $OWN >shown", "env.OWN = '${WORD}'");
    let sandbox = project(&(dumping("web", "env.COPY = '${WORD:-default}'") + &show));
    sandbox.shell("WORD=usual upkeep up && WORD=other upkeep start show").ok();
    sandbox.ok("run show");
    assert_eq!(sandbox.read("shown"), "usual\n");
}

#[test]
fn a_variable_that_the_caller_lacks_keeps_its_stored_value_and_is_named() {
    let sandbox = naming_word();
    let kept = "keeping the stored value of WORD";
    sandbox.ok("restart web").says(kept).omits("first");
    assert_eq!(sandbox.json("up")["kept_variables"], json!(["WORD"]));
    assert_eq!(words(&sandbox), ["first"; 2]);
    sandbox.ok("exec web -- printenv COPY").prints("first").says(kept);
    sandbox.ok("run show").prints("first").says(kept);

    sandbox.config(sandbox.read("upkeep.toml") + &dumping("added", ""));
    sandbox.ok("up").says(kept).prints("web is already running");
    assert_eq!(seen(&sandbox, "added")["COPY"], "first");
}

#[test]
fn update_env_and_down_drop_what_is_stored() {
    for drop_it in
        ["upkeep up --update-env", "upkeep restart web --update-env", "upkeep down; upkeep up"]
    {
        let sandbox = naming_word();
        sandbox.shell(drop_it).ok().omits("keeping");
        assert_eq!(words(&sandbox), ["default", ""], "{drop_it}");
        sandbox.shell("upkeep up --update-env").ok().prints("web is already running");
    }
}

#[test]
fn path_alone_is_never_a_change() {
    let sandbox = started(&dumping("web", "env.PATH = 'bin:${PATH}'"));
    for words in ["up", "up --update-env"] {
        sandbox
            .shell(&format!("PATH=$PATH:/more upkeep {words}"))
            .ok()
            .prints("web is already running");
    }
    sandbox.shell("PATH=$PATH:/other upkeep restart web").ok();
    assert!(seen(&sandbox, "web")["PATH"].ends_with(":/other"));
}

#[test]
fn a_variable_in_the_path_of_an_env_file_follows_the_caller_and_is_kept() {
    let sandbox = project(&dumping("web", "env_file = '${STAGE:-dev}.vars'"));
    ["dev", "prod", "test"]
        .iter()
        .for_each(|name| sandbox.write(format!("{name}.vars"), format!("DB={name}")));
    sandbox.ok("up");
    sandbox.shell("STAGE=prod upkeep up").ok();
    sandbox.ok("restart web").says("keeping the stored value of STAGE");
    assert_eq!(seen(&sandbox, "web")["DB"], "prod");
    sandbox.shell("STAGE=test upkeep exec web -- printenv DB").ok().prints("test");
}

#[test]
fn e_overrides_every_layer_for_one_exec_or_run() {
    let keys = "env = { A = 'config', B = '${A}!' }";
    let sandbox = started(&(dumping("web", keys) + &task("show", "echo $A $B", keys)));
    sandbox.ok("run show -e A=x=y").prints("x=y x=y!");
    assert_eq!(sandbox.ok("exec web -e A=one -- printenv B").stdout, "one!\n");
    assert_eq!(sandbox.ok("exec web -- printenv B").stdout, "config!\n");
    sandbox.ok("run -e A=two -- printenv A").prints("two");
    sandbox.run("exec web -e A -- true").exits(2).says("NAME=VALUE");
    sandbox.run("run show -e UPKEEP_RUN=x").exits(2).says("set by upkeep itself");
}

#[test]
fn python_is_told_not_to_buffer_unless_the_variable_is_set() {
    let show = |name, keys| task(name, "echo \"[$PYTHONUNBUFFERED]\"", keys);
    let sandbox = project(&(show("plain", "") + &show("off", "env.PYTHONUNBUFFERED = ''")));
    let run = |words| sandbox.upkeep(words).without_env("PYTHONUNBUFFERED");
    run("run plain").ok().prints("[1]");
    run("run off").ok().prints("[]");
    run("run plain").env("PYTHONUNBUFFERED", "x").ok().prints("[x]");
}

#[test]
fn a_process_of_another_user_inherits_only_the_minimal_set() {
    // Only root can switch users. Others can name only themselves.
    let own = crate::sandbox().shell("id -u").ok().stdout;
    let (user, inherited) = if is_root() { ("4001", "") } else { (own.trim(), "secret") };
    let show = |name, keys| {
        task(
            name,
            "echo \"$TOKEN,$OWN,${PATH:+path}\"",
            &format!("user = {user}\nenv.OWN = 'own'\n{keys}"),
        )
    };
    let sandbox = project(&(show("default", "") + &show("all", "inherit_env = true")));
    sandbox.shell("TOKEN=secret upkeep start default all").ok();
    assert_eq!(sandbox.log("default"), format!("{inherited},own,path\n"));
    assert_eq!(sandbox.log("all"), "secret,own,path\n");
}

#[test]
fn an_mcp_server_gets_none_of_the_projects_variables_unless_its_table_names_them() {
    let server = |name: &str, keys| format!("[mcp.{name}]\nrun = 'exec fixture mcp'\n{keys}\n");
    let servers = [
        server("own", ""),
        server("shared", "share = true"),
        server("told", "env.SECRET = '${SECRET}'"),
    ];
    let sandbox = project(&("env_file = '.env'\n".to_owned() + &servers.concat()));
    sandbox.write(".env", "SECRET=from-the-file\n");
    let secret = |name: &str| {
        let mut client =
            mcp::Stdio::new(sandbox.upkeep(&format!("mcp connect {name}"))).initialized(json!({}));
        client.ok(mcp::tool(1, "whoami", json!({}))).to_string().contains("from-the-file")
    };
    assert_eq!(["own", "shared", "told"].map(secret), [false, false, true]);
    sandbox.run("exec shared -- printenv SECRET").exits(1);
}

#[test]
fn a_start_that_failed_does_not_keep_its_environment() {
    let sandbox = project(&script("web", "test $FIXED && exec fixture print=ready", ""));
    sandbox.run("up").exits(1);
    sandbox.upkeep("up").env("FIXED", "1").ok();
}

#[test]
fn a_node_inherits_from_its_own_caller_and_not_from_whoever_started_the_daemon() {
    let sandbox = project(&dumping("web", ""));
    sandbox.upkeep("daemon start").env("STRAY", "1").ok();
    sandbox.ok("up");
    assert_eq!(seen(&sandbox, "web").get("STRAY"), None);
}

#[test]
fn inherit_env_narrows_what_is_passed_on_and_not_what_templates_see() {
    let none = dumping("none", "env.COPY = '${A}'");
    let config = ["inherit_env = false\n", &none, &dumping("some", "inherit_env = ['A']")];
    let sandbox = project(&(config.concat() + &dumping("all", "inherit_env = true")));
    sandbox.shell("A=a B=b upkeep up").ok();
    let has = |name| ["A", "B"].map(|variable| seen(&sandbox, name).contains_key(variable));
    assert_eq!([has("none"), has("some"), has("all")], [[false; 2], [true, false], [true; 2]]);
    assert_eq!(seen(&sandbox, "none")["COPY"], "a");
}

#[test]
fn templates_expand_in_a_list_command_and_its_words_stay_words() {
    let words = "'${WORD}', '${NONE:-default}', '$${WORD}', '$WORD', '*', ''";
    let sandbox = project(&format!("[task.show]\nrun = ['printf', '[%s]', {words}]"));
    sandbox.upkeep("start show").env("WORD", "a b; $(c)").ok();
    assert_eq!(sandbox.log("show"), "[a b; $(c)][default][${WORD}][$WORD][*][]");
}

#[test]
fn a_list_command_is_looked_for_on_the_path_of_its_node() {
    let sandbox =
        project("[task.show]\nrun = ['mine', '-c', 'echo found']\nenv.PATH = 'tools:${PATH}'");
    sandbox.shell("mkdir tools; ln -s /bin/sh tools/mine").ok();
    sandbox.ok("start show");
    assert_eq!(sandbox.log("show"), "found\n");
}

#[test]
fn an_unset_variable_is_refused_before_anything_starts() {
    let sandbox = project(&dumping("web", "env.URL = 'db://${DB_HOST}'"));
    sandbox.run("up").exits(2).says("DB_HOST").says("upkeep.toml:4:");
    assert!(!sandbox.home().exists());
}

#[test]
fn a_value_that_is_not_utf8_arrives_as_it_is() {
    let sandbox = project("[task.show]\nrun = 'printf %s \"$ODD\"'");
    let odd = b"caf\xe9\n\x01";
    sandbox.upkeep("start show").env("ODD", OsStr::from_bytes(odd)).ok();
    assert_eq!(sandbox.ok("logs --raw show").raw_stdout, odd);
}

#[test]
fn a_project_started_from_inside_another_does_not_inherit_its_place() {
    let outer =
        script("outer", "cd inner && upkeep up && exec fixture print=ready", "port = 'auto'");
    let sandbox = project(&outer);
    sandbox.write("inner/upkeep.toml", dumping("web", "dir = '..'"));
    sandbox.ok("up");
    let seen = seen(&sandbox, "web");
    assert_eq!((seen["UPKEEP_RUN"].as_str(), seen.get("UPKEEP_PORT_OUTER")), ("inner", None));
    sandbox.ok("down");
    sandbox.ok("status --run inner").prints("1 running");
}
