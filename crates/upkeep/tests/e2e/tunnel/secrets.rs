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
    // It may have exited before it was seen to run.
    let result = wire.expect("server_spawn_result");
    let code = if result["ok"] == true { "server_offline" } else { "spawn_failed" };
    let report = wire.expect(code);
    says(&report["message"], "[redacted] https://[redacted]/ debug\n  │ [redacted]");
    assert!(!format!("{result}{report}").contains("hush"));
}
