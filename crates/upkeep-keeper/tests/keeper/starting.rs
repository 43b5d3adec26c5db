//! How a keeper launches a program, and how it reports a launch that fails.

use std::ffi::OsString;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::PermissionsExt;

use upkeep_keeper::{MARK_VARIABLE, Phase, Spawn, Stdin, read_record};
use upkeep_os::account;
use upkeep_os::launch::{LaunchError, LaunchStep, Limit};

use crate::harness::*;

crate::tests![
    output_is_in_the_log_before_the_end_is_reported,
    an_end_is_reported_while_a_grandchild_floods_the_pipe,
    a_spawn_starts_nothing_twice,
    a_process_starts_clean,
    spares_fit_under_a_low_descriptor_limit,
    stdin_stays_open_or_is_empty,
    a_launch_has_its_own_folder_path_umask_and_limits,
    a_large_or_odd_environment_arrives_whole,
    a_failed_launch_names_its_step_and_no_secret,
    another_user_can_reopen_its_output_if_we_may_become_it,
];

fn output_is_in_the_log_before_the_end_is_reported() {
    let mut instance = Instance::new();
    for number in 1..=30 {
        instance.start(number, "echo err >&2; printf unfinished; exit 3");
        assert_eq!(instance.ended(), code(3));
        let ended = instance.until(|_| true);
        assert_eq!(
            (ended.log_start.out, ended.log_end.unwrap().out),
            (number * 10 - 10, number * 10)
        );
        assert_eq!(instance.log().len() as u64, number * 2);
        assert_eq!(read_record(&instance.dir).unwrap(), instance.state);
    }
    instance.wait_for_one_set_of_pipes();
}

fn an_end_is_reported_while_a_grandchild_floods_the_pipe() {
    let mut instance = Instance::running("cat /dev/zero & printf last >&2");
    let lingering = instance.lingering();
    assert_eq!((lingering.log_end.unwrap().err, lingering.leftovers.count), (4, 1));
}

fn a_spawn_starts_nothing_twice() {
    let mut instance = Instance::new();
    let script = "echo ran; read x";
    let first = instance.start(2, script).identity;
    assert_eq!(instance.start(2, script).identity, first);
    assert_eq!(instance.start(3, script).identity, first);
    instance.send_newline();
    instance.ended();
    assert_eq!(instance.start(2, script).identity, first);
    assert_eq!(instance.start(1, script).identity, first);
    assert_eq!(instance.log(), ["ran"]);
}

/// The descriptors of a program that opens none of its own.
fn descriptors_of_cat(instance: &mut Instance, mut spawn: Spawn) -> Vec<u32> {
    spawn.launch.argv = vec!["cat".into()];
    let pid = instance.spawn(spawn).identity.unwrap().pid();
    instance.send_newline();
    instance.await_line("");
    let entries = fs::read_dir(format!("/proc/{pid}/fd")).unwrap();
    entries.map(|entry| entry.unwrap().file_name().to_str().unwrap().parse().unwrap()).collect()
}

fn a_process_starts_clean() {
    let mut instance = Instance::new();
    let spawn = instance.spawn_of(1, "");
    assert_eq!(descriptors_of_cat(&mut instance, spawn), [0, 1, 2, 240, 241]);
    let pid = instance.main().pid();
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    for field in ["SigBlk", "SigIgn"] {
        assert!(status.contains(&format!("{field}:\t0000000000000000")), "{status}");
    }
    assert_eq!(upkeep_os::process::Snapshot::of(pid).unwrap().session, pid);
    let environment = fs::read_to_string(format!("/proc/{pid}/environ")).unwrap();
    let names = environment.split_terminator('\0').map(|entry| entry.split_once('=').unwrap().0);
    assert_eq!(names.collect::<Vec<_>>(), ["EXE", "NOTIFY_SOCKET", MARK_VARIABLE]);
    assert_eq!(fs::metadata(&instance.dir).unwrap().permissions().mode() & 0o777, 0o700);
}

fn spares_fit_under_a_low_descriptor_limit() {
    let mut instance = Instance::new();
    let mut spawn = instance.spawn_of(1, "");
    spawn.launch.limits.insert("nofile".into(), Limit { soft: 64, hard: None });
    assert_eq!(descriptors_of_cat(&mut instance, spawn), [0, 1, 2, 62, 63]);
}

fn stdin_stays_open_or_is_empty() {
    let mut instance = Instance::running("read x && echo one && read x");
    instance.send_newline();
    instance.await_line("one");
    instance.send_newline();
    assert_eq!(instance.ended(), code(0));
    instance.spawn(Spawn { stdin: Stdin::Empty, ..instance.spawn_of(2, "read x") });
    assert_eq!(instance.ended(), code(1));
}

