//! The order of variables, and the expansion of templates.

use crate::{Folder, assert_says, error, plan, positions, variable, web};

#[test]
fn entries_use_each_other_in_any_order_and_reordering_is_no_change() {
    let one = plan(&web("env = { A = '${Z}/a', Z = 'z', M = 1.10, B = true }"));
    let other = plan(&web("env = { B = true, M = 1.10, Z = 'z', A = '${Z}/a' }"));
    assert_eq!(one.nodes, other.nodes);
    assert_eq!(["A", "M", "B"].map(|name| variable(&one, name)), ["z/a", "1.10", "true"]);
}

#[test]
fn each_layer_builds_on_the_one_below() {
    let folder = Folder::new();
    folder.write("dev.env", "PATH=1:${PATH}");
    folder.write("web.env", "PATH=3:${PATH}\nPORT=9");
    let node = web("port = 8000\nenv_file = ['web.env']\nenv.PATH = '4:${PATH}:${PORT}'");
    let plan =
        folder.load(format!("env_file = '${{STAGE}}.env'\nenv.PATH = '2:${{PATH}}'\n{node}"));
    assert_eq!(variable(&plan.unwrap(), "PATH"), "4:3:2:1:/bin:8000");
}

#[test]
fn each_unset_variable_is_reported_where_it_is_used() {
    let error = error(web("stop.run = ['é${ONE}', '${PATH}${TWO}${THREE}${FOUR:-4}']"));
    assert_eq!(positions(&error), [(3, 15), (3, 32), (3, 38)]);
}

#[test]
fn a_template_can_use_what_upkeep_sets_for_that_node() {
    let all = "${PORT}${UPKEEP_PORT_WEB}${UPKEEP_RUN}${UPKEEP_NODE}${UPKEEP_HOME}${UPKEEP_REPLICA}";
    plan(&web(&format!("port = 1\nreplicas = 2\nenv.A = '{all}'\nstop.run = ['${{PWD}}']")));
    assert_says(&error(web("dir = '${PORT}'")), "`web` has no `port`");
    assert_says(&error(web("dir = '${UPKEEP_REPLICA}'")), "has no replicas");
    assert_says(&error(web("port = 1\ndir = '${UPKEEP_PORT_WBE}'")), "`UPKEEP_PORT_WEB`?");
}

#[test]
fn a_shared_variable_must_expand_for_every_node() {
    let config = format!("env.URL = ':${{PORT}}'\n{}", web("port = 1"));
    plan(&config);
    assert_says(&error(config + "[task.t]\nrun = 'x'"), "`t` has no `port`");
}

#[test]
fn a_wrong_variable_is_one_problem() {
    for (lines, words) in [
        ("env = { A = '${B}', B = '${A}' }\ndir = '${A}'", "A → B → A"),
        ("env.A = '${A}'", "A is not set"),
        ("env.A = '${'\ndir = '${A}'", "never closed"),
        ("env.A = ['x']", "not a list"),
        ("env = ['A=b']", "env = { NAME"),
        ("env.UPKEEP_RUN = 'x'", "set by upkeep"),
        ("port = 1\nenv.PORT = 2", "set by upkeep"),
        ("env_file = 'gone.env'\ndir = '${FROM_IT}'", "does not exist"),
        ("inherit_env = ['AWS_*']", "whole names"),
    ] {
        assert_says(&error(web(lines)), words);
    }
}
