//! Secrets stay out of the journal, and out of everything that leaves the machine.

use std::fs;

use upkeep_testkit::Sandbox;

use crate::configs::probed;
use crate::project;

/// The journal and the daemon's log.
fn records(sandbox: &Sandbox) -> String {
    let log = fs::read_to_string(sandbox.home().join("daemon.log")).unwrap();
    sandbox.ok("monitor --json").stdout + &log
}

#[test]
fn no_argument_or_assignment_of_a_command_reaches_the_journal() {
    let url = "http://127.0.0.1:${PORT}/${UNSET:-hunter2}?token=hunter2";
    let probes = [
        r#"exec = "PGPASSWORD='a hunter2' false""#.to_owned(),
        r#"exec = "PGPASSWORD=$(echo hunter2 x) false""#.into(),
        r#"exec = ["PGPASSWORD=hunter2", "false"]"#.into(),
        r#"exec = ["psql -W hunter2"]"#.into(),
        format!("http = '{url}'"),
    ];
    let node = |(place, probe)| {
        probed(
            &format!("s{place}"),
            "",
            &format!("ready.{probe}\nport = 'auto'\nstart_timeout = '2s'"),
        )
    };
    let config: String = probes.iter().enumerate().map(node).collect();
    let sandbox = project(&(config + "[service.slip]\nrun = ['PASSWORD=hunter2 ./server']"));
    sandbox.run("up").exits(1).says("its probe `false`").says("`PASSWORD=…`").omits("hunter2");
    assert!(!records(&sandbox).contains("hunter2"));
}
