//! `description`, `tty`, and tasks that have only `needs`.

use std::path::Path;

use upkeep_config::{Error, load_text};
use upkeep_core::{Environment, Plan};

fn load(config: &str) -> Result<Plan, Error> {
    load_text(Path::new("upkeep.toml"), config, &Environment::default())
}

#[test]
fn the_projects_tty_is_for_services_and_tasks_that_set_none() {
    let plan = load(
        "tty = true\n[service.a]\nrun = 'x'\n[task.b]\nrun = 'x'\n[task.c]\nrun = 'x'\ntty = false\n\
         [task.d]\nneeds = 'b'\n[mcp.e]\nrun = 'x'",
    );
    let ttys = Vec::from_iter(plan.unwrap().nodes.iter().map(|node| node.policy.tty));
    assert_eq!(ttys, [true, true, false, false, false]);
}

#[test]
fn a_task_may_lack_a_command_only_if_it_has_needs_and_nothing_about_a_process() {
    let with = |keys: &str| load(&format!("[task.a]\nrun = 'x'\n[task.b]\n{keys}"));
    assert!(
        with("needs = 'a'\ndescription = 'All'\nprofiles = 'ci'").unwrap().nodes[1]
            .policy
            .has_only_needs
    );
    for keys in
        ["", "needs = []", "needs = 'a'\nenv.A = 1", "needs = 'a'\n[release.r]\nverify = 'b'"]
    {
        assert!(with(keys).unwrap_err().to_string().contains("has no `run`"), "{keys}");
    }
}

#[test]
fn a_description_is_one_short_line() {
    for text in ["a\\nb".to_owned(), "\\u001b[2J".into(), "x".repeat(257)] {
        let error = load(&format!("[gate.a]\ndescription = \"{text}\"")).unwrap_err();
        assert!(error.to_string().contains("one line of at most 256 bytes"), "{error}");
    }
}
