//! The tools of `upkeep mcp control`.

use upkeep_testkit::mcp::{Stdio, modern, notification, request, tool};
use upkeep_testkit::{Sandbox, Value, is_alive, json, wait_until};

use super::{pid, text};
use crate::{project, sandbox};

fn agent(sandbox: &Sandbox) -> Stdio {
    Stdio::new(sandbox.upkeep("mcp control")).initialized(json!({}))
}

/// Calls a tool that must succeed, and returns its reply.
#[track_caller]
fn ask(agent: &mut Stdio, name: &str, arguments: Value) -> Value {
    let mut result = agent.ok(tool(1, name, arguments));
    assert!(result["isError"] != true, "{result}");
    result["structuredContent"].take()
}

#[test]
fn the_tools_and_their_arguments_are_those_of_the_guide_in_both_revisions() {
    let sandbox = sandbox();
    let list = || request(1, "tools/list", json!({}));
    let tools = agent(&sandbox).ok(list())["tools"].take();
    assert_eq!(Stdio::new(sandbox.upkeep("mcp control")).ok(modern(list()))["tools"], tools);

    let guide = include_str!("../../../../../docs/guides/mcp.md");
    let rows = guide.lines().skip_while(|line| !line.starts_with("| Tool |")).skip(2);
    let rows: Vec<_> = rows.take_while(|line| !line.is_empty()).collect();
    assert_eq!(rows.len(), tools.as_array().unwrap().len());
    for (row, tool) in rows.iter().zip(tools.as_array().unwrap()) {
        let names = tool["inputSchema"]["properties"].as_object().unwrap().keys();
        let names = names.map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ");
        assert!(row.starts_with(&format!("| `{}` | {names} |", text(&tool["name"]))), "{row}");
    }
}

#[test]
fn an_agent_starts_a_service_that_outlives_it_and_stops_it_later() {
    let sandbox = sandbox();
    let start =
        json!({ "name": "web", "command": ["fixture", "http"], "port": "auto", "ready": "http=/" });
    let mut first = agent(&sandbox);
    let web = pid(ask(&mut first, "start", start)["nodes"][0].take());
    assert_eq!(first.close(), Some(0));

    let mut second = agent(&sandbox);
    assert_eq!(ask(&mut second, "status", json!({}))["nodes"][0]["pid"], web);
    ask(&mut second, "stop", json!({ "names": ["web"] }));
    assert!(!is_alive(web));
}

#[test]
fn an_agent_follows_a_run_through_its_question_and_its_gate() {
    let sandbox = project(
        "[task.ask]\nrun = 'upkeep surface --blocking which'\n[gate.ship]\nneeds = ['ask']",
    );
    let mut agent = Stdio::new(sandbox.upkeep("mcp control --allow-gates")).initialized(json!({}));
    let run = ask(&mut agent, "run", json!({ "tasks": ["ship"] }))["run"].take();
    let asked = ask(&mut agent, "watch", json!({ "run": run }));
    let surface = &asked["waiting"][0]["surface"];
    ask(&mut agent, "reply", json!({ "run": run, "surface": surface, "text": "--this one" }));

    let gated = ask(&mut agent, "watch", json!({ "run": run, "cursor": asked["cursor"] }));
    assert_eq!(gated["events"][0]["kind"], "decision-cleared");
    ask(&mut agent, "reply", json!({ "run": run, "gate": gated["waiting"][0]["gate"] }));
    assert_eq!(ask(&mut agent, "watch", json!({ "run": run }))["condition"], "settled");
    assert_eq!(ask(&mut agent, "logs", json!({ "run": run }))["lines"][0]["line"], "--this one");
    let filtered = ask(&mut agent, "logs", json!({ "run": run, "fields": ["level>=warn"] }));
    assert_eq!(filtered["lines"], json!([]));
}

