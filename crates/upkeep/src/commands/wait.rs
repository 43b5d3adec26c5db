//! `wait`.

use std::time::Duration;

use clap::Args;
use serde_json::json;
use upkeep_client::{InstanceId, Until, Waited};
use upkeep_protocol::duration;

use crate::{
    cli::Global,
    failure::{Code, Outcome},
    output,
    scope::Scope,
};

#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  upkeep wait db
  upkeep wait web --for 'output=Compiled' --timeout 30s

Exits 0 when the condition is met, 1 when it no longer can be, and 5 when the time runs out.")]
pub struct Wait {
    /// A node, or a single replica such as web#2
    name: InstanceId,
    /// ready, exit, success or output=REGEX
    #[arg(long = "for", value_name = "CONDITION", default_value = "ready", value_parser = parse_until)]
    until: Until,
    /// Give up after this long, such as 30s; a bare number is seconds
    #[arg(long, value_name = "DURATION", value_parser = duration::parse_or_seconds)]
    timeout: Option<Duration>,
}

fn parse_until(text: &str) -> Result<Until, String> {
    match (text, text.strip_prefix("output=")) {
        ("ready", _) => Ok(Until::Ready),
        ("exit", _) => Ok(Until::Exit),
        ("success", _) => Ok(Until::Success),
        (_, Some(pattern)) => Ok(Until::Output(pattern.into())),
        _ => Err("choose from ready, exit, success and output=REGEX".into()),
    }
}

impl Wait {
    pub fn run(self, global: &Global) -> Outcome {
        let (scope, name) = (Scope::find(global)?, &self.name);
        let waited = if scope.split_known(std::slice::from_ref(name))?.0.is_empty() {
            Waited::Impossible(format!("{name} has not been started"))
        } else {
            scope.required_run()?.wait(name, &self.until, self.timeout)?
        };
        let (code, result, reason) = match waited {
            Waited::Met => (Code::Success, "met", None),
            Waited::Impossible(reason) => (Code::Failed, "impossible", Some(reason)),
            _ => {
                let waited = duration::format(self.timeout.unwrap_or_default());
                (Code::Elapsed, "elapsed", Some(format!("gave up on {name} after {waited}")))
            }
        };
        if global.json {
            output::json(
                &json!({"run": scope.name(), "node": name, "result": result, "reason": reason}),
            )?;
        }
        if let Some(reason) = reason {
            output::error(&reason);
        }
        Ok(code)
    }
}
