//! Services with `tty = true`, and `upkeep attach`.

use std::fs::File;
use std::io::Write;

use upkeep_testkit::{Running, Sandbox, is_alive, kill, resize, wait_until};

use crate::started;

/// A service with a prompt that runs each input line, like a debugger.
fn prompt(keys: &str) -> String {
    format!(
        "[service.web]\nready.output = 'dbg>'\n{keys}\nrun = '''\
         trap 'echo caught' INT; while printf 'dbg> '; do read -r line && eval \"$line\"; done'''\n"
    )
}

fn attach(sandbox: &Sandbox) -> (Running, File) {
    let (attach, keyboard) = sandbox.upkeep("attach web").spawn_with_keyboard();
    attach.wait_for_stdout("dbg> ");
    (attach, keyboard)
}

#[test]
fn a_prompt_on_a_terminal_takes_keys_follows_the_size_and_outlives_a_detach() {
    let sandbox = started(&prompt("tty = true"));
    let pid = sandbox.pid("web");
    let (attached, mut keyboard) = attach(&sandbox);
    keyboard.write_all(b"test -t 0 -a -t 1 -a -t 2 && echo on-$((1 + 1)) >/dev/tty\r").unwrap();
    attached.wait_for_stdout("on-2");
    keyboard.write_all(b"\x03").unwrap();
    attached.wait_for_stdout("caught");

    resize(&keyboard, 100, 30);
    attached.signal("WINCH");
    keyboard.write_all(b"stty size\r").unwrap();
    attached.wait_for_stdout("30 100");

    keyboard.write_all(b"\x1d").unwrap();
    attached.finish().exits(0).prints("detached; web is still running");
    assert_eq!((sandbox.pid("web"), sandbox.alarms()), (pid, vec![]));
    assert!(sandbox.ok("logs web").lines().contains(&"on-2"));
}

#[test]
fn a_detach_is_heard_however_keys_are_reported_and_undoes_only_what_the_program_set() {
    let sandbox = started(&prompt("tty = true"));
    let (attached, mut keyboard) = attach(&sandbox);
    keyboard.write_all(b"\x1b[93;5u").unwrap();
    attached.finish().exits(0).omits("\x1b[?1049l");

    let (attached, mut keyboard) = attach(&sandbox);
    keyboard.write_all(b"printf '\\033[?1049h\\033[>4;2mdrawn-%s' $((1 + 1))\r").unwrap();
    attached.wait_for_stdout("drawn-2");
    keyboard.write_all(b"\x1b[27;5;93~").unwrap();
    attached.finish().exits(0).prints("\x1b[>4m").prints("\x1b[?1049l");
}

#[test]
fn attach_shows_the_last_words_of_a_process_and_returns() {
    let sandbox = started(&prompt("tty = true\nrestart = 'never'"));
    let (attached, mut keyboard) = attach(&sandbox);
    keyboard.write_all(b"seq 20000; exit 3\r").unwrap();
    attached.finish().exits(0).prints("19999\r\n20000").prints("web has exited");
    sandbox.run("attach web").exits(1).says("web has no process to attach to");
}

#[test]
fn without_a_terminal_lines_go_to_stdin_whole() {
    let sandbox = started(&prompt(""));
    let lines: String = (0..5000).map(|number| format!("echo {number} >>got\n")).collect();
    sandbox.upkeep("attach web").stdin(lines).ok();
    assert_eq!(sandbox.wait_for_lines("got", 5000)[4999], "4999");
}

#[test]
fn health_is_not_checked_while_someone_is_attached_even_under_a_new_daemon() {
    let health = "health = { exec = 'test ! -e held', every = '20ms', misses = 1, timeout = '1m' }";
    let clock = "[service.clock]\nrun = 'sleep 600'\nready.after = '0s'\n\
                 health = { exec = 'echo >>ticks', every = '20ms', timeout = '1m' }\n";
    let sandbox = started(&(prompt(&format!("tty = true\n{health}")) + clock));
    let (attached, mut keyboard) = attach(&sandbox);
    let hold_for_a_while = || {
        sandbox.touch("held");
        sandbox.write("ticks", "");
        sandbox.wait_for_lines("ticks", 10);
    };
    hold_for_a_while();
    assert_eq!(sandbox.alarms(), [""; 0]);

    sandbox.remove("held");
    sandbox.kill_daemon_permanently();
    keyboard.write_all(b"echo alone-$((1 + 1))\r").unwrap();
    attached.wait_for_stdout("alone-2");
    sandbox.ok("daemon start");
    // `attach` looks for a daemon after each key, before it reads the next.
    for word in ["one", "two"] {
        keyboard.write_all(format!("echo {word}-$((1 + 1))\r").as_bytes()).unwrap();
        attached.wait_for_stdout(&format!("{word}-2"));
    }
    hold_for_a_while();
    assert_eq!(sandbox.alarms(), [""; 0]);

    attached.signal("KILL");
    attached.finish();
    sandbox.wait_for_event("web", "service-unresponsive");
}

#[test]
fn a_terminal_outlives_its_keeper_or_the_daemon_and_ends_with_both() {
    let sandbox = started(&prompt("tty = true"));
    let (pid, keeper) = (sandbox.pid("web"), sandbox.keeper_pid("web"));
    kill(keeper);
    sandbox.wait_for_node("web", "a new keeper", |web| {
        web["keeper_pid"].as_u64().is_some_and(|pid| pid != u64::from(keeper))
    });
    let (attached, mut keyboard) = attach(&sandbox);
    keyboard.write_all(b"echo still-$((1 + 1))\r").unwrap();
    attached.wait_for_stdout("still-2");
    keyboard.write_all(b"\x1d").unwrap();
    attached.finish().exits(0);
    assert_eq!((sandbox.pid("web"), sandbox.alarms()), (pid, vec![]));

    let keeper = sandbox.keeper_pid("web");
    sandbox.kill_daemon_permanently();
    kill(keeper);
    wait_until("the hang-up", || !is_alive(pid));
    sandbox.ok("daemon start");
    sandbox.wait_for_replacement("web", pid);
}

#[test]
fn attach_names_what_it_cannot_attach_to() {
    let sandbox = started(&(prompt("replicas = 2\nneeds = ['job']") + "[task.job]\nrun = 'true'"));
    sandbox.run("attach web").exits(2).says("upkeep attach 'web#1'");
    sandbox.run("attach job").exits(2).says("job is not a service");
    sandbox.run("attach wbe").exits(2).says("web");
}
