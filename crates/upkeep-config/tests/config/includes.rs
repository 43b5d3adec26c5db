//! `include`, which makes several configs one project.

use std::collections::BTreeMap;

use upkeep_config::{Error, describe, including_config, load_portable, load_texts};
use upkeep_core::{EnvLayers, Environment, Plan, Port, ProcessRole, ResolvedEnv, StoredSpecs};

use crate::{Folder, assert_says, inherited, web};

const APPS: &str = "include = ['apps/*/upkeep.toml']\n";

fn task(name: &str) -> String {
    format!("[task.{name}]\nrun = 'x'\n")
}

fn names(plan: &Plan) -> Vec<&str> {
    plan.nodes.iter().map(|node| node.name.as_str()).collect()
}

fn resolve(plan: &Plan, name: &str, role: ProcessRole) -> ResolvedEnv {
    let node = plan.nodes.iter().find(|node| node.name.as_str() == name).unwrap();
    let specs = StoredSpecs { dir: plan.dir.clone(), env: plan.env.clone(), ..Default::default() };
    let layers =
        EnvLayers::new(specs.into(), node.spec.clone(), inherited(), Environment::default());
    EnvLayers { role, ..layers }.resolve().unwrap()
}

#[track_caller]
fn assert_at(error: &Error, file: &str, line: usize, words: &str) {
    assert_says(error, words);
    let problem = &error.problems()[0];
    assert!(problem.file.as_ref().unwrap().ends_with(file), "{error}");
    assert_eq!(problem.line, Some(line), "{error}");
}

#[test]
fn needs_and_ports_reach_across_files() {
    let folder = Folder::new();
    folder.write("apps/a/upkeep.toml", web("port = 80\nneeds = ['seed']"));
    folder.write("apps/b/upkeep.toml", task("b") + "needs = 'web'\nenv.P = '${UPKEEP_PORT_WEB}'");
    folder.write("apps/without-config/README", "");
    assert_eq!(names(&folder.load(APPS.to_owned() + &task("seed")).unwrap()), ["seed", "web", "b"]);
}

#[test]
fn a_files_paths_and_variables_are_those_of_its_own_nodes_and_includes() {
    let folder = Folder::new();
    let settings = "include = 'jobs/all.toml'\nenv_file = '.env'\nenv.TRAIL = '${TRAIL} api'\n";
    folder.write("apps/api/upkeep.toml", settings.to_owned() + &web("dir = 'src'"));
    folder.write("apps/api/.env", "KEY=secret");
    folder.write("apps/api/jobs/all.toml", task("job") + "env.TRAIL = '${TRAIL} job'");
    let plan = folder.load(format!("{APPS}env.TRAIL = 'root'\n{}", task("top"))).unwrap();
    let [top, web, job] = ["top", "web", "job"].map(|name| resolve(&plan, name, ProcessRole::Node));
    let trails = [&top, &web, &job].map(|node| node.env.get("TRAIL").unwrap());
    assert_eq!(trails, ["root", "root api", "root api job"]);
    assert_eq!([&top, &web, &job].map(|node| node.env.get("KEY").is_some()), [false, true, true]);
    let api = folder.path().join("apps/api");
    assert_eq!(
        [&top.dir, &web.dir, &job.dir],
        [&folder.path(), &api.join("src"), &api.join("jobs")]
    );
    assert_eq!(web.path(&"web.pid".parse().unwrap()).unwrap(), api.join("web.pid"));
    assert_eq!(describe(&plan)["nodes"][1]["dir"], api.join("src").to_str().unwrap());
}

#[test]
fn an_mcp_server_gets_only_those_of_its_files_variables_that_it_names() {
    let folder = Folder::new();
    let server = "env = { A = 1, B = 2 }\n[mcp.files]\nrun = 'x'\nenv.A = '${A}'";
    folder.write("apps/a/upkeep.toml", server);
    let env = resolve(&folder.load(APPS).unwrap(), "files", ProcessRole::SharedMcpServer).env;
    assert_eq!((env.get("A").is_some(), env.get("B").is_some()), (true, false));
}

