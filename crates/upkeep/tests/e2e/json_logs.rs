//! Log lines that are JSON objects.

use upkeep_testkit::Sandbox;

use crate::project;

const INFO: &str = r#"{"level":30,"msg":"listening","port":80}"#;
const ERROR: &str = r#"{"level":50,"msg":"query failed","req":{"url":"/cart"}}"#;

fn logged() -> Sandbox {
    let sandbox = project("[task.app]\nrun = 'cat lines'");
    sandbox.write("lines", format!("{INFO}\nplain\n{ERROR}\n"));
    sandbox.ok("run app");
    sandbox
}

#[test]
fn a_terminal_gets_a_readable_line_and_a_pipe_gets_the_json() {
    let sandbox = logged();
    let screen = sandbox.upkeep("logs app").spawn_on_terminal().finish().screen();
    assert!(screen.contains("ERROR query failed  req.url=/cart"), "{screen}");
    assert_eq!(sandbox.ok("logs app").lines(), [INFO, "plain", ERROR]);
    sandbox.ok("logs app --pretty").prints("INFO  listening  port=80\nplain\n");
}

#[test]
fn lines_are_filtered_by_all_of_the_fields() {
    let sandbox = logged();
    assert_eq!(sandbox.ok("logs app --field level>=warn").lines(), [ERROR]);
    assert_eq!(sandbox.ok("logs app --field port=80 -C 1").lines(), [INFO, "plain"]);
    assert!(sandbox.ok("logs app --field port=80 --field level=error").lines().is_empty());
    sandbox.run("logs app --field level").exits(2).says("KEY=VALUE");
}
