//! Finding a project, telling projects apart, and reading their configs.

use std::os::unix::fs::symlink;

use upkeep_testkit::json;

use crate::configs::{idle, probed, task};
use crate::{project, sandbox, started};

#[test]
fn a_project_is_found_from_below_by_file_by_link_and_by_run() {
    let sandbox = started(&idle("web", ""));
    sandbox.touch("a/b/file");
    symlink(sandbox.dir(), sandbox.root().join("link")).unwrap();
    for (dir, flags) in [
        ("app/a/b", ""),
        ("link", ""),
        ("", "--file app/upkeep.toml"),
        ("", "--file link"),
        ("", "--run app"),
    ] {
        let up = sandbox.upkeep(&format!("up {flags}")).dir(sandbox.root().join(dir));
        up.ok().prints("web is already running");
    }
}

#[test]
fn a_second_checkout_gets_its_own_run_and_down_all_stops_both() {
    let config = format!("name = 'shop'\n{}", idle("web", "port = 'auto'"));
    let sandbox = started(&config);
    sandbox.write("../copy/upkeep.toml", config);
    let copy = sandbox.json("up --file ../copy");
    assert!(copy["run"].as_str().unwrap().starts_with("shop-"), "{copy}");
    assert_ne!(copy["nodes"][0]["port"], sandbox.port_of("web"));
    assert_eq!(sandbox.pids_of("fixture").len(), 2);

    sandbox.run("--run shop down --all").exits(2).says("names one");
    assert_eq!(sandbox.pids_of("fixture").len(), 2);

    let all = sandbox.json("status --all");
    assert_eq!([&all["runs"][0]["run"], &all["runs"][1]["run"]], [&json!("shop"), &copy["run"]]);
    let down = sandbox.upkeep("down --all --json").dir("/").ok().json();
    assert_eq!((&down["ok"], down["runs"].as_array().unwrap().len()), (&json!(true), 2));
    assert_eq!(sandbox.pids_of("fixture"), [0; 0]);
}

#[test]
fn a_run_that_cannot_be_read_hides_no_other() {
    let sandbox = started(&idle("web", ""));
    sandbox.write(sandbox.home().join("runs/broken/journal"), "not a folder");
    sandbox.run("status --all").exits(1).prints("web").says("broken");
    assert_eq!(sandbox.run("status --all --json").json()["unreadable"], json!(["broken"]));
}

#[test]
fn with_an_id_a_project_stays_the_same_one_when_it_moves() {
    let config = format!("id = 'shop-1'\n{}", idle("web", ""));
    let sandbox = started(&config);
    sandbox.write("../moved/upkeep.toml", config);
    assert_eq!(sandbox.json("up --file ../moved")["run"], "app");
    assert_eq!(sandbox.pids_of("fixture").len(), 1);
}

#[test]
fn the_home_defaults_to_the_state_folder_of_the_user() {
    let sandbox = project(&task("job", "true", ""));
    let state = sandbox.root().join("xdg");
    for (xdg, home) in [("", ".local/state/upkeep"), (state.to_str().unwrap(), "xdg/upkeep")] {
        let script = sandbox.shell("upkeep start job && upkeep daemon stop");
        script.without_env("UPKEEP_HOME").env("XDG_STATE_HOME", xdg).ok();
        assert!(sandbox.root().join(home).join("runs/app").is_dir());
    }
}

#[test]
fn check_prints_the_resolved_plan_and_changes_nothing() {
    let sandbox = project(&(task("job", "true", "") + &idle("web", "needs = 'job'")));
    sandbox.ok("check").prints("app is valid: 1 service, 1 task");
    let plan = sandbox.json("check");
    let nodes =
        plan["nodes"].as_array().unwrap().iter().map(|node| json!([node["name"], node["kind"]]));
    assert_eq!(nodes.collect::<Vec<_>>(), [json!(["job", "task"]), json!(["web", "service"])]);
    assert!(!sandbox.home().exists());
}

const BROKEN: &str = r#"[service.web]
run = "true"
restrat = "always"
needs = ["dbb"]
start_timeout = "5 parsecs"

[service.db]
run = "true"
needs = ["a"]

[task.a]
run = "true"
needs = ["db"]

[service."../up"]
run = "true"
"#;

#[test]
fn every_problem_of_a_config_is_listed_at_once_with_its_place() {
    let sandbox = project(BROKEN);
    for words in ["check", "up", "start web"] {
        let output = sandbox.run(words).exits(2).says("upkeep.toml:3:1").says("`restart`");
        let output = output.says("upkeep.toml:4:10").says("`db`").says("upkeep.toml:5:17");
        assert_eq!(output.says("upkeep.toml:15:10").says(" → ").omits("\x1b").stdout, "");
    }
    let problems = sandbox.run("check --json").exits(2).json()["problems"].take();
    assert_eq!((problems.as_array().unwrap().len(), &problems[0]["line"]), (5, &json!(3)));
    assert!(!sandbox.home().exists());
}

#[test]
fn files_with_a_bom_crlf_and_accents_just_work() {
    let sandbox = project("\u{feff}env_file = '.env'\r\n[task.'café']\r\nrun = 'echo $A,$B,é'\r\n");
    sandbox.write(".env", "\u{feff}# Hello\r\nexport A=\"déjà vu\" # again\r\nB='$x'\r\n");
    sandbox.ok("start café");
    assert_eq!(sandbox.log("café"), "déjà vu,$x,é\n");
}

#[test]
fn a_config_that_is_not_a_text_file_is_refused() {
    let sandbox = sandbox();
    sandbox.config(b"\x00\xff\xfe\x00");
    sandbox.run("up").exits(2).says("upkeep.toml");
    sandbox.shell("mkfifo pipe.toml").ok();
    sandbox.run("up --file pipe.toml").exits(2).says("pipe.toml");
}

#[test]
fn in_a_large_project_only_what_is_needed_starts() {
    let node = |number: u32| {
        let needs = if number == 0 { String::new() } else { format!("needs = 'n{}'", number / 2) };
        probed(&format!("n{number}"), "", &format!("ready.after = '1ms'\n{needs}"))
    };
    let sandbox = project(&(0..500).map(node).collect::<String>());
    assert_eq!(sandbox.json("up n499")["nodes"].as_array().unwrap().len(), 10);
    assert_eq!(sandbox.json("status")["nodes"].as_array().unwrap().len(), 500);
}
