//! What a remote client can learn of the device's variables.

use super::*;
use crate::project;

#[test]
fn a_report_masks_values_that_only_a_template_or_an_env_file_holds() {
    let sandbox = project(
        r#"env_file = '.env'
        [mcp.own]
        run = ['sh', '-c', 'echo "$0 $URL $MODE" >&2; cut -d= -f2 .env >&2; exit 4', '${ARG}']
        env = { URL = 'https://${HOSTED}/', MODE = 'debug' }"#,
    );
    sandbox.write(".env", "OTHER=hush-file\n");
    let hub = FakeHub::start();
    let login = sandbox.upkeep(&format!("tunnel login {} --token-file - --offer own", hub.url()));
    login.env("ARG", "hush-argument").env("HOSTED", "hush-host").stdin(TOKEN).ok();
    let (mut wire, _) = welcome(&hub, json!([{ "server_id": "own" }]));
    // The server may exit before the device sees it run.
    let result = wire.expect("server_spawn_result");
    let code = if result["ok"] == true { "server_offline" } else { "spawn_failed" };
    let report = wire.expect(code);
    says(&report["message"], "[redacted] https://[redacted]/ debug\n  │ [redacted]");
    assert!(!format!("{result}{report}").contains("hush"));
}

#[test]
fn a_server_that_a_remote_client_uses_has_no_variable_of_the_login_shell() {
    let sandbox = project("[mcp.own]\nrun = 'env > own.env; exec cat'\nenv.PASSED = '${WANTED}'");
    let hub = FakeHub::start();
    let flags = "--token-file - --offer own --trust-hub";
    let login = sandbox.upkeep(&format!("tunnel login {} {flags}", hub.url()));
    login.env("SECRET", "hush").env("WANTED", "yes").stdin(TOKEN).ok();
    let named = script(&sandbox, "named", "env > named.env; exec cat");
    let _link = welcome(&hub, json!([{ "server_id": "own" }, named]));

    let variables_in = |file| {
        sandbox.wait_for_lines(file, 1);
        sandbox.read(file)
    };
    let (own, named) = (variables_in("own.env"), variables_in("named.env"));
    assert!(own.contains("PASSED=yes") && !own.contains("WANTED"), "{own}");
    for variables in [own, named] {
        assert!(variables.contains("HOME=") && !variables.contains("hush"), "{variables}");
    }
}
