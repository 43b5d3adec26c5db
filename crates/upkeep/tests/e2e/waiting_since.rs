//! Which past output `wait` considers, and which past alarms `watch` considers.

use upkeep_testkit::{Sandbox, kill};

use crate::configs::{idle, script, service, task};
use crate::started;

fn cursor(sandbox: &Sandbox, words: &str) -> String {
    let last = sandbox.ok(&format!("{words} --json")).json_lines().pop().unwrap();
    last["cursor"].as_str().unwrap().to_owned()
}

#[test]
fn output_from_before_a_log_cursor_or_a_time_does_not_count() {
    let sandbox = started(&service("web", "print=built print=ready await=go print=built", ""));
    let since = format!(
        "--since {}",
        upkeep_client::Timestamp::from(
            std::time::SystemTime::now() + std::time::Duration::from_millis(1)
        )
    );
    let after = format!("--cursor {}", cursor(&sandbox, "logs web -n 0"));
    let wait = |flags: &str| format!("wait web --for output=built {flags}");
    sandbox.ok(&wait("--timeout 0"));
    let waits = [&since, &after].map(|flags| {
        sandbox.run(&wait(&format!("{flags} --timeout 0"))).exits(5);
        sandbox.spawn(&wait(flags))
    });
    sandbox.touch("go");
    waits.into_iter().for_each(|wait| drop(wait.finish().exits(0)));
}

#[test]
fn the_cursor_of_a_restart_means_all_the_output_of_the_new_process_and_none_of_the_old() {
    let run = "echo >>count; echo start $(($(wc -l <count))); exec fixture print=ready";
    let sandbox = started(&script("web", run, ""));
    let after = format!("--cursor {}", cursor(&sandbox, "restart web"));
    let wait = |words: &str| sandbox.run(&format!("wait web --timeout 0 --for output={words}"));
    for is_replaced in [false, true] {
        wait(&format!("start.1 {after}")).exits(5);
        wait(&format!("start.2 {after}")).exits(0);
        wait("start.2").exits(if is_replaced { 5 } else { 0 });
        wait("start.1 --since 1h").exits(0);
        assert_eq!(sandbox.ok(&format!("logs web {after}")).lines()[0], "start 2");
        sandbox.ok("restart web");
    }
    let after = format!("--cursor {}", cursor(&sandbox, "stop web"));
    sandbox.ok("start web");
    assert_eq!(sandbox.ok(&format!("logs web {after}")).lines(), ["start 5", "ready"]);
}

#[test]
fn a_cursor_that_cannot_be_about_the_node_is_refused_with_the_reason() {
    let quiet = "[service.quiet]\nrun = ['fixture']\nready.after = '0s'\n";
    let sandbox = started(&(idle("web", "") + &idle("db", "") + quiet));
    let wait = |flags: &str| sandbox.run(&format!("wait web --for output=ready {flags}")).exits(2);
    wait("--cursor soon").says("not a cursor").says("logs --json");
    wait("--cursor L1:other:web=1+0").says("for the run other, not app");
    wait("--cursor 1:other:0").says("for the run other, not app");
    wait("--cursor 1:app:99999999").says("cannot be used");
    wait(&format!("--cursor {}", cursor(&sandbox, "logs db"))).says("did not include web");
    wait("--cursor 1:app:0 --since 1m");
    sandbox.run("wait web --since 1m").exits(2).says("--for output=");
    for words in ["logs", "logs quiet"] {
        let cursor = cursor(&sandbox, words);
        sandbox.run(&format!("wait quiet --for output=x --timeout 0 --cursor {cursor}")).exits(5);
    }
}

#[test]
fn with_no_cursor_a_watch_counts_only_what_has_happened_since_the_project_came_up() {
    let sandbox = started(&(idle("web", "") + &task("job", "true", "")));
    let crash = || {
        let pid = sandbox.pid("web");
        kill(pid);
        sandbox.wait_for_replacement("web", pid);
    };
    let watch =
        |flags: &str| sandbox.run(&format!("watch --until alarm,node=job --timeout 0 {flags}"));
    let before = cursor(&sandbox, "start job");
    crash();
    sandbox.ok("stop web");
    sandbox.ok("start web");
    watch("").exits(7);
    sandbox.ok("down");
    sandbox.ok("up");
    watch("").exits(5);
    watch(&format!("--cursor {before}")).exits(7);
    crash();
    let end = watch("").exits(7).json_lines().pop().unwrap();
    assert_eq!(end["alarm"]["seq"], sandbox.wait_for_events("web", "service-crashed", 2)[1].seq);
}
