//! Inputs that are too large are refused with their cause, in bounded memory, and errors quote a
//! bounded, escaped part of them.

use std::fs;

use upkeep_testkit::{Output, Sandbox, json};

use crate::configs::task;
use crate::{project, sandbox};

/// Runs `upkeep` with a limit of 1 GiB of address space.
fn capped(sandbox: &Sandbox, words: &str) -> Output {
    sandbox.shell(&format!("ulimit -v 1048576; exec upkeep {words}")).run()
}

/// A TOML table of `count` variables, each of 100 KB.
fn large_env(table: &str, count: usize) -> String {
    let rest: String = (1..count).map(|n| format!("V{n} = '${{V0}}'\n")).collect();
    format!("[{table}]\nV0 = '{}'\n{rest}", "x".repeat(100_000))
}

/// A project with a run `ci` that waits at a gate.
fn editable() -> Sandbox {
    let sandbox = project("[gate.go]\n");
    sandbox.ok("run --all --detach --id ci");
    sandbox
}

#[test]
fn a_command_that_the_kernel_would_not_run_is_refused_before_it_starts() {
    let job = task("job", "true", "");
    for (config, cause) in [
        (job.clone() + &large_env("task.job.env", 180), "the arguments and variables of `run`"),
        (job.clone() + &large_env("env", 22), "the arguments and variables of `run`"),
        (
            format!(
                "[task.job]\nrun = ['true'{}]\n{}",
                ", '${V0}'".repeat(22),
                large_env("env", 1)
            ),
            "the arguments and variables of `run`",
        ),
        (
            job.clone() + &format!("env.LONG = '{}'", "x".repeat((128 << 10) - 5)),
            "this variable reaches 128 KiB",
        ),
        (task("job", &"x".repeat(128 << 10), ""), "an argument that reaches 128 KiB"),
    ] {
        let sandbox = project(&config);
        for command in ["check", "up", "run job"] {
            sandbox.run(command).exits(2).says(cause);
        }
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_command_just_within_the_kernels_limits_runs() {
    let longest = format!("env.LONG = '{}'\n", "x".repeat((128 << 10) - 6));
    project(&(task("job", "true", &longest) + &large_env("env", 19))).ok("start job");
    let small_stack = task("job", "true", "limits.stack = '1MiB'") + &large_env("env", 3);
    project(&small_stack).run("check").exits(2).says("a new program is 256 KiB");
}

#[test]
fn a_launch_that_outgrows_a_keepers_frame_only_when_expanded_fails_with_that_cause() {
    // `check` counts `${UPKEEP_NODE}` as one character, so this reaches 20 MB only in the daemon.
    let (words, value) = (", '${V}'".repeat(200), "${UPKEEP_NODE}".repeat(2000));
    let name = "n".repeat(50);
    let sandbox = project(&format!("[service.{name}]\nrun = ['true'{words}]\nenv.V = '{value}'"));
    sandbox.run("up").exits(1).says("the kernel's limit for a new program");
    assert_eq!(sandbox.state(&name), "failed");
    sandbox.ok("down");
}

#[test]
fn an_import_gives_a_limited_number_of_warnings() {
    let (sandbox, keys) = (sandbox(), (0..20_000).map(|n| format!("k{n}=1\n")));
    sandbox.write("a.conf", format!("[program:a]\ncommand=true\n{}", String::from_iter(keys)));
    let said = sandbox.ok("check --file a.conf").says("and 9901 more").stderr.clone();
    assert_eq!(said.matches("warning:").count(), 101);
    let listed = sandbox.json("check --file a.conf")["warnings"].to_string();
    assert!(listed.contains("there are over 10000 warnings; the rest are omitted"));
}

#[test]
fn an_env_file_of_junk_is_not_read_to_its_end() {
    let sandbox = project("env_file = 'junk'");
    sandbox.write("junk", "x\n".repeat(500_000));
    sandbox.run("check").exits(2).says("over 50 lines are broken").says("junk:51:1");
}

#[test]
fn a_conversion_that_is_redirected_is_not_escaped() {
    let sandbox = sandbox();
    sandbox.write("Procfile", "web: echo \u{202b}abc\u{202c}\n");
    let printed = sandbox.ok("init --print").stdout;
    sandbox.ok("init");
    assert_eq!(printed, sandbox.read("upkeep.toml"));
}

#[test]
fn an_edit_cannot_add_a_task_that_the_kernel_would_not_run() {
    let run = vec!["x".repeat(100_000); 30];
    let batch = json!({"commands": [{"op": "add", "node": {"name": "big", "run": run}}]});
    editable().upkeep("edit ci").stdin(batch.to_string()).run().exits(2).says("the kernel's limit");
}

#[test]
fn a_file_of_tiny_values_is_refused_within_a_memory_cap() {
    let entries: String = (0..30_000).map(|n| format!("p{n}: x\n")).collect();
    let tables = "{a.a.a.a.a.a.a=1},".repeat(880_000);
    for (file, text, cause) in [
        ("upkeep.toml", format!("x=[{}]", "1,".repeat(7_900_000)), "3000000 tokens"),
        ("upkeep.toml", format!("id=[{tables}]"), "300000 tables"),
        ("Procfile", "x\n".repeat(2_000_000), "200000 values"),
        ("Procfile", entries, "at most 20000 instances"),
        ("process-compose.yaml", "- a\n".repeat(1_000_000), "200000 values"),
        ("ecosystem.json", format!("[{}1]", "1,".repeat(300_000)), "200000 values"),
        ("supervisord.conf", "[a]\n".repeat(1_000_000), "200000 values"),
    ] {
        let sandbox = sandbox();
        sandbox.write(file, text);
        capped(&sandbox, &format!("check --file {file}")).exits(2).says(cause);
    }
}

#[test]
fn an_edit_of_tiny_values_is_refused_within_a_memory_cap() {
    let sandbox = editable();
    sandbox.write("batch", format!(r#"{{"commands":[{}0]}}"#, "0,".repeat(8_000_000)));
    capped(&sandbox, "edit ci < batch").exits(2).says("at most 500000 JSON values");
}

#[test]
fn an_mcp_batch_or_message_of_tiny_values_is_refused_within_a_memory_cap() {
    let sandbox = project("");
    let client = json!({"name": "test", "version": "1"});
    let params = json!({"protocolVersion": "2025-03-26", "capabilities": {}, "clientInfo": client});
    let hello = json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": params});
    let zeros = format!("[{}0]", "0,".repeat(8_000_000));
    let call = format!(
        r#"{{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{{"name":"status","arguments":{{"x":{zeros}}}}}}}"#
    );
    let initialized = json!({"jsonrpc": "2.0", "method": "notifications/initialized"});
    sandbox.write("input", format!("{hello}\n{initialized}\n{zeros}\n{call}\n"));
    let script =
        "ulimit -v 1048576; { cat input; fixture await=done exit=0; } | upkeep mcp control";
    let server = sandbox.shell(script).spawn();
    server.wait_for_stdout("a batch must hold from 1 to 1024 messages");
    server.wait_for_stdout("at most 500000 JSON values");
    sandbox.touch("done");
    server.finish();
}

/// Terminal escapes that clear the screen, set the title, ring the bell and change the colour.
const ESCAPES: &str = "\x1b[2J\x1b]0;title\x07\u{9b}H\x1b[35m";

/// Runs a command as if on a terminal, where upkeep does not strip colours.
#[track_caller]
fn assert_safe(command: upkeep_testkit::Invocation) -> Output {
    let output = command.env("CLICOLOR_FORCE", "1").run();
    let shown = format!("{}{}", output.stdout, output.stderr);
    assert!(shown.len() < 10_000, "{} bytes", shown.len());
    for sequence in ["\x1b[2J", "\x1b]", "\x07", "\u{9b}"] {
        assert!(!shown.contains(sequence), "{shown:?}");
    }
    assert!(!shown.contains("\x1b[35m"), "{shown:?}");
    output
}

#[test]
fn a_rejected_edit_quotes_a_short_escaped_part_of_the_batch() {
    let (sandbox, key) = (editable(), ESCAPES.to_owned() + &"k".repeat(1_000_000));
    for batch in [
        json!({&key: 1}),
        json!({"commands": key}),
        json!({"commands": [{"op": key}]}),
        json!({"commands": [{"op": "add", "node": {"name": "a", "run": "true", &key: 1}}]}),
    ] {
        assert_safe(sandbox.upkeep("edit ci").stdin(batch.to_string())).exits(2).says("kkkk");
    }
    assert!(sandbox.ok("monitor ci --all --json").stdout.len() < 40_000);
}

#[test]
fn an_argument_or_a_folders_name_cannot_drive_the_terminal() {
    let (sandbox, long) = (project(""), ESCAPES.to_owned() + &"v".repeat(100_000));
    for words in
        ["upgrade app --version", "logs --since", "status --run", "stop", "check --file", ""]
    {
        assert_ne!(assert_safe(sandbox.upkeep(words).arg(&long)).stderr, "");
    }
    assert_safe(sandbox.upkeep("status").arg(format!("--{long}"))).exits(2);

    let folder = sandbox.root().join(format!("dir{ESCAPES}"));
    fs::create_dir(&folder).unwrap();
    assert_safe(sandbox.upkeep("up").dir(&folder)).exits(2);
    fs::write(folder.join("upkeep.toml"), "wrong = 1").unwrap();
    assert_safe(sandbox.upkeep("check").dir(&folder)).exits(2).says(r"dir\u{1b}[2J");
    fs::write(folder.join("upkeep.toml"), task("job", "true", "")).unwrap();
    for words in ["start job", "status --all", "doctor"] {
        assert_safe(sandbox.upkeep(words).dir(&folder));
    }
    assert_safe(sandbox.upkeep("man --dir").arg(folder.to_str().unwrap())).prints(r"\u{1b}[35m");
    fs::remove_file(folder.join("upkeep.toml")).unwrap();
    assert_safe(sandbox.upkeep("doctor"));
}
