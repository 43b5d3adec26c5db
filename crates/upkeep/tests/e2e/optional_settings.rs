//! Settings that differ from one checkout to the next: optional env files, and templates in `port`
//! and `replicas`.

use crate::configs::idle;
use crate::project;

#[test]
fn an_optional_env_file_may_be_missing_and_overrides_once_it_exists() {
    let files = "env_file = ['.env', { path = '.env.local', required = false }]\n";
    let sandbox = project(&(files.to_owned() + &idle("web", "")));
    sandbox.write(".env", "MODE=shared\n");
    sandbox.ok("up");
    sandbox.ok("exec web -- printenv MODE").prints("shared");
    sandbox.write(".env.local", "MODE=mine\n");
    sandbox.ok("up").says(".env.local changed (MODE)");
    sandbox.ok("exec web -- printenv MODE").prints("mine");
    sandbox.write(".env.local", "not a line\n");
    sandbox.run("up").exits(2).says(".env.local:1");
}

#[test]
fn a_missing_env_file_keeps_a_project_from_starting_but_not_from_being_shown() {
    let sandbox = project(&idle("web", "env_file = '.env'"));
    sandbox.ok("status").prints("web").says("cannot start yet");
    sandbox.ok("stop web");
    sandbox.ok("down");
    sandbox.run("up").exits(2).says("required = false");
}

#[test]
fn port_and_replicas_come_from_an_env_file_or_a_default() {
    let keys = "port = '${WEB_PORT:-auto}'\nreplicas = '${WORKERS:-1}'";
    let sandbox = project(&format!("env_file = '.env'\n[service.web]\nrun = 'true'\n{keys}"));
    let described = || {
        let node = &sandbox.json("check")["nodes"][0];
        (node["port"].to_string(), node["replicas"].to_string())
    };
    sandbox.write(".env", "");
    assert_eq!(described(), ("\"auto\"".into(), "1".into()));
    sandbox.write(".env", "BASE=81\nWEB_PORT=${BASE}00\nWORKERS=3\n");
    assert_eq!(described(), ("8100".into(), "3".into()));
    sandbox.write(".env", "WEB_PORT=hunter2\nWORKERS=0\n");
    let refused = sandbox.run("check").exits(2).says("upkeep.toml:4").says("upkeep.toml:5");
    refused.omits("hunter2");
}

#[test]
fn a_port_from_the_caller_is_kept_by_a_later_command_that_lacks_it() {
    let sandbox =
        project("[service.web]\nrun = 'sleep 1000'\nport = '${PORT:-1}'\nready.after = '1ms'");
    let port = sandbox.port();
    sandbox.upkeep("up").env("PORT", port.to_string()).ok();
    sandbox.ok("restart web");
    sandbox.ok("up");
    assert_eq!(sandbox.port_of("web"), port);
}
