//! Configs that are at or past a size limit.

use std::process::Command;

use upkeep_config::load;
use upkeep_core::MAX_INSTANCES;

use crate::{Folder, assert_says, error, inherited, plan, web};

/// Services that each have a port, and need and mention the next; the last is `n0`.
fn chain(length: usize, last_needs: &str) -> String {
    let link = |n: usize| {
        let m = n - 1;
        format!(
            "n{n} = {{ run = ['x', '${{UPKEEP_PORT_N{m}}}'], port = 'auto', needs = 'n{m}' }}\n"
        )
    };
    let links: String = (1..length).rev().map(link).collect();
    format!("[service]\n{links}n0 = {{ run = 'x', port = 'auto', needs = [{last_needs}] }}")
}

#[test]
fn the_longest_chain_loads_and_one_more_node_is_refused() {
    assert_eq!(plan(&chain(MAX_INSTANCES, "")).nodes.len(), MAX_INSTANCES);
    assert_says(&error(chain(MAX_INSTANCES + 1, "")), "at most 20000 instances");
}

#[test]
fn the_longest_cycle_is_one_problem() {
    assert_says(&error(chain(MAX_INSTANCES, "'n19999'")), "n1 → n0 → n19999");
}

#[test]
fn a_slip_in_every_node_of_the_largest_project_is_reported() {
    let error = error(chain(MAX_INSTANCES, "").replace("PORT_N", "PORT_M"));
    assert_eq!(error.problems().len() + error.omitted(), MAX_INSTANCES - 1);
}

#[test]
fn a_file_past_its_limit_is_refused() {
    let folder = Folder::new();
    folder.write(".env", "#".repeat((1 << 20) + 1));
    assert_says(&folder.load("env_file = '.env'").unwrap_err(), "limit of 1 MiB");
    assert_says(&error("#".repeat((16 << 20) + 1)), "limit of 16 MiB");
}

#[test]
fn a_small_config_cannot_grow_past_what_a_request_holds() {
    let folder = Folder::new();
    folder.write(".env", format!("A={}", "a".repeat(100_000)));
    for setting in ["env_file = '.env'", "dir = '${A}'"] {
        let nodes = (0..400).map(|n| format!("task.t{n} = {{ run = 'x', {setting} }}\n"));
        let config = format!("env_file = '.env'\n{}", nodes.collect::<String>());
        assert_says(&folder.load(config).unwrap_err(), "more than 32 MiB");
    }
}

#[test]
fn what_is_not_a_regular_file_is_refused_without_waiting() {
    let folder = Folder::new();
    let fifo = folder.path().join("fifo");
    assert!(Command::new("mkfifo").arg(&fifo).status().unwrap().success());
    for (path, words) in
        [(fifo, "a pipe"), (folder.path(), "a folder"), ("/dev/zero".into(), "device")]
    {
        assert_says(&load(&path, &inherited()).unwrap_err(), words);
        assert_says(&error(web(&format!("env_file = '{}'", path.display()))), words);
    }
}
