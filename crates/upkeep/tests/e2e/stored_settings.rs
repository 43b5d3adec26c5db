//! Nodes whose settings were stored by an earlier release. A new default does not count as a
//! change, and applies only once a command restarts the node.

use std::fs;

use upkeep_testkit::{Sandbox, Value, json, kill};

use crate::configs::{probed, task};
use crate::planning::changes;
use crate::project;

/// Rewrites the stored specs as the first release wrote them.
fn store_as_first_release(sandbox: &Sandbox) {
    sandbox.ok("daemon stop");
    for entry in fs::read_dir(sandbox.home().join("runs/app/private")).unwrap() {
        let path = entry.unwrap().path();
        let mut file: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        let Some(recipes) = file["value"].as_object_mut() else { continue };
        for assignment in recipes["env"].as_array_mut().unwrap() {
            assignment.as_object_mut().unwrap().remove("file");
        }
        for spec in recipes["specs"].as_object_mut().unwrap().values_mut() {
            spec.as_object_mut().unwrap().remove("defaults").unwrap();
            spec["inherit_env"] = json!("all");
        }
        fs::write(path, file.to_string()).unwrap();
    }
}

#[test]
fn new_defaults_are_no_change_and_wait_for_a_restart_by_a_command() {
    let web = probed("web", "print=\"[$PYTHONUNBUFFERED]\" http", "port = 'auto'\nneeds = 'setup'");
    let config = format!("env_file = '.env'\n{web}{}", task("setup", "\ntrue\ntrue\n", ""));
    let sandbox = project(&config.replace("needs", "health = false\nneeds"));
    sandbox.write(".env", "KEY=value\n");
    sandbox.upkeep("up").without_env("PYTHONUNBUFFERED").ok();
    store_as_first_release(&sandbox);
    sandbox.config(config);

    let pid = sandbox.pid("web");
    assert_eq!(sandbox.node("web")["differs"], json!([]));
    let up = sandbox.json("up");
    assert_eq!((changes(&up), &up["updated"]), (vec![], &json!([])));
    assert_eq!(sandbox.pid("web"), pid);
    kill(pid);
    sandbox.wait_for_replacement("web", pid);
    sandbox.ok("restart web");
    assert_eq!(sandbox.log("web"), "[1]\n[]\n[1]\n");
}