#[test]
fn an_included_files_defaults_win_over_the_projects() {
    let folder = Folder::new();
    let nightly = task("nightly") + "schedule = '@daily'";
    folder.write(
        "apps/a/upkeep.toml",
        format!("inherit_env = false\ntty = true\ntimezone = 'UTC'\n{nightly}"),
    );
    let plan = folder.load(format!("{APPS}inherit_env = true\ntty = false")).unwrap();
    assert_eq!(plan.nodes[0].timezone.as_deref(), Some("UTC"));
    assert!(plan.nodes[0].policy.tty);
    assert_eq!(resolve(&plan, "nightly", ProcessRole::Node).env.get("TOKEN"), None);
}

#[test]
fn the_outer_local_file_wins_and_a_siblings_cannot_override() {
    let folder = Folder::new();
    folder.write("apps/a/upkeep.toml", web("port = 1"));
    folder.write("apps/a/upkeep.local.toml", "service.web = { port = 2, replicas = 2 }");
    folder.write("upkeep.local.toml", "service.web.port = 3");
    let web = folder.load(APPS).unwrap().nodes.remove(0);
    assert_eq!((web.port, web.replicas), (Some(Port::Fixed(3)), 2));
    assert_eq!(web.spec.folder, Some("apps/a".into()));

    folder.write("apps/b/upkeep.toml", "");
    folder.write("apps/b/upkeep.local.toml", "service.web.port = 4");
    assert_at(&folder.load(APPS).unwrap_err(), "b/upkeep.local.toml", 1, "declared twice");
}

#[test]
fn a_glob_skips_itself_local_files_hidden_folders_dependencies_and_exclusions() {
    let folder = Folder::new();
    folder.write("a/b/upkeep.toml", task("found"));
    for skipped in [".worktrees/x", "a/node_modules/x", "old/x"] {
        folder.write(&format!("{skipped}/upkeep.toml"), "broken");
    }
    folder.write("upkeep.local.toml", task("local"));
    let plan = folder.load("include = ['**/*.toml', 'a/../a/b/upkeep.toml', '!old']").unwrap();
    assert_eq!(names(&plan), ["local", "found"]);
}

#[test]
fn a_cycle_is_reported_at_the_include_that_closes_it() {
    let folder = Folder::new();
    folder.write("apps/a/upkeep.toml", "\ninclude = '../../upkeep.toml'");
    let cycle = "cycle: upkeep.toml → apps/a/upkeep.toml → upkeep.toml";
    assert_at(&folder.load(APPS).unwrap_err(), "apps/a/upkeep.toml", 2, cycle);
}

#[test]
fn a_name_that_is_declared_twice_is_reported_with_both_places() {
    let folder = Folder::new();
    folder.write("apps/a/upkeep.toml", web(""));
    for second in [web(""), task("WEB")] {
        folder.write("apps/b/upkeep.toml", format!("\n\n{second}"));
        assert_at(&folder.load(APPS).unwrap_err(), "b/upkeep.toml", 3, "apps/a/upkeep.toml:1");
    }
}

#[test]
fn a_bad_include_is_reported_at_its_item() {
    let folder = Folder::new();
    for (line, words) in [
        ("include = 'absent.toml'", "it does not exist"),
        ("include = 'absent/*.toml'", "matches no file"),
        ("include = 'apps/api'", "must end in `.toml`"),
        ("include = 'upkeep.local.toml'", "cannot be included"),
        ("include = '${STAGE}.toml'", "is expanded in `include`"),
        ("include = '[.toml'", "not a glob"),
        ("[include]", "not a table"),
        (&format!("include = [{}]", "'a.toml',".repeat(257)), "limit of 256 items"),
    ] {
        assert_at(&folder.load(format!("\n{line}")).unwrap_err(), "upkeep.toml", 2, words);
    }
    folder.write("apps/a/upkeep.toml", "name = 'ignored'\nboot = false");
    assert_at(&folder.load(APPS).unwrap_err(), "a/upkeep.toml", 2, "cannot have `boot`");
}

