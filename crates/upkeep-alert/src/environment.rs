//! The variables of an alert, which are layered like those of a node with no `env` of its own.

use upkeep_core::alert::{ALERT_VARIABLES, AlertEnv, AlertTarget, NODE_VARIABLES, SendRequest};
use upkeep_core::{
    CommandLine, EnvLayers, Environment, ExpandError, SecretRead, Spec, StoredSpecs, Template,
    mentioned_variables,
};

pub(crate) fn layers(request: &SendRequest, summary: &str) -> EnvLayers {
    let SendRequest { env: AlertEnv { dir, env, inherited }, alert, event, .. } = request;
    let values = [alert.name.as_str(), event.as_ref().map_or("", |event| &event.kind), summary];
    let mut builtin: Environment = ALERT_VARIABLES.into_iter().zip(values).collect();
    builtin.overlay(&request.builtin);
    let node = event.as_ref().and_then(|event| event.node.as_ref());
    builtin.set("UPKEEP_NODE", node.map(ToString::to_string).unwrap_or_default());

    let mut fallback: Environment = NODE_VARIABLES.into_iter().map(|name| (name, "")).collect();
    // A node that has never been started has no port or URL.
    let references = env.iter().flat_map(|assignment| assignment.variables());
    let is_address =
        |name: &&str| name.starts_with("UPKEEP_PORT_") || name.starts_with("UPKEEP_URL_");
    references.filter(is_address).for_each(|name| fallback.set(name, ""));
    let specs =
        StoredSpecs { dir: dir.clone(), env: env.clone(), fallback, ..StoredSpecs::default() };
    let inherit_env = alert.inherit_env.clone();
    let spec = Spec { inherit_env, ..Spec::new(CommandLine::Argv(Vec::new())) };
    let layers = EnvLayers::new(specs.into(), spec, inherited.clone(), builtin);
    EnvLayers { secrets: request.secrets.clone(), ..layers }
}

/// The secrets that the caller must read for `request`. They are only those that the alert mentions,
/// so that it can still report that another secret cannot be read.
pub fn secret_reads(request: &SendRequest) -> Result<Vec<SecretRead>, ExpandError> {
    let mut texts = match &request.alert.target {
        _ if request.event.is_none() => Vec::new(),
        AlertTarget::HeartbeatOnly => Vec::new(),
        AlertTarget::Run(command) => command.texts(),
        AlertTarget::Webhook { url, headers, .. } => {
            headers.values().chain([url]).map(Template::as_str).collect()
        }
    };
    let has_heartbeat = request.event.is_none() || request.is_test;
    let heartbeat = request.alert.heartbeat.as_ref().filter(|_| has_heartbeat);
    texts.extend(heartbeat.map(|heartbeat| heartbeat.url.as_str()));
    layers(request, "").secret_reads_for(texts.into_iter().flat_map(mentioned_variables).collect())
}
