//! What counts as the memory of a process tree.

use upkeep_testkit::{Sandbox, Value};

use crate::configs::script;
use crate::{UPKEEP, sandbox};

const LIMIT: u64 = 90_000_000;

/// Holds a string of 40 MB, and forks five copies that share it.
const SHARES: &str = "x=$(yes | head -c 40000000); for i in 1 2 3 4 5; do (sleep 600; :) & done
echo ready; wait";

/// Forks three copies, each of which then builds its own string of 40 MB.
const GROWS: &str = "for i in 1 2 3; do (x=$(yes | head -c 40000000); sleep 600; :) & done
echo ready; wait";

fn only_the_tree_that_shares_nothing_is_replaced(sandbox: &Sandbox, shell: &str) {
    let service = |name: &str, text: &str, keys: &str| {
        sandbox.write(format!("{name}.sh"), text);
        script(name, &format!("exec {shell} {name}.sh"), keys)
    };
    let limit = format!("max_memory = {LIMIT}");
    // By the time the daemon has measured `grows` twice, it has measured `shares` too.
    let grows = service("grows", GROWS, &format!("{limit}\nneeds = 'shares'"));
    sandbox.config(service("shares", SHARES, &limit) + &service("unlimited", SHARES, "") + &grows);
    sandbox.ok("up");
    sandbox.wait_for_events("grows", "service-over-memory", 2);
    assert!(sandbox.alarms().iter().all(|alarm| alarm == "grows service-over-memory"));
    for name in ["shares", "unlimited"] {
        let node: Value = sandbox.node(name);
        assert!((40_000_000..LIMIT).contains(&node["memory_bytes"].as_u64().unwrap()), "{node}");
    }
    sandbox.ok("monitor").prints(" using ").prints(" MiB, over its limit of 85 MiB");
}

#[test]
fn pages_that_forked_processes_share_count_once() {
    only_the_tree_that_shares_nothing_is_replaced(&sandbox(), "sh");
}

#[test]
fn they_count_once_also_in_processes_that_upkeep_may_not_inspect() {
    let sandbox = Sandbox::unprivileged(UPKEEP);
    // The kernel hides the memory map of an execute-only program.
    sandbox.shell("cp /bin/sh sh && chmod 111 sh").ok();
    only_the_tree_that_shares_nothing_is_replaced(&sandbox, "./sh");
}