#[test]
fn includes_have_limits_on_their_number_depth_and_search() {
    let folder = Folder::new();
    for number in 1..=1000 {
        folder.write(&format!("many/{number}.toml"), "");
    }
    folder.load("include = 'many/*.toml'").unwrap();
    let repeated = format!("include = [{}]", "'many/1?.toml',".repeat(100));
    assert_at(&folder.load(repeated).unwrap_err(), "upkeep.toml", 1, "limit of 100000 files");
    folder.write("many/0.toml", "");
    let error = folder.load("include = 'many/*.toml'").unwrap_err();
    assert_at(&error, "upkeep.toml", 1, "limit of 1000 files");

    for number in 1..=16 {
        folder.write(&format!("many/{number}.toml"), format!("include = '{}.toml'", number + 1));
    }
    folder.load("include = 'many/2.toml'").unwrap();
    assert_at(&folder.load("include = 'many/1.toml'").unwrap_err(), "16.toml", 1, "limit of 16");
}

#[test]
fn an_included_config_belongs_to_the_outermost_project_even_if_that_is_invalid() {
    let folder = Folder::new();
    let root = folder.write("upkeep.toml", format!("{APPS}[service.web]\nnot TOML"));
    folder.write("apps/a/upkeep.toml", "include = 'b/upkeep.toml'");
    let nested = folder.write("apps/a/b/upkeep.toml", "");
    let unrelated = folder.write("tools/upkeep.toml", "");
    assert_eq!(including_config(&nested).unwrap(), root);
    assert_eq!(including_config(&unrelated).unwrap(), unrelated);

    folder.write("upkeep.toml", "include = ['apps/*/upkeep.toml'");
    assert_says(&including_config(&nested).unwrap_err(), "has errors, and may include");
}

#[test]
fn a_portable_config_has_its_includes_and_no_local_file() {
    let (here, there) = (Folder::new(), Folder::new());
    let root = here.write("upkeep.toml", APPS);
    here.write("apps/a/upkeep.toml", web("port = 1\nenv_file = '${STAGE}.env'"));
    here.write("apps/a/upkeep.local.toml", "service.web.port = 2");
    let portable = load_portable(&root, &inherited()).unwrap();
    assert_eq!(Vec::from_iter(portable.texts.keys()), ["apps/a/upkeep.toml", "upkeep.toml"]);
    assert_eq!(portable.env_files[0].as_str(), "apps/a/${STAGE}.env");

    there.write("apps/a/dev.env", "");
    let target = there.path().join("upkeep.toml");
    let load = |texts: &BTreeMap<_, _>| load_texts(&target, texts, &[], &inherited());
    assert_eq!(load(&portable.texts).unwrap().nodes[0].port, Some(Port::Fixed(1)));
    let mut texts = portable.texts;
    texts.insert("Cargo.toml".into(), String::new());
    assert_says(&load(&texts).unwrap_err(), "does not include");

    let outside = here.write("apps/b/upkeep.toml", "include = '../a/upkeep.toml'");
    assert_says(
        &load_portable(&outside, &inherited()).unwrap_err(),
        "outside the project's folder",
    );
}

#[test]
fn a_local_file_that_cannot_be_read_does_not_hide_the_including_project() {
    let folder = Folder::new();
    let outer = folder.write("upkeep.toml", "include = 'api/upkeep.toml'");
    let inner = folder.write("api/upkeep.toml", "");
    std::fs::create_dir(folder.path().join("upkeep.local.toml")).unwrap();
    assert_eq!(including_config(&inner).unwrap(), outer);
}