fn a_launch_has_its_own_folder_path_umask_and_limits() {
    let mut instance = Instance::new();
    fs::create_dir(instance.file("bin")).unwrap();
    std::os::unix::fs::symlink("/bin/sh", instance.file("bin/mine")).unwrap();
    let mut spawn = instance.spawn_of(1, "umask; ulimit -Sn; ulimit -Hn; ulimit -Hc");
    spawn.launch.argv[0] = "mine".into();
    spawn.launch.env.insert("PATH".into(), "/nowhere:bin".into());
    spawn.launch.umask = Some(0o027);
    spawn.launch.limits.insert("nofile".into(), Limit { soft: 300, hard: Some(400) });
    spawn.launch.limits.insert("core".into(), Limit { soft: 0, hard: Some(0) });
    instance.spawn(spawn);
    assert_eq!(instance.ended(), code(0));
    assert_eq!(instance.log(), ["0027", "300", "400", "0"]);
}

fn a_large_or_odd_environment_arrives_whole() {
    let mut instance = Instance::new();
    let mut spawn = instance.spawn_of(1, r#"echo ${#V11}; printf %s "$ODD" > odd"#);
    spawn
        .launch
        .env
        .extend((0..12).map(|n| (format!("V{n}").into(), "\u{2}".repeat(100_000).into())));
    spawn.launch.env.insert("ODD".into(), OsString::from_vec(b"\xff\n\xfe".to_vec()));
    instance.spawn(spawn);
    assert_eq!(instance.ended(), code(0));
    assert_eq!(instance.log(), ["100000"]);
    assert_eq!(fs::read(instance.file("odd")).unwrap(), b"\xff\n\xfe");
}

fn failure_of(instance: &mut Instance, spawn: Spawn) -> LaunchError {
    match instance.spawn(spawn).phase {
        Phase::Unlaunchable { error } => error,
        other => panic!("{other:?}"),
    }
}

fn a_failed_launch_names_its_step_and_no_secret() {
    type Case = (fn(&mut Spawn), LaunchStep, ErrorKind);
    let cases: [Case; 7] = [
        (|spawn| spawn.launch.argv[0] = "secret".into(), LaunchStep::Exec, ErrorKind::NotFound),
        (
            |spawn| spawn.launch.argv[0] = "./secret".into(),
            LaunchStep::Exec,
            ErrorKind::PermissionDenied,
        ),
        (|spawn| spawn.launch.argv[1] = "secret\0".into(), LaunchStep::Exec, ErrorKind::Other),
        (|spawn| spawn.launch.argv.clear(), LaunchStep::Exec, ErrorKind::Other),
        (|spawn| spawn.launch.dir = "/secret/nowhere".into(), LaunchStep::Dir, ErrorKind::NotFound),
        (
            |spawn| limit(spawn, "nofile"),
            LaunchStep::Limit("nofile".into()),
            ErrorKind::InvalidInput,
        ),
        (|spawn| limit(spawn, "hats"), LaunchStep::Limit("hats".into()), ErrorKind::Other),
    ];
    fn limit(spawn: &mut Spawn, name: &str) {
        spawn.launch.limits.insert(name.into(), Limit { soft: 500, hard: Some(400) });
    }
    let mut instance = Instance::new();
    fs::write(instance.file("secret"), "").unwrap();
    for (number, (spoil, step, kind)) in (1..).zip(cases) {
        let mut spawn = instance.spawn_of(number, "");
        spoil(&mut spawn);
        let error = failure_of(&mut instance, spawn);
        assert_eq!((&error.step, error.kind()), (&step, kind));
        assert!(!format!("{error} {error:?}").contains("secret"));
    }
    instance.start(99, "");
    assert_eq!(instance.ended(), code(0));
}

fn another_user_can_reopen_its_output_if_we_may_become_it() {
    let mut instance = Instance::new();
    let mut spawn = instance.spawn_of(1, "echo $(id -u) $(id -G) > /dev/stdout");
    let own = account::resolve(None, None).unwrap();
    spawn.launch.dir = "/".into();
    spawn.launch.account =
        Some(account::Account { uid: 54321, gid: 54322, groups: vec![54323], ..own });
    if account::is_root() {
        instance.spawn(spawn);
        assert_eq!(instance.ended(), code(0));
        assert_eq!(instance.log(), ["54321 54322 54323"]);
    } else {
        assert_eq!(failure_of(&mut instance, spawn).step, LaunchStep::User);
    }
}
