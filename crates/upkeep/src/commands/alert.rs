//! `upkeep alert test`: sends a test message to the config's alerts, without the daemon. An alert
//! is a command or webhook that is told of crashes. A plan is a loaded config.

use clap::Subcommand;
use serde_json::json;
use upkeep_client::{Event, NodeName};
use upkeep_client_core::ClientExt;
use upkeep_client_core::commands::planned_urls;
use upkeep_core::alert::{AlertEnv, AlertSpec, SendRequest};
use upkeep_core::{EventData, Plan, Port, SecretValues, closest_match};
use upkeep_text::quote_lines;
use upkeep_text::style::{BOLD, GOOD, paint};

use crate::help::examples;
use crate::scope::ProjectScope;
use crate::{CliError, CommandResult, ExitStatus, GlobalArgs, output};

#[derive(Debug, Subcommand)]
pub enum AlertCommand {
    /// Send a test message to each alert in the config; exits 1 if any fails
    #[command(after_help = examples(&["alert test", "alert test pager"]))]
    Test {
        /// Test only this alert
        name: Option<NodeName>,
    },
}

impl AlertCommand {
    pub fn run(self, global: &GlobalArgs) -> CommandResult {
        let Self::Test { name } = self;
        let scope = ProjectScope::find(global)?;
        let plan = scope.required_plan()?;
        let alerts = select_alerts(&plan, name.as_ref())?;
        let requests = alerts.iter().map(|alert| test_request(&scope, &plan, alert));
        let requests = requests.collect::<Result<Vec<_>, _>>()?;
        let failures = upkeep_alert::send_all(&requests)
            .map_err(|error| CliError::failed(format!("cannot start a sender: {error}")))?;

        let mut reports = Vec::new();
        for (request, failure) in requests.iter().zip(&failures) {
            let name = &request.alert.name;
            let printed = failure.as_ref().map_or(&[][..], |failure| &failure.output);
            let error = failure.as_ref().map(|failure| &failure.error.reason);
            let ok = error.is_none();
            reports.push(json!({"name": name, "ok": ok, "error": error, "output": printed}));
            if let Some(error) = error {
                let printed = quote_lines(printed);
                output::error(&format!("the test of {name} failed: {error}{printed}"));
            } else if !global.json {
                // A closed pipe must not hide a failed test behind exit code 0.
                let (mark, name) = (paint(GOOD, "✓"), paint(BOLD, name));
                let _ = output::line(format_args!("{mark} sent a test to {name}"));
            }
        }
        let is_ok = failures.iter().all(Option::is_none);
        global.print_json(&json!({"run": scope.name, "ok": is_ok, "alerts": reports}))?;
        Ok(ExitStatus::success_if(is_ok))
    }
}

fn select_alerts<'a>(plan: &'a Plan, name: Option<&NodeName>) -> Result<&'a [AlertSpec], CliError> {
    if plan.alerts.is_empty() {
        let help = "add an [[alert]] with `run` or `webhook`";
        return Err(CliError::refused(format!("the config has no alerts\nhelp: {help}")));
    }
    let Some(name) = name else { return Ok(&plan.alerts) };
    let found = plan.alerts.iter().find(|alert| alert.name == *name);
    found.map(std::slice::from_ref).ok_or_else(|| {
        let names: Vec<&str> = plan.alerts.iter().map(|alert| alert.name.as_str()).collect();
        let help = match closest_match(name.as_str(), names.iter().copied()) {
            Some(close) => format!("did you mean `{close}`?"),
            None => format!("choose from {}", names.join(", ")),
        };
        CliError::refused(format!("there is no alert named `{name}`\nhelp: {help}"))
    })
}

/// The delivery request that the daemon would build if `up` were run now.
fn test_request(
    scope: &ProjectScope,
    plan: &Plan,
    alert: &AlertSpec,
) -> Result<SendRequest, CliError> {
    let (inherited, state) = (scope.environment()?, scope.state()?);
    let fixed_ports = plan.nodes.iter().filter_map(|node| match node.port? {
        Port::Fixed(port) => Some((&node.name, port)),
        Port::Auto => None,
    });
    let (home, ports) = (scope.client.home_dir(), state.ports().chain(fixed_ports));
    let urls = planned_urls(&scope.client, &scope.name, &state, plan)?;

    let (now, run) = (upkeep_client_core::now(), scope.name.clone());
    // `HaltLifted` is only a placeholder with no fields. The kind is replaced below.
    let mut event = Event::new(0, now, run, None, &EventData::HaltLifted {});
    event.kind = "alert-test".into();
    let request = SendRequest {
        env: AlertEnv { dir: plan.dir.clone(), env: plan.env.clone(), inherited },
        builtin: upkeep_alert::own_variables(home, &scope.name, ports, urls),
        alert: alert.clone(),
        event: Some(event),
        log: None,
        is_test: true,
        secrets: SecretValues::default(),
    };
    let reads = upkeep_alert::secret_reads(&request).map_err(CliError::failed)?;
    let secrets = upkeep_daemon::read_secrets(&reads).map_err(CliError::failed)?;
    Ok(SendRequest { secrets, ..request })
}
