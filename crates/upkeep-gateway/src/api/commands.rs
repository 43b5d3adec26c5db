//! The routes that change something.

use std::time::Duration;

use hyper::StatusCode;
use serde::Deserialize;
use serde_json::json;
use upkeep_client::{Driver, Error, InstanceId, NodeName, Pending, Run, SurfaceId};
use upkeep_client_core::RunExt;

use super::{Answer, Answered, Call, Fault};

/// How often a command that waits looks whether its client still does.
const LOOK_EVERY: Duration = Duration::from_secs(1);

/// A field that is ignored today could never be given a meaning.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Nothing {}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Attestation {
    note: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Reply {
    text: String,
}

pub fn start(call: &Call) -> Answered {
    command(call, Run::start)
}

pub fn restart(call: &Call) -> Answered {
    command(call, Run::restart)
}

pub fn stop(call: &Call) -> Answered {
    command(call, if call.flag("this_run")? { Run::stop_this_run } else { Run::stop })
}

pub fn attest(call: &Call) -> Answered {
    let (run, gate, Attestation { note }) =
        (call.run()?, call.required::<NodeName>("node")?, call.body()?);
    run.state()?.resolve(&[gate.clone().into()]).map_err(Fault::missing)?;
    require_daemon(call)?;
    run.attest(&gate, note.as_deref())?;
    Answer::json(&json!({"run": run.id(), "gate": gate}))
}

pub fn reply(call: &Call) -> Answered {
    let (run, surface, Reply { text }) =
        (call.run()?, call.required::<SurfaceId>("surface")?, call.body()?);
    if surface == SurfaceId::default() || surface > run.state()?.inbox.last {
        return Err(Fault::missing(format!("there is no surface {surface}")));
    }
    require_daemon(call)?;
    run.reply(surface, &text)?;
    Answer::json(&json!({"run": run.id(), "surface": surface}))
}

fn command(call: &Call, send: fn(&Run, &[InstanceId]) -> Result<Pending, Error>) -> Answered {
    let (run, names, detach) = (call.run()?, [call.required("node")?], call.flag("detach")?);
    let Nothing {} = call.body()?;
    run.state()?.resolve(&names).map_err(Fault::missing)?;
    require_daemon(call)?;
    let mut pending = send(&run, &names)?;
    while !detach && !pending.is_finished() && !call.is_abandoned() {
        pending.poll(LOOK_EVERY)?;
    }
    if detach || !pending.is_finished() {
        return Answer::json_with(StatusCode::ACCEPTED, &json!({"run": run.id()}));
    }
    Answer::json(&pending.finish()?)
}

/// The gateway is a node, and so may start no daemon. The client would wait for one without end.
fn require_daemon(call: &Call) -> Result<(), Fault> {
    let why = match call.client.daemon()?.driver {
        Driver::Active => return Ok(()),
        Driver::Silent => "the daemon does not answer\nhelp: `upkeep adopt` replaces it",
        _ => "no daemon is running\nhelp: `upkeep daemon start` starts one",
    };
    Err(Fault::unavailable(why))
}