#[test]
fn without_the_flag_no_tool_opens_a_gate_or_gets_past_it() {
    let sandbox = project("[gate.approve]\n[task.ship]\nrun = 'touch shipped'\nneeds = 'approve'");
    let mut agent = agent(&sandbox);
    ask(&mut agent, "run", json!({ "tasks": ["ship"], "id": "ci" }));
    ask(&mut agent, "watch", json!({ "run": "ci" }));
    let refusal = agent.ok(tool(1, "reply", json!({ "run": "ci", "gate": "approve" })));
    assert_eq!(refusal["isError"], true);
    assert!(text(&refusal["content"][0]["text"]).contains("--allow-gates"), "{refusal}");

    let edits = [
        json!({ "op": "settle", "id": "approve", "outcome": "done", "evidence": "none" }),
        json!({ "op": "drop", "id": "approve", "dependents": "detach" }),
        json!({ "op": "reparent", "id": "ship", "needs": [] }),
    ];
    let edits =
        edits.map(|edit| format!("echo '{}' | upkeep edit ci", json!({ "commands": [edit] })));
    for script in edits.iter().map(String::as_str).chain(["upkeep attest ci approve"]) {
        let run = ask(&mut agent, "run", json!({ "command": ["sh", "-c", script] }))["run"].take();
        ask(&mut agent, "watch", json!({ "run": run }));
        let logs = ask(&mut agent, "logs", json!({ "run": run }));
        assert!(logs.to_string().contains("--allow-gates"), "{script}: {logs}");
    }
    let probe = "exec=upkeep attest ci approve; true";
    ask(&mut agent, "start", json!({ "name": "sly", "command": ["fixture"], "ready": probe }));
    for (name, arguments) in [
        ("reply", json!({ "run": "ci", "surface": "s1", "text": "yes" })),
        ("start", json!({ "name": "approve", "command": ["true"] })),
    ] {
        assert_eq!(agent.ok(tool(1, name, arguments))["isError"], true, "{name}");
    }
    assert_eq!(sandbox.json("status --run ci")["waiting"][0]["gate"], "approve");

    agent.ok(tool(1, "stop", json!({ "run": "ci", "names": ["approve"] })));
    ask(&mut agent, "watch", json!({ "run": "ci" }));
    assert!(!sandbox.path("shipped").exists());
}

#[test]
fn a_task_of_the_config_may_open_a_gate_whoever_started_it() {
    let sandbox = project("[gate.approve]\n[task.policy]\nrun = 'upkeep attest ci approve'");
    sandbox.ok("run approve --id ci --detach");
    sandbox.run("watch ci").exits(4);
    let mut agent = agent(&sandbox);
    let run = ask(&mut agent, "run", json!({ "tasks": ["policy"] }))["run"].take();
    assert_eq!(ask(&mut agent, "watch", json!({ "run": run }))["condition"], "settled");
}

#[test]
fn logs_come_in_bounded_replies_whose_cursors_miss_no_line() {
    let sandbox = project(
        r#"[service.loud]
        run = 'fixture print=up await=go exit=0; for n in $(seq 450); do printf "$n %05000d\n" 0; done; exec fixture print=end'
        ready.output = 'up'"#,
    );
    let mut agent = agent(&sandbox);
    ask(&mut agent, "start", json!({}));
    let mut cursor = ask(&mut agent, "logs", json!({}))["cursor"].take();
    sandbox.touch("go");
    sandbox.wait_for_log("loud", "end");

    let mut firsts = Vec::new();
    for _ in 0..3 {
        let mut reply = ask(&mut agent, "logs", json!({ "cursor": cursor, "lines": 100_000 }));
        cursor = reply["cursor"].take();
        assert!(reply.to_string().len() <= 48 << 10);
        let lines = reply["lines"].as_array().unwrap().iter();
        firsts.extend(
            lines.filter_map(|line| text(&line["line"]).split(' ').next()?.parse::<u32>().ok()),
        );
    }
    assert_eq!(firsts, (1..=450).collect::<Vec<_>>());
}

#[test]
fn a_mistake_is_an_error_that_says_what_is_wrong() {
    let sandbox = project("[service.web]\nrun = 'echo no key; exit 3'");
    let mut agent = agent(&sandbox);
    for (name, arguments, saying) in [
        ("start", json!({ "name": "wbe" }), "web"),
        ("start", json!({ "name": "web" }), "no key"),
        ("status", json!({ "names": ["--all"] }), "is not a name"),
        ("run", json!({ "command": ["true"], "isolated": true }), "go with `tasks`"),
        ("logs", json!({ "tail": 5 }), "unknown field `tail`"),
        ("watch", json!({ "cursor": "nonsense" }), "cursor"),
    ] {
        let result = agent.ok(tool(1, name, arguments));
        assert!(
            result["isError"] == true && text(&result["content"][0]["text"]).contains(saying),
            "{result}"
        );
    }
    assert_eq!(agent.call(tool(1, "nothing", json!({})))["error"]["code"], -32602);
    agent.send("{oops");
    assert_eq!(agent.receive()["error"]["code"], -32700);
}

