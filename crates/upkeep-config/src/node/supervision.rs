//! Reads how a service is seen to have started and to be well: `control`, `pidfile`, `ready` and
//! `health`.

use upkeep_core::{Health, HealthSource, OnSilent, Policy, Probe, Readiness, Spec, Template};

use super::{
    Outline, path,
    probe::{self, Check},
};
use crate::{
    document::{Table, Value, keys},
    env::Scope,
};

pub(crate) fn read(node: &Outline<'_>, scope: &Scope<'_>, policy: &mut Policy, spec: &mut Spec) {
    let table = &node.table;
    policy.control = table.get("control").is_some();
    spec.control = table.read("control", |value| own_path(value, "`control` socket", node, scope));
    spec.pidfile = table.read("pidfile", |value| own_path(value, "`pidfile`", node, scope));

    let ready = match table.get("ready") {
        Some(value) => ready(value, node, scope),
        None if policy.control => Some(Check::Probe(Probe::Control)),
        None if node.port.is_some() && table.get("listen").is_none() => {
            Some(Check::Probe(probe::own_port()))
        }
        None => Some(Check::Unnamed),
    };
    let is_ready_refused = ready.is_none();
    (policy.ready, spec.ready) = match ready {
        Some(Check::Probe(probe @ Probe::Output(_))) => (Readiness::Output, Some(probe)),
        Some(Check::Probe(probe)) => (Readiness::Polled, Some(probe)),
        Some(Check::After(wait)) => (Readiness::After(wait), None),
        Some(Check::Notify) => (Readiness::Notify, None),
        Some(Check::Unnamed) | None => (Readiness::default(), None),
    };
    match (table.read("start_timeout", Value::positive_duration), policy.ready) {
        (Some(timeout), _) => policy.start_timeout = timeout,
        // The default must not end a wait that was asked for.
        (None, Readiness::After(wait)) if wait >= policy.start_timeout => {
            policy.start_timeout = (wait + policy.start_timeout).min(upkeep_core::duration::MAX);
        }
        (None, _) => {}
    }

    let Some(value) = table.get("health") else {
        let is_implied = !policy.control && policy.ready == Readiness::Polled;
        let health = Health { implied: is_implied, ..Health::default() };
        policy.health = (policy.control || is_implied).then_some(health);
        spec.health = policy.control.then_some(Probe::Control);
        return;
    };
    let Some((health, check)) = health(value, node, scope) else { return };
    policy.health = Some(health);
    spec.health = match check {
        Check::Probe(probe) => Some(probe),
        Check::Unnamed if policy.ready == Readiness::Polled => spec.ready.clone(),
        Check::Unnamed if policy.control => Some(Probe::Control),
        Check::Unnamed if !is_ready_refused => {
            value.complain_of_key(
                "`health` names no probe, and `ready` is not one that can be repeated",
                "add `tcp`, `http`, `exec` or `notify`, as in `health = { exec = \"./check\" }`",
            );
            None
        }
        _ => None,
    };
}

/// A path that no two replicas may share.
fn own_path(
    value: &Value<'_>,
    what: &str,
    node: &Outline<'_>,
    scope: &Scope<'_>,
) -> Option<Template> {
    let path = path(value, scope)?;
    let differs = |name| match name {
        "PORT" => node.port.is_some(),
        other => matches!(other, "UPKEEP_REPLICA" | "UPKEEP_NODE"),
    };
    if node.replicas > 1 && !path.references().iter().any(|it| differs(it.name)) {
        let help = "put ${UPKEEP_REPLICA} or ${PORT} in the path";
        return value.refuse(format!("every replica would have the same {what}"), help);
    }
    Some(path)
}

fn ready(value: &Value<'_>, node: &Outline<'_>, scope: &Scope<'_>) -> Option<Check> {
    let table = value.table(&keys::READY)?;
    match probe::read(&table, scope, node.port.is_some())? {
        Check::Unnamed if table.had_unknown_key => None,
        Check::Unnamed => {
            let help = "add one of `tcp`, `http`, `exec`, `output`, `after` and `notify`";
            value.refuse("`ready` names no probe", help)
        }
        check => Some(check),
    }
}

fn health(value: &Value<'_>, node: &Outline<'_>, scope: &Scope<'_>) -> Option<(Health, Check)> {
    if let Some(is_on) = value.raw.as_bool() {
        return is_on.then(|| (Health::default(), Check::Unnamed));
    }
    let table = value.table(&keys::HEALTH)?;
    let timing = timing(&table);
    match probe::read(&table, scope, node.port.is_some())? {
        Check::Unnamed if table.had_unknown_key => None,
        Check::Notify => Some((Health { source: HealthSource::Watchdog, ..timing }, Check::Notify)),
        check => Some((timing, check)),
    }
}

fn timing(table: &Table<'_>) -> Health {
    let choices = [("report", OnSilent::Report), ("restart", OnSilent::Restart)];
    let default = Health::default();
    Health {
        every: table.read("every", Value::positive_duration).unwrap_or(default.every),
        timeout: table.read("timeout", Value::positive_duration).unwrap_or(default.timeout),
        misses: table.read("misses", |it| it.integer(1..=u32::MAX)).unwrap_or(default.misses),
        on_silent: table.read("on_silent", |it| it.choice(&choices)).unwrap_or(default.on_silent),
        ..default
    }
}
