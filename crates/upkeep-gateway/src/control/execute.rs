//! Runs the `upkeep` command behind an MCP tool of `upkeep mcp control`, and turns the command's
//! JSON output into a tool result of bounded size.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::io;
use std::process::Stdio;

use rmcp::model::CallToolResult;
use serde_json::{Map, Value};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio::process::Command;
use upkeep_os::daemon::{isolate, upkeep_command};

use super::capture::capture;
use super::command::{OutputFormat, ToolCommand};

const MAX_RESULT_BYTES: usize = 48 << 10;
const MAX_STDERR_BYTES: u64 = 8 << 10;

/// Strings in a result are cut to `MAX_TEXT` characters, or as few as `MIN_TEXT` to make it fit.
const MAX_TEXT: usize = 2000;
const MIN_TEXT: usize = 60;
const MAX_EVENTS: usize = 50;

/// The error is a message for the agent. `allow_gates` lets the agent approve steps for the user.
pub async fn run(
    tool: ToolCommand,
    project: &[OsString],
    allow_gates: bool,
) -> Result<CallToolResult, String> {
    let mut command = Command::from(upkeep_command(upkeep_os::daemon::own_executable()));
    command.arg("--json").args(project.iter().filter(|_| tool.uses_project));
    command.args(&tool.args).env("NO_COLOR", "1").env_remove("CLICOLOR_FORCE").kill_on_drop(true);
    if tool.can_open_gates && !allow_gates {
        command.env(upkeep_client_core::NO_GATES_VARIABLE, "1");
    }
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let failed = |cause: io::Error| format!("cannot run upkeep: {cause}");
    if let OutputFormat::Program(timeout) = tool.output {
        isolate(command.as_std_mut());
        let reply = capture(command.spawn().map_err(failed)?, timeout).await.map_err(failed)?;
        return Ok(tool_result(reply["code"] == 0, shrink_to_fit(reply)));
    }
    let mut child = command.spawn().map_err(failed)?;
    let pipes = child.stdout.take().zip(child.stderr.take());
    let (stdout, stderr) = pipes.ok_or("upkeep was run with no pipes")?;

    let (reply, stderr_text, status) =
        tokio::try_join!(collect_output(stdout, tool.output), read_stderr(stderr), child.wait())
            .map_err(failed)?;
    let reply = shrink_to_fit(reply.ok_or(stderr_text)?);
    // The exit code of `watch` only says why it returned, which the result says too.
    let is_success = status.success() || tool.output == OutputFormat::Frames;
    Ok(tool_result(is_success, reply))
}

fn tool_result(is_success: bool, reply: Value) -> CallToolResult {
    if is_success {
        CallToolResult::structured(reply)
    } else {
        CallToolResult::structured_error(reply)
    }
}

async fn read_stderr(mut stderr: impl AsyncRead + Unpin) -> io::Result<String> {
    let mut text = Vec::new();
    (&mut stderr).take(MAX_STDERR_BYTES).read_to_end(&mut text).await?;
    tokio::io::copy(&mut stderr, &mut tokio::io::sink()).await?;
    Ok(String::from_utf8_lossy(&text).trim().into())
}

/// Returns the command's final record, with the latest of the events or log lines before it.
/// Returns `None` if the command printed no final record.
async fn collect_output(
    stdout: impl AsyncRead + Unpin,
    output: OutputFormat,
) -> io::Result<Option<Map<String, Value>>> {
    let (mut lines, mut items) = (BufReader::new(stdout).lines(), VecDeque::new());
    let (mut last, mut omitted) = (None, 0);
    while let Some(line) = lines.next_line().await? {
        let mut record: Map<String, Value> = serde_json::from_str(&line)?;
        let (mut item, max) = match (output, record.remove("event")) {
            (OutputFormat::Frames, Some(event)) => (event, MAX_EVENTS),
            (OutputFormat::Lines(max), _) if record.contains_key("line") => (record.into(), max),
            _ => {
                last = Some(record);
                continue;
            }
        };
        truncate_strings(&mut item, MAX_TEXT);
        items.push_back(item);
        if items.len() > max {
            // Drop the oldest item, but keep alarms for as long as possible.
            items.remove(items.iter().position(|item| item["alarm"] != true).unwrap_or(0));
            omitted += 1;
        }
    }
    Ok(last.map(|mut last| {
        last.remove("watch");
        let key = if output == OutputFormat::Frames { "events" } else { "lines" };
        if output != OutputFormat::Record {
            last.insert(key.into(), Vec::from(items).into());
        }
        last.extend((omitted > 0).then(|| ("omitted".into(), omitted.into())));
        last
    }))
}

/// Cuts strings first, because the agent's next call resumes at `cursor` and never sees a dropped
/// line. If the result is still over `MAX_RESULT_BYTES`, the longest list loses its older half.
fn shrink_to_fit(reply: Map<String, Value>) -> Value {
    let (mut reply, mut length) = (Value::from(reply), MAX_TEXT);
    let cursor = reply.get_mut("cursor").map(Value::take);
    loop {
        truncate_strings(&mut reply, length);
        if reply.to_string().len() <= MAX_RESULT_BYTES {
            break;
        }
        if length > MIN_TEXT {
            length = MIN_TEXT.max(length / 2);
            continue;
        }
        let members = reply.as_object_mut().into_iter().flat_map(Map::values_mut);
        let lists = members.filter_map(Value::as_array_mut).filter(|list| !list.is_empty());
        let Some(longest) = lists.max_by_key(|list| list.len()) else { break };
        let dropped = longest.drain(..longest.len().div_ceil(2)).count() as u64;
        reply["omitted"] = (reply["omitted"].as_u64().unwrap_or(0) + dropped).into();
    }
    cursor.into_iter().for_each(|cursor| reply["cursor"] = cursor);
    reply
}

fn truncate_strings(value: &mut Value, length: usize) {
    match value {
        Value::String(text) => {
            if let Some((end, _)) = text.char_indices().nth(length) {
                text.replace_range(end.., "…");
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|item| truncate_strings(item, length)),
        Value::Object(map) => map.values_mut().for_each(|item| truncate_strings(item, length)),
        _ => {}
    }
}
