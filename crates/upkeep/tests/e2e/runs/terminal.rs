//! The terminal of the task that `run` names, and `tty` on tasks.

use std::io::Write;

use upkeep_testkit::{kill, resize, wait_until};

use super::{count, states};
use crate::project;

/// A task with a prompt that runs each input line, like a debugger.
const PROMPT: &str = "[task.debug]\nrun = '''\
    trap 'echo caught' INT; while printf 'dbg> '; do read -r line && eval \"$line\"; done'''\n";

/// Prints which of the standard streams are terminals.
const STREAMS: &str =
    "run = 'for n in 0 1 2; do test -t $n && t=$t$n; done; echo \"$UPKEEP_NODE:$t.\"'";

#[test]
fn the_target_gets_keys_and_the_size_and_the_terminal_is_restored() {
    let sandbox = project(PROMPT);
    let script = "stty rows 40 cols 90; before=$(stty -g); upkeep run debug; \
                  echo code-$?; test $(stty -g) = $before && echo restored";
    let (shell, mut keyboard) = sandbox.shell(script).spawn_with_keyboard();
    shell.wait_for_stdout("dbg> ");
    keyboard.write_all(b"stty size </dev/tty; printf '\\033[31mred-%s' $((1 + 1))\r").unwrap();
    shell.wait_for_stdout("40 90");
    shell.wait_for_stdout("\x1b[31mred-2");
    keyboard.write_all(b"\x03").unwrap();
    shell.wait_for_stdout("caught");
    keyboard.write_all(b"exit 7\r").unwrap();
    shell.finish().prints("code-7").prints("restored").omits("debug |").omits("│");
    sandbox.ok("logs debug").prints("red-2");
}

#[test]
fn the_target_has_the_size_from_its_start_and_follows_a_change() {
    let sandbox = project(&format!("{PROMPT}[task.size]\nrun = 'stty size'"));
    sandbox
        .shell("stty rows 40 cols 90; upkeep run size")
        .spawn_on_terminal()
        .finish()
        .prints("40 90");

    let (run, mut keyboard) = sandbox.upkeep("run debug").spawn_with_keyboard();
    run.wait_for_stdout("dbg> ");
    resize(&keyboard, 100, 30);
    run.signal("WINCH");
    keyboard.write_all(b"until test \"$(stty size)\" = '30 100'; do :; done; exit 0\r").unwrap();
    run.finish().exits(0);
}

#[test]
fn only_the_target_of_a_run_on_a_terminal_gets_one_unless_tty_says_otherwise() {
    let sandbox = project(&format!(
        "[task.need]\n{STREAMS}\n[task.target]\n{STREAMS}\nneeds = 'need'\n\
         [task.never]\n{STREAMS}\ntty = false\n[task.always]\n{STREAMS}\ntty = true\n\
         [task.leaves]\n{STREAMS}\nleftovers = 'keep'"
    ));
    let on_terminal = |script: &str| sandbox.shell(script).spawn_on_terminal().finish().exits(0);
    on_terminal("upkeep run target").prints("need:.").prints("target:012.");
    on_terminal("upkeep run target | cat").prints("target:.");
    on_terminal("upkeep run target always").prints("target:.").prints("always:012.");
    on_terminal("upkeep run never; upkeep run leaves").prints("never:.").prints("leaves:.");
    on_terminal("upkeep run -- test -t 0 -a -t 1");
}

#[test]
fn ctrl_c_ends_a_target_that_prints_without_a_pause_and_it_is_not_retried() {
    let sandbox = project("[task.loud]\nrun = 'yes'\nretries = 5\nbackoff.min = '1m'");
    let (run, mut keyboard) = sandbox.upkeep("run loud --id ci").spawn_with_keyboard();
    run.wait_for_stdout("y\r\ny\r\n");
    keyboard.write_all(b"\x03").unwrap();
    run.finish().exits(1);
    assert_eq!((states(&sandbox).as_str(), count(&sandbox, "node-started")), ("loud=cancelled", 1));
}

#[test]
fn ctrl_c_ends_a_watch_and_leaves_no_cached_result_even_if_the_target_exits_with_0() {
    let sandbox = project(
        "[task.build]\ninputs = 'upkeep.toml'\n\
         run = \"trap 'exit 0' INT; echo working; test -e go || read line\"",
    );
    let (run, mut keyboard) = sandbox.upkeep("run --watch build").spawn_with_keyboard();
    run.wait_for_stdout("working");
    keyboard.write_all(b"\x03").unwrap();
    run.finish().exits(0).prints("not cached: the task got Ctrl-C");
    sandbox.touch("go");
    sandbox.ok("run build").prints("working");
}

#[test]
fn a_question_from_the_target_is_answered_on_the_same_terminal() {
    let sandbox = project(
        "[task.ask]\nrun = 'a=$(upkeep surface --blocking Where); echo got-$a; read b; echo got-$b'",
    );
    let (run, mut keyboard) = sandbox.upkeep("run ask").spawn_with_keyboard();
    run.wait_for_stdout("Where > ");
    keyboard.write_all(b"here\r").unwrap();
    run.wait_for_stdout("got-here");
    keyboard.write_all(b"there\r").unwrap();
    run.finish().exits(0).prints("got-there");
}

#[test]
fn a_target_outlives_its_command_and_attach_reaches_it() {
    let sandbox = project(PROMPT);
    let (run, _keyboard) = sandbox.upkeep("run debug --id ci").spawn_with_keyboard();
    run.wait_for_stdout("dbg> ");
    kill(run.pid());
    let (attach, mut keyboard) = sandbox.upkeep("attach debug").spawn_with_keyboard();
    attach.wait_for_stdout("dbg> ");
    keyboard.write_all(b"exit 0\r").unwrap();
    attach.finish().exits(0).prints("debug has exited");
    wait_until("the task's result", || states(&sandbox) == "debug=done");
}
