//! How `upkeep top` starts and exits. Its keys and drawing have unit tests, and `cargo xtask top`.

use std::io::Write;

use crate::configs::idle;
use crate::{project, sandbox, started};

const OTHER_SCREEN: &str = "\x1b[?1049h";

#[test]
fn where_it_cannot_draw_it_says_why() {
    let sandbox = sandbox();
    sandbox.run("top").exits(2).says("stdout is not one").says("upkeep status --all");
    sandbox.run("top --json").exits(2).says("prints no JSON");
    for (script, why) in [
        ("upkeep top </dev/null", "stdin is not one"),
        ("TERM=dumb upkeep top", "TERM is `dumb`"),
        ("upkeep top --run nope", "no run named `nope`"),
    ] {
        let ended = sandbox.shell(script).spawn_on_terminal().finish();
        ended.exits(2).prints(why).omits(OTHER_SCREEN);
    }
}

#[test]
fn a_signal_gives_the_terminal_back_as_it_was_and_looking_makes_no_home() {
    let script = r#"modes=$(stty -g); echo before; sh -c 'echo $$ >>pids; exec upkeep top' &&
        test "$modes" = "$(stty -g)""#;
    let sandbox = sandbox();
    for (round, signal) in (1..).zip(["TERM", "HUP", "INT"]) {
        let shell = sandbox.shell(script).spawn_on_terminal();
        shell.wait_for_stdout("started");
        upkeep_testkit::signal(sandbox.wait_for_pids("pids", round)[round - 1], signal);
        assert_eq!(shell.finish().exits(0).prints(OTHER_SCREEN).screen(), "before");
    }
    assert!(!sandbox.home().exists());
}

#[test]
fn a_command_is_carried_out_even_if_q_follows_at_once() {
    let sandbox = started(&idle("web", ""));
    let (top, mut keyboard) = sandbox.upkeep("top").spawn_with_keyboard();
    top.wait_for_stdout("running");
    keyboard.write_all(b"jxyq").unwrap();
    top.finish().exits(0);
    sandbox.wait_for_state("web", "stopped");
}

#[test]
fn a_start_has_the_environment_of_the_last_try_and_not_that_of_top() {
    let sandbox = project(
        "[service.web]\nrun = 'test -e mended && echo \"mode $MODE\" && exec fixture print=up'\n\
         ready.output = 'up'\nrestart = 'never'",
    );
    sandbox.upkeep("up").env("MODE", "fast").run().exits(1);
    sandbox.touch("mended");
    let (top, mut keyboard) = sandbox.upkeep("top").env("MODE", "other").spawn_with_keyboard();
    top.wait_for_stdout("failed");
    keyboard.write_all(b"jsq").unwrap();
    top.finish().exits(0);
    sandbox.wait_for_log("web", "mode fast");
}
