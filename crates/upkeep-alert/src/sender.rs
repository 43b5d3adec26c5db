//! The sender process: reads one request from stdin, and delivers one event to one alert (a command
//! or webhook). On failure it prints the error as a last line of JSON, which ends up in the
//! journal. So an error must never quote a URL, a header, a variable's value, or any output.

use std::io::{self, Write};
use std::process::ExitCode;

use upkeep_core::ResolvedEnv;
use upkeep_core::alert::{AlertTarget, SendError, SendRequest, WebhookFormat};

use crate::payload::AlertPayload;
use crate::{command, environment, webhook};

pub fn main() -> ExitCode {
    upkeep_os::daemon::set_name(c"upkeep-alert");
    let request = serde_json::from_reader(io::stdin().lock());
    let sent = request.map_err(|_| "the sender cannot read its request".into()).and_then(send);
    // Start a new line, as a test command's output may not have ended with a newline.
    sent.inspect_err(|error| _ = writeln!(io::stderr(), "\n{}", serde_json::json!(error)))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn send(request: SendRequest) -> Result<(), SendError> {
    if let Some(event) = &request.event {
        send_event(&request, AlertPayload::new(&request, event))?;
    }
    // A request with no event is for the heartbeat. A test tries both.
    let heartbeat = request.alert.heartbeat.as_ref();
    let Some(heartbeat) = heartbeat.filter(|_| request.event.is_none() || request.is_test) else {
        return Ok(());
    };
    let pinged = webhook::ping(&heartbeat.url, &resolve_env(&request, "")?);
    match pinged {
        Err(error) if request.is_test => {
            Err(format!("its heartbeat failed: {}", error.reason).into())
        }
        result => result,
    }
}

fn send_event(request: &SendRequest, payload: AlertPayload) -> Result<(), SendError> {
    let resolved = resolve_env(request, &payload.summary)?;
    match &request.alert.target {
        AlertTarget::HeartbeatOnly => Ok(()),
        AlertTarget::Run(run) => {
            Ok(command::run(run, &resolved, &payload.body(WebhookFormat::Json)?, request.is_test)?)
        }
        AlertTarget::Webhook { url, headers, format } => {
            let post =
                |body: &AlertPayload| webhook::post(url, headers, &resolved, &body.body(*format)?);
            match post(&payload) {
                // Retry without the output, the only part that is large or not upkeep's own.
                Err(error) if error.is_rejection && !payload.test => {
                    post(&AlertPayload { output: Vec::new(), ..payload })
                }
                result => result,
            }
        }
    }
}

fn resolve_env(request: &SendRequest, summary: &str) -> Result<ResolvedEnv, String> {
    environment::layers(request, summary).resolve().map_err(|error| error.to_string())
}
