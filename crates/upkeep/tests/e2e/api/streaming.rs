//! The API's server-sent event streams.

use upkeep_testkit::mcp::Response;
use upkeep_testkit::{Value, kill, wait_for};

use super::{Api, WEB, each};
use crate::{project, started};

/// The id and the data of the next message.
#[track_caller]
fn message(stream: &mut Response) -> (String, Value) {
    loop {
        let mut fields = stream.event().expect("a message");
        if let Some(data) = fields.get("data").map(|data| serde_json::from_str(data).unwrap()) {
            return (fields.remove("id").unwrap(), data);
        }
    }
}

#[test]
fn streams_that_resume_from_the_last_id_give_each_event_once() {
    let sandbox = started(WEB);
    let api = Api::of(&sandbox);
    let path = "runs/app/events?cursor=now";
    let start = api.stream(path, "").event().unwrap().remove("id").unwrap();
    let mut alarms = api.stream(&format!("{path}&filter=kind=service-crashed"), "");
    kill(sandbox.pid("web"));
    assert_eq!(message(&mut alarms).1["data"]["signal"], 9);

    let (mut id, mut events) = (start.clone(), Vec::<Value>::new());
    while events.last().is_none_or(|event| event["kind"] != "service-started") {
        let (next, event) = message(&mut api.stream(path, &id));
        id = next;
        events.push(event);
    }
    let printed = sandbox.ok(&format!("monitor --json --cursor {start}")).json_lines();
    assert_eq!(events, printed[..printed.len() - 1]);
}

#[test]
fn a_stream_of_logs_resumes_with_no_line_lost_or_repeated() {
    let sandbox = started(
        "[service.web]\nrun = 'exec fixture print=up await=go lines=3000'\nready.output = 'up'",
    );
    let api = Api::of(&sandbox);
    let mut stream = api.stream("runs/app/logs?lines=0", "");
    assert_eq!(each(&message(&mut stream).1["lines"], "line"), [""; 0]);
    sandbox.touch("go");
    let mut lines = Vec::new();
    while lines.len() < 3000 {
        let (id, page) = message(&mut stream);
        lines.extend(each(&page["lines"], "line").into_iter().map(String::from));
        stream = api.stream("runs/app/logs?lines=0", &id);
    }
    assert_eq!(lines, (1..=3000).map(|number| format!("line {number}")).collect::<Vec<_>>());
}

#[test]
fn a_reader_that_has_stopped_slows_neither_a_flood_nor_other_clients() {
    let sandbox = started(
        "[service.web]\nready.output = 'up'\n\
         run = 'fixture print=up await=go lines=300000 exit=0; touch ended; exec fixture'",
    );
    let api = Api::of(&sandbox);
    let _stalled = api.stream("runs/app/logs", "");
    sandbox.touch("go");
    sandbox.wait_for_file("ended");
    assert_eq!(each(&api.get("runs/app")["nodes"], "state"), ["running"]);
}

#[test]
fn streams_have_a_limit_and_one_that_is_closed_makes_room() {
    let sandbox = started(WEB);
    let api = Api::of(&sandbox);
    let open = || Some(api.stream("runs/app/events", "")).filter(|response| response.status == 200);
    let mut streams: Vec<_> = std::iter::from_fn(open).take(100).collect();
    assert_eq!(streams.len(), 64);
    assert_eq!(api.stream("runs/app/logs", "").status, 503);
    api.get("runs");
    streams.pop();
    wait_for("room for a stream", open);
}

#[test]
fn the_streams_of_a_run_end_with_the_reason_when_it_is_pruned() {
    let sandbox = project("");
    sandbox.ok("run --id ci -- echo done");
    let api = Api::of(&sandbox);
    let mut streams = ["runs/ci/events", "runs/ci/logs"].map(|path| api.stream(path, ""));
    streams.iter_mut().for_each(|stream| drop(message(stream)));
    sandbox.ok("prune --older-than 0s");
    for mut stream in streams {
        let last = std::iter::from_fn(|| stream.event()).last().unwrap();
        assert_eq!(last["event"], "failure");
        assert!(last["data"].contains("ci"), "{last:?}");
    }
}
