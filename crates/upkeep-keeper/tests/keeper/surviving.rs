//! Taking over after a keeper has been killed.

use std::fs;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Duration;

use upkeep_keeper::{Phase, RecoveryHint, Request, read_record, record};
use upkeep_os::process::{self, Exit, Identity, Snapshot};
use upkeep_os::signal::Signal;

use crate::harness::*;
use crate::stopping::{ask, kill_tree};

crate::tests![
    with_no_daemon_output_is_logged_and_the_exit_kept,
    a_new_keeper_takes_over_the_same_process_and_loses_no_line,
    an_end_that_nobody_saw_is_unknown_and_its_output_is_logged,
    a_taken_over_tree_is_found_by_each_of_its_signs,
    a_pid_that_is_now_anothers_is_not_adopted,
    a_corrupt_record_gives_way_to_the_hint,
    a_corrupt_record_without_a_hint_is_said_and_stops_nothing,
    each_spawn_runs_exactly_once_while_keepers_are_killed_at_random,
];

fn with_no_daemon_output_is_logged_and_the_exit_kept() {
    let mut instance = Instance::running("read x; echo alone; exit 7");
    (instance.link, instance.fork_server) = (None, fork_server());
    instance.backups.clear();
    instance.send_newline();
    await_end(instance.keeper.unwrap());
    assert_eq!(instance.log(), ["alone"]);
    instance.connect();
    assert_eq!(instance.ended(), code(7));
}

fn a_new_keeper_takes_over_the_same_process_and_loses_no_line() {
    let mut instance = Instance::running("echo one; read x; echo two; echo $$ > wrote; read x");
    let main = instance.main();
    instance.kill_keeper();
    instance.backups.clear();
    instance.send_newline();
    process_in(&instance.file("wrote"));
    instance.connect();
    let taken = instance.until(|_| true);
    assert_eq!(
        (taken.identity, taken.phase, taken.best_effort),
        (Some(main), Phase::Running, true)
    );
    assert_eq!(instance.log(), ["one", "two"]);
    instance.send(&ask(1, false));
    assert!([killed_by(Signal::TERM), Exit::UNKNOWN].contains(&instance.ended()));
    assert!(!instance.start(2, "read x").best_effort);
}

fn an_end_that_nobody_saw_is_unknown_and_its_output_is_logged() {
    let mut instance = Instance::running("read x; printf last; exit 4");
    let main = instance.main();
    instance.kill_keeper();
    instance.send_newline();
    await_end(main);
    instance.connect();
    // Its status can still be read if whoever inherited it is slow to reap.
    assert!([Exit::UNKNOWN, code(4)].contains(&instance.ended()));
    assert_eq!(instance.log(), ["last"]);
    instance.wait_for_one_set_of_pipes();
}