#[test]
fn a_watch_holds_up_no_other_call_and_ends_when_it_is_cancelled_or_its_agent_goes() {
    let sandbox = sandbox();
    let mut agent = agent(&sandbox);
    ask(&mut agent, "run", json!({ "command": ["fixture"], "id": "long" }));
    let wait_for_watch = |is_watched| {
        wait_until("the watch", || (sandbox.run("unwatched").code == Some(0)) == is_watched)
    };
    let watch = |id| tool(id, "watch", json!({ "run": "long", "timeout": 3600 }));
    agent.send(watch(7));
    wait_for_watch(true);
    ask(&mut agent, "status", json!({ "run": "long" }));
    agent.send(notification("notifications/cancelled", json!({ "requestId": 7 })));
    wait_for_watch(false);

    agent.send(watch(8));
    wait_for_watch(true);
    drop(agent);
    wait_for_watch(false);
    ask(&mut self::agent(&sandbox), "stop", json!({ "run": "long" }));
}

const SHOP: &str = r#"
env = { MODE = "dev", WEB = "127.0.0.1:${UPKEEP_PORT_WEB}" }
[service.web]
run = "echo started $$; exec fixture http"
port = "auto"
env.OWN = "mine"
"#;

#[test]
fn an_agents_commands_have_the_projects_variables() {
    let sandbox = project(SHOP);
    let mut agent = agent(&sandbox);
    let printed = |agent: &mut Stdio| {
        let command = json!({ "command": ["sh", "-c", "echo $MODE $WEB"] });
        let run = ask(agent, "run", command)["run"].take();
        ask(agent, "watch", json!({ "run": run }));
        ask(agent, "logs", json!({ "run": run }))["lines"][0]["line"].take()
    };
    assert_eq!(printed(&mut agent), "dev");
    ask(&mut agent, "start", json!({}));
    let expected = format!("dev 127.0.0.1:{}", sandbox.port_of("web"));
    assert_eq!(printed(&mut agent), expected);

    let command = ["sh", "-c", "echo $MODE $WEB; exec sleep 1000"];
    ask(&mut agent, "start", json!({ "name": "side", "command": command, "ready": "output=dev" }));
    assert_eq!(sandbox.log("side").trim(), expected);
}

#[test]
fn an_agent_runs_a_task_in_isolation_and_its_arguments_cannot_open_gates() {
    let sandbox = project("[task.test]\nrun = ['sh', '-c']");
    let mut agent = agent(&sandbox);
    let mut printed = |isolated: bool, script: &str| {
        let call = json!({ "tasks": ["test"], "arguments": [script], "isolated": isolated });
        let run = ask(&mut agent, "run", call)["run"].take();
        ask(&mut agent, "watch", json!({ "run": run }));
        ask(&mut agent, "logs", json!({ "run": run }))["lines"][0]["line"].take()
    };
    let visit = "cd $UPKEEP_DATA; test -e visited && echo used || echo empty; touch visited";
    assert_eq!(printed(false, visit), "empty");
    assert_eq!(printed(false, visit), "used");
    assert_eq!(printed(true, visit), "empty");
    assert_eq!(printed(false, "echo ${UPKEEP_NO_GATES:+closed}"), "closed");
}

#[test]
fn an_agent_restarts_a_service_and_waits_for_its_new_output() {
    let sandbox = crate::started(SHOP);
    let (mut agent, old) = (agent(&sandbox), sandbox.pid("web"));
    let cursor = ask(&mut agent, "restart", json!({ "names": ["web"] }))["cursor"].take();
    let new = sandbox.pid("web");
    let wait = |pid, timeout| {
        let condition = format!("output=started {pid}$");
        json!({ "name": "web", "for": condition, "cursor": cursor, "timeout": timeout })
    };
    assert_eq!(ask(&mut agent, "wait", wait(new, 50))["result"], "met");
    let missed = agent.ok(tool(1, "wait", wait(old, 0)));
    assert_eq!(missed["structuredContent"]["result"], "elapsed");
}

#[test]
fn exec_gives_the_code_and_output_and_ends_the_whole_group_at_its_timeout() {
    let sandbox = crate::started(SHOP);
    let mut agent = agent(&sandbox);
    let mut exec = |script: &str, timeout: f64| {
        let call = json!({ "name": "web", "command": ["sh", "-c", script], "timeout": timeout });
        agent.ok(tool(1, "exec", call))["structuredContent"].take()
    };
    let reply = exec("echo $OWN; seq 100000 >&2; exit 3", 50.0);
    assert_eq!((&reply["code"], &reply["stdout"]), (&json!(3), &json!(["mine"])));
    assert_eq!(reply["stderr"].as_array().unwrap().last().unwrap(), "100000");

    // On a busy machine, the time may be up before the script has begun.
    let child = (1..).find_map(|seconds| {
        let reply = exec("sleep 1000 & echo $!; wait", f64::from(seconds) / 2.0);
        assert_eq!(reply["timed_out"], true);
        reply["stdout"][0].as_str()?.parse::<u32>().ok()
    });
    wait_until("the child has ended", || !is_alive(child.unwrap()));
}
