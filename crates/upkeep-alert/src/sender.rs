//! The hidden mode in which this program delivers one event to one alert.
//!
//! What it prints last goes into the journal, so no reason may quote a URL, a header, a variable's
//! value, or what a command or a server said.

use std::{
    io::{self, Write},
    process::ExitCode,
};

use upkeep_core::{
    CommandLine, EnvLayers, Environment, ResolvedEnv, Spec, StoredSpecs,
    alert::{
        ALERT_VARIABLES, AlertEnv, AlertTarget, NODE_VARIABLES, SendError, SendRequest,
        WebhookFormat,
    },
};

use crate::{command, payload::AlertPayload, webhook};

pub fn main() -> ExitCode {
    upkeep_os::daemon::set_name(c"upkeep-alert");
    let order = serde_json::from_reader(io::stdin().lock());
    let sent = order.map_err(|_| "the sender cannot read its request".into()).and_then(send);
    // A test's command may have left its last line open.
    sent.inspect_err(|error| _ = writeln!(io::stderr(), "\n{}", serde_json::json!(error)))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn send(order: SendRequest) -> Result<(), SendError> {
    if let Some(event) = &order.event {
        send_event(&order, AlertPayload::new(&order, event))?;
    }
    let heartbeat = order.alert.heartbeat.as_ref();
    let Some(heartbeat) = heartbeat.filter(|_| order.event.is_none() || order.is_test) else {
        return Ok(());
    };
    webhook::ping(&heartbeat.url, &resolve_env(&order, "")?).map_err(|error| match order.is_test {
        true => format!("its heartbeat failed: {}", error.reason).into(),
        false => error,
    })
}

fn send_event(order: &SendRequest, letter: AlertPayload) -> Result<(), SendError> {
    let placement = resolve_env(order, &letter.summary)?;
    match &order.alert.target {
        AlertTarget::HeartbeatOnly => Ok(()),
        AlertTarget::Run(run) => {
            Ok(command::run(run, &placement, &letter.body(WebhookFormat::Json)?, order.is_test)?)
        }
        AlertTarget::Webhook { url, headers, format } => {
            let post =
                |it: &AlertPayload| webhook::post(url, headers, &placement, &it.body(*format)?);
            match post(&letter) {
                // The output is the one part of a body that is large, or that upkeep did not write.
                Err(error) if error.is_rejection && !letter.test => {
                    post(&AlertPayload { output: Vec::new(), ..letter })
                }
                result => result,
            }
        }
    }
}

/// An alert's variables are layered as those of a node that sets none of its own.
fn resolve_env(order: &SendRequest, summary: &str) -> Result<ResolvedEnv, String> {
    let SendRequest { env: AlertEnv { dir, env, inherited }, alert, event, .. } = order;
    let values = [alert.name.as_str(), event.as_ref().map_or("", |it| &it.kind), summary];
    let mut own: Environment = ALERT_VARIABLES.into_iter().zip(values).collect();
    own.overlay(&order.builtin);
    let node = event.as_ref().and_then(|event| event.node.as_ref());
    own.set("UPKEEP_NODE", node.map(ToString::to_string).unwrap_or_default());

    let mut fallback: Environment = NODE_VARIABLES.into_iter().map(|name| (name, "")).collect();
    // A node that has yet to be started has no port yet.
    let named = env.iter().flat_map(|it| it.value.references()).map(|it| it.name);
    named.filter(|name| name.starts_with("UPKEEP_PORT_")).for_each(|name| fallback.set(name, ""));
    let recipes =
        StoredSpecs { dir: dir.clone(), env: env.clone(), fallback, ..StoredSpecs::default() };
    let inherit_env = alert.inherit_env.clone();
    let spec = Spec { inherit_env, ..Spec::new(CommandLine::Argv(Vec::new())) };
    EnvLayers::new(recipes.into(), spec, inherited.clone(), own)
        .resolve()
        .map_err(|error| error.to_string())
}