fn a_taken_over_tree_is_found_by_each_of_its_signs() {
    let script = "
        quiet='exec sleep 600 <&- >&- 2>&-'
        (env -i sh -c \"echo \\$\\$ > session; $quiet\" &)
        $TOOL detach \"echo \\$\\$ > mark; $quiet\"
        env -i $TOOL detach 'echo $$ > pipe; exec sleep 600'
        read x";
    let mut instance = Instance::running(script);
    let members = ["session", "mark", "pipe"].map(|name| process_in(&instance.file(name)));
    for member in members {
        eventually(|| process::name(member.pid()).filter(|name| name == "sleep"));
    }
    let mut bystander = Instance::running("read x");
    instance.kill_keeper();
    instance.connect();
    instance.send_newline();
    assert_eq!(instance.lingering().leftovers.count, 3);
    instance.send(&kill_tree(1));
    instance.ended();
    assert!(!members.iter().any(Identity::is_alive) && bystander.main().is_alive());
}

fn a_pid_that_is_now_anothers_is_not_adopted() {
    let mut unrelated = Instance::running("read x");
    let mut instance = Instance::running("read x");
    let main = instance.main();
    instance.kill_keeper();
    kill(main);
    // The unrelated process's PID, with the start time of an earlier process.
    let token = unrelated.main().to_string();
    let earlier = token.split(':').take(4).chain(["1"]).collect::<Vec<_>>().join(":");
    let path = instance.dir.join(record::FILE);
    fs::write(&path, fs::read_to_string(&path).unwrap().replace(&main.to_string(), &earlier))
        .unwrap();
    instance.connect();
    instance.send(&kill_tree(1));
    assert_eq!(instance.ended(), Exit::UNKNOWN);
    unrelated.send_newline();
    assert_eq!(unrelated.ended(), code(0));
}

fn a_corrupt_record_gives_way_to_the_hint() {
    let mut instance = Instance::running("while read x; do $TOOL notify WATCHDOG=1; echo on; done");
    let identity = instance.main();
    instance.hint = Some(RecoveryHint { incarnation: 1, identity, log: RETENTION });
    instance.kill_keeper();
    fs::write(instance.dir.join(record::FILE), [0xff; 10_000]).unwrap();
    instance.connect();
    assert_eq!(instance.start(2, "").identity, Some(identity));
    instance.send_newline();
    instance.await_line("on");
    instance.until(|current| current.notified.pings == 1);
    assert_eq!(read_record(&instance.dir).unwrap(), instance.state);
}

fn a_corrupt_record_without_a_hint_is_said_and_stops_nothing() {
    let mut instance = Instance::new();
    instance.kill_keeper();
    fs::write(instance.dir.join(record::FILE), "{\"at_gate\":0,").unwrap();
    assert!(read_record(&instance.dir).is_err());
    instance.connect();
    assert!(instance.state.record_lost);
    instance.start(1, "");
    assert_eq!(instance.ended(), code(0));
    assert!(!instance.state.record_lost);
}

fn each_spawn_runs_exactly_once_while_keepers_are_killed_at_random() {
    const SPAWNS: u64 = 200;
    let mut instance = Instance::new();
    let (fork_server, done) = (instance.fork_server.pid(), AtomicBool::new(false));
    let kills_in_vain = AtomicU32::new(0);
    std::thread::scope(|scope| {
        let spawner = scope.spawn(|| {
            for number in 1..=SPAWNS {
                run_to_end(&mut instance, number);
                kills_in_vain.store(0, Ordering::Relaxed);
            }
        });
        scope.spawn(|| kill_keepers(fork_server, &done, &kills_in_vain));
        let result = spawner.join();
        done.store(true, Ordering::Relaxed);
        result.unwrap();
    });
    let expected: Vec<_> = (1..=SPAWNS).map(|number| number.to_string()).collect();
    assert_eq!(instance.log(), expected);
}

/// Runs an incarnation to its end as a daemon would, repeating whatever a dead keeper left undone.
fn run_to_end(instance: &mut Instance, number: u64) {
    let spawn = instance.spawn_of(number, &format!("echo {number}; exec sleep 600"));
    let spawn = Request::Spawn(Box::new(spawn));
    let logged = |instance: &Instance| instance.log().len() as u64 >= number;
    let mut asked = false;
    loop {
        match instance.state.incarnation.as_ref().filter(|current| current.number == number) {
            None => instance.send(&spawn),
            Some(it) if it.phase == Phase::Running && (asked || logged(instance)) => {
                asked = true;
                instance.send(&kill_tree(number));
            }
            Some(it) if it.phase == Phase::Running => instance.send(&spawn),
            Some(it) if it.phase.is_alive() => assert!(asked, "a false alarm: {it:?}"),
            Some(it) => return assert!(asked, "a false alarm: {it:?}"),
        }
        if instance.next().is_none() {
            instance.connect();
        }
    }
}

fn kill_keepers(fork_server: u32, done: &AtomicBool, kills_in_vain: &AtomicU32) {
    let mut random = fastrand::Rng::with_seed(7);
    while !done.load(Ordering::Relaxed) {
        // On a busy machine no keeper would live long enough to spawn, so the pause between kills
        // grows.
        let respite = (kills_in_vain.fetch_add(1, Ordering::Relaxed) / 2).min(6);
        let scale = random.u32(8..14) + respite;
        std::thread::sleep(Duration::from_micros(random.u64(..1 << scale)));
        for process in process::descendants(fork_server).into_iter().filter_map(Snapshot::of) {
            if process.parent == fork_server {
                process.signal(Signal::KILL).unwrap();
            }
        }
    }
}
