//! Only the owner can reach the daemon and read its state, and that state leaks no environment
//! values.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use upkeep_testkit::{Sandbox, is_root, json};

use crate::configs::{idle, probed, task};
use crate::{UPKEEP, project};

fn set_mode(path: impl AsRef<Path>, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

/// Every path under a folder.
fn walk(dir: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
    entries.flat_map(|path| walk(&path).into_iter().chain([path])).collect()
}

#[test]
fn a_blocked_socket_is_told_apart_from_a_daemon_that_is_not_running() {
    let sandbox = Sandbox::unprivileged(UPKEEP);
    sandbox.config(idle("web", ""));
    sandbox.run("daemon status").exits(3).prints("not running");
    sandbox.ok("up");
    let (daemon, socket) = (sandbox.daemon_pid(), sandbox.home().join("daemon.sock"));

    set_mode(&socket, 0);
    for words in ["daemon status", "daemon start", "up", "stop web", "down"] {
        sandbox.run(words).exits(1).says("is blocked").omits("not running");
    }
    let status = sandbox.ok("status --json").says("is blocked").json();
    assert_eq!(
        (&status["driver"], &status["nodes"][0]["state"]),
        (&json!(null), &json!("running"))
    );
    set_mode(&socket, 0o600);
    assert_eq!(sandbox.daemon_pid(), daemon);
}

#[test]
fn a_home_that_cannot_be_read_is_not_taken_for_an_empty_one() {
    let sandbox = Sandbox::unprivileged(UPKEEP);
    sandbox.config(idle("web", ""));
    sandbox.ok("up");
    set_mode(sandbox.home(), 0);
    let commands = [
        "daemon status",
        "daemon stop",
        "status",
        "status --all",
        "status --run app",
        "logs",
        "down",
        "down --all",
        "stop web",
    ];
    let outputs = commands.map(|words| sandbox.run(words));
    set_mode(sandbox.home(), 0o700);
    for output in outputs {
        output.exits(1).says("Permission denied");
    }
}

#[test]
fn long_and_odd_paths_work() {
    let long = Path::new(&"long-".repeat(40)).join("x".repeat(200));
    let odd = Path::new("it's \"odd\" $HOME ${X} %n #1\né");
    for base in [long.as_path(), odd] {
        let home = base.join(OsStr::from_bytes(b"state\xff"));
        let sandbox = Sandbox::with_paths(UPKEEP, base.join(odd), home);
        let web = probed("web", "control=web.sock", "control = 'web.sock'\nneeds = 'db'");
        let db = probed("db", "notify=READY=1", "ready.notify = true\nenv_file = '.env'");
        sandbox.config(web + &db);
        sandbox.write(".env", "A=1");
        for words in [
            "check --json",
            "up",
            "daemon stop",
            "restart web db",
            "status --all",
            "exec db -- true",
        ] {
            sandbox.ok(words);
        }
        sandbox.ok("up").prints("web is already running");
        let run = sandbox.json("status")["run"].take();
        sandbox.upkeep("up --run").arg(run.as_str().unwrap()).dir("/").ok();
        sandbox.ok("logs web").prints("POST /stop");
        assert_eq!(sandbox.alarms(), [""; 0]);
    }
}

#[test]
fn a_project_whose_path_is_not_utf8_is_refused_with_the_reason() {
    let sandbox = Sandbox::with_paths(UPKEEP, OsStr::from_bytes(b"caf\xe9"), "state");
    sandbox.config(idle("web", ""));
    sandbox.run("up").exits(2).says("is not UTF-8");
}

#[test]
fn a_relative_home_means_the_same_folder_to_everyone() {
    let sandbox = project(&task("job", "cd / && upkeep status --run app", ""));
    sandbox.upkeep("start job").env("UPKEEP_HOME", "../state").ok();
    sandbox.ok("logs job").prints("1 running");
}

#[test]
fn only_the_owner_can_use_the_socket_or_read_the_state() {
    let sandbox = project(&idle("web", ""));
    fs::create_dir(sandbox.home()).unwrap();
    set_mode(sandbox.home(), 0o777);
    sandbox.shell("umask 0; upkeep up").ok();
    let paths = walk(sandbox.home());
    assert!(paths.contains(&sandbox.home().join("daemon.sock")));
    for path in paths.iter().map(PathBuf::as_path).chain([sandbox.home()]) {
        let mode = fs::metadata(path).map_or(0, |metadata| metadata.permissions().mode());
        assert_eq!(mode & 0o077, 0, "{} has mode {mode:o}", path.display());
    }
}

#[test]
fn a_home_that_another_user_owns_is_refused() {
    let sandbox = project(&idle("web", ""));
    let foreign = if is_root() {
        let foreign = sandbox.root().join("foreign");
        fs::create_dir(&foreign).unwrap();
        std::os::unix::fs::chown(&foreign, Some(4001), None).unwrap();
        foreign
    } else {
        PathBuf::from("/")
    };
    sandbox.upkeep("up").env("UPKEEP_HOME", foreign).run().exits(2).says("belongs to another user");
}

#[test]
fn environment_values_never_reach_the_journal_or_an_error() {
    let late = |name, keys| probed(name, "", &format!("start_timeout = '500ms'\n{keys}"));
    let config = [
        "env_file = '.env'\nenv.A = 'hunter2-declared'\n".to_owned(),
        "[service.program]\nrun = ['./${A}', '${B}']\n".into(),
        late("dir", "dir = '${B}'"),
        late("http", "port = 'auto'\nready = { http = '/?key=${C}', headers.Key = '${A}' }"),
        late("exec", "ready.exec = ['${C}', '${B}']"),
        late("shell", "ready.exec = 'echo $A $B $C; false'"),
        late("control", "control = '${A}.sock'\nstop.run = ['${B}']"),
    ];
    let sandbox = project(&config.concat());
    sandbox.write(".env", "B=hunter2-file\n");
    let run = |words| sandbox.upkeep(words).env("C", "hunter2-inherited").run().omits("hunter2");
    run("up").exits(1);
    for words in ["status", "status --json", "monitor", "monitor --json", "check --json"] {
        run(words).exits(0);
    }
    run("exec dir -- true").exits(126);
    let is_private = |path: &PathBuf| path.parent().is_some_and(|dir| dir.ends_with("private"));
    for path in walk(sandbox.home()).iter().filter(|path| path.is_file() && !is_private(path)) {
        let content = fs::read(path).unwrap_or_default();
        assert!(!String::from_utf8_lossy(&content).contains("hunter2"), "{}", path.display());
    }

    sandbox.write(".env", "B='hunter2\n");
    sandbox.config("env_file = '.env'\nenv = { A = 'hunter2 ${UNSET}', B = ['hunter2'] }");
    run("check").exits(2);
    sandbox.config("env.A = hunter2");
    run("check").exits(2);
}

#[test]
fn down_forgets_the_inherited_environment_on_disk_too() {
    let sandbox = project(&idle("web", ""));
    sandbox.upkeep("up").env("TOKEN", "hunter2").ok();
    let is_stored = || {
        let files = walk(sandbox.home()).into_iter().filter(|path| path.is_file());
        files.filter_map(|path| fs::read_to_string(path).ok()).any(|text| text.contains("hunter2"))
    };
    assert!(is_stored());
    sandbox.ok("down");
    upkeep_testkit::wait_until("it to be forgotten", || !is_stored());
}
