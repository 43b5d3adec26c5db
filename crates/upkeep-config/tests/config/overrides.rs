//! Files that are merged over a config: `upkeep.local.toml`, and those of a repeated `--file`.

use upkeep_config::{describe, identify, identify_portable, load_with_overrides, origins};
use upkeep_core::Port;

use crate::{Folder, assert_says, inherited, positions, variable, web};

#[test]
fn tables_merge_by_key_and_lists_are_replaced() {
    let folder = Folder::new();
    folder.write(
        "upkeep.local.toml",
        "[service.web]\nenv.B = 3\nneeds = ['b']\nstop.grace = '1s'\n[task.b]\nrun = 'x'",
    );
    let keys = "env = { A = 1, B = 2 }\nneeds = ['a']\nstop.signal = 'INT'\n[task.a]\nrun = 'x'";
    let plan = folder.load(web(keys)).unwrap();
    assert_eq!([variable(&plan, "A"), variable(&plan, "B")], ["1", "3"]);
    let web = &describe(&plan)["nodes"][0];
    assert_eq!(web["needs"], serde_json::json!(["b"]));
    assert_eq!([&web["stop"]["signal"], &web["stop"]["grace"]], ["INT", "1s"]);
}

#[test]
fn another_kind_of_probe_replaces_the_whole_probe() {
    let folder = Folder::new();
    folder.write("upkeep.local.toml", "service.web.ready.tcp = true");
    let merged = folder.load(web("port = 80\nready = { http = '/', status = 204 }")).unwrap();
    let plain = crate::plan(&web("port = 80\nready.tcp = true"));
    assert_eq!(merged.nodes, plain.nodes);
}

#[test]
fn another_destination_replaces_that_of_a_log() {
    let folder = Folder::new();
    folder.write("upkeep.local.toml", "service.web.log.forward.command = 'cat'");
    let merged = folder.load(web("log = { keep = 2, forward.syslog = '/log' }")).unwrap();
    let plain = crate::plan(&web("log = { keep = 2, forward.command = 'cat' }"));
    assert_eq!(merged.nodes, plain.nodes);
}

#[test]
fn named_overrides_are_merged_in_order_after_the_local_file() {
    let folder = Folder::new();
    let config = folder.write("upkeep.toml", web("port = 1"));
    let [local, two, three] = [("upkeep.local.toml", 9), ("two.toml", 2), ("three.toml", 3)]
        .map(|(name, port)| folder.write(name, format!("service.web.port = {port}")));
    let port = |overrides: &[_]| {
        load_with_overrides(&config, overrides, &inherited()).unwrap().nodes[0].port
    };
    assert_eq!(port(&[]), Some(Port::Fixed(9)));
    assert_eq!(port(&[three, two.clone()]), Some(Port::Fixed(2)));
    assert_eq!(port(&[two, local]), Some(Port::Fixed(9)));
}

#[test]
fn each_problem_is_reported_in_its_own_file_without_its_secrets() {
    let folder = Folder::new();
    let local = "\n[service.web]\nenv = { A = 'hunter2', B = '${UNSET}' }\nport = 0";
    let local = folder.write("upkeep.local.toml", local);
    let error = folder.load(web("replicas = 0\nport = 80")).unwrap_err();
    assert_eq!(positions(&error), [(3, 12), (3, 29), (4, 8)], "{error}");
    let is_local = |index: usize| error.problems()[index].file.as_deref() == local.to_str();
    assert_eq!([0, 1, 2].map(is_local), [false, true, true]);
    assert!(error.to_string().contains("port = 0") && !error.to_string().contains("hunter2"));

    folder.write("upkeep.local.toml", "\n\nport: 1");
    let error = folder.load(web("")).unwrap_err();
    assert_says(&error, "not valid TOML");
    assert_eq!((error.problems()[0].file.as_deref(), positions(&error)[0].0), (local.to_str(), 3));
}

#[test]
fn the_local_file_can_name_the_project_and_a_named_override_cannot() {
    let folder = Folder::new();
    folder.write("upkeep.local.toml", "name = 'mine'\nid = 'my-copy'");
    let plan = folder.load("name = 'shop'\nboot = false").unwrap();
    let config = folder.path().join("upkeep.toml");
    assert_eq!((plan.project.name.as_str(), &*plan.project.key), ("mine", "id:my-copy"));
    assert_eq!(identify(&config).unwrap(), plan.project);
    assert_eq!(identify_portable(&config).unwrap().name.as_str(), "shop");

    let named = [folder.write("ci.toml", "id = 'ci'")];
    let error = load_with_overrides(&config, &named, &inherited()).unwrap_err();
    assert_says(&error, "only the first `--file` can set `id`");
}

#[test]
fn the_origin_of_a_value_is_the_last_file_that_sets_it() {
    let folder = Folder::new();
    let config = folder.write("upkeep.toml", web("port = 1\nenv.'a.b' = 1"));
    folder.write("upkeep.local.toml", "\nservice.web.port = 2");
    let found = origins(&config, &[]).unwrap().values;
    let found = found.iter().map(|it| (&*it.key, it.file.rsplit('/').next().unwrap(), it.line));
    let expected = [
        ("service.web.run", "upkeep.toml", 2),
        ("service.web.env.\"a.b\"", "upkeep.toml", 4),
        ("service.web.port", "upkeep.local.toml", 2),
    ];
    assert_eq!(Vec::from_iter(found), expected);
}
