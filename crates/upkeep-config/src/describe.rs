//! Converts a plan (a parsed config) to the JSON that `upkeep check --json` prints.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::{Value, json};
use upkeep_core::alert::{AlertSpec, AlertTarget};
use upkeep_core::upgrade::ReleaseSpec;
use upkeep_core::{
    Assignment, Backoff, DEFAULT_WATCH_DELAY, Definition, ExitSet, FileId, HealthSource, Increase,
    InheritEnv, Kind, LogPolicy, NO_START_TIMEOUT, Node, NodeName, Plan, Port, Probe, Readiness,
    RestartLimit, Rlimit, STABLE_AFTER, Spec, UNLIMITED_RETRIES, duration,
};

use crate::keys::{self, Section};

/// Lists each setting under its config key, with defaults filled in. To keep secrets out, variables
/// and headers appear by name only and templates stay unexpanded.
pub fn describe(plan: &Plan) -> Value {
    json!({
        "name": plan.project.name,
        "file": plan.project.file.as_ref().map(|file| file.to_string_lossy()),
        "id": plan.project.key.strip_prefix("id:"),
        "boot": plan.project.boot,
        "prune": prune(plan.prune.unwrap_or_default()),
        "env": names(&plan.env),
        "nodes": plan.nodes.iter().map(|declared| node(declared, plan)).collect::<Vec<_>>(),
        "releases": plan.releases.iter().map(release).collect::<Vec<_>>(),
        "alerts": plan.alerts.iter().map(alert).collect::<Vec<_>>(),
    })
}

fn prune(policy: upkeep_core::PrunePolicy) -> Value {
    if !policy.enabled {
        return false.into();
    }
    json!({
        "max_age": exact_duration(policy.succeeded.max_age),
        "keep": policy.succeeded.keep,
        "failed_max_age": exact_duration(policy.failed.max_age),
        "failed_keep": policy.failed.keep,
        "min_age": exact_duration(policy.min_age),
    })
}

fn release(release: &ReleaseSpec) -> Value {
    json!({
        "name": release.name,
        "dir": release.dir.to_string_lossy(),
        "settle": exact_duration(release.settle),
        "keep": release.keep,
        "before_swap": release.before_swap,
        "verify": release.verify,
        "shared": release.shared,
        "version": release.version,
        "public_key": release.public_key,
        "install": release.install,
        "undo": release.undo,
    })
}

/// A webhook's URL is a secret, so it is omitted.
fn alert(alert: &AlertSpec) -> Value {
    let AlertSpec { name, on, timeout, target, .. } = alert;
    let mut described = match target {
        AlertTarget::HeartbeatOnly => json!({ "name": name, "kind": "heartbeat" }),
        AlertTarget::Run(run) => json!({ "name": name, "kind": "run", "run": run }),
        AlertTarget::Webhook { format, headers, .. } => {
            let headers = Vec::from_iter(headers.keys());
            json!({ "name": name, "kind": "webhook", "format": format, "headers": headers })
        }
    };
    described["on"] = json!(on);
    described["timeout"] = json!(exact_duration(*timeout));
    described["repeat"] = json!(alert.repeat.map(exact_duration));
    described["output"] = json!(!alert.omits_output);
    described["heartbeat_every"] =
        json!(alert.heartbeat.as_ref().map(|beat| exact_duration(beat.every)));
    described
}

fn node(node: &Node, plan: &Plan) -> Value {
    let Node { name, kind, needs, prompt, policy, spec, .. } = node;
    if *kind == Kind::Gate {
        return json!({"name": name, "kind": kind, "description": node.description, "needs": needs, "prompt": prompt});
    }
    let root = spec.location.as_ref().and_then(|location| location.root.as_ref());
    let dir = spec.dir.as_ref().map_or(".", |dir| dir.as_str());
    let base = root.cloned().unwrap_or_else(|| spec.base_dir(&plan.dir));
    let dir = if dir.starts_with("${") { dir.into() } else { base.join(dir) };
    let limits = spec.limits.iter().map(|(name, rlimit)| (name.clone(), limit(*rlimit)));
    let mut described = json!({
        "name": node.name,
        "kind": node.kind,
        "run": spec.run,
        "needs": node.needs,
        "dir": dir.components().as_path().to_string_lossy(),
        "env": names(&spec.env),
        "inherit_env": inherit(spec),
        "port": node.port.map(port),
        "ready": ready(node),
        "start_timeout": exact_duration(policy.start_timeout),
        "health": health(node),
        "control": spec.control,
        "pidfile": spec.pidfile,
        "restart": policy.restart,
        "backoff": backoff(policy.backoff),
        "max_restarts": policy.max_restarts,
        "start_retries": policy.start_retries,
        "stop": stop(node),
        "leftovers": policy.leftovers,
        "log": log(spec.log),
        "autostart": node.autostart,
        "critical": policy.critical,
        "replicas": node.replicas,
        "user": spec.user,
        "group": spec.group,
        "umask": spec.umask.map(|mask| format!("{mask:03o}")),
        "limits": limits.collect::<Value>(),
        "timeout": policy.timeout.map(exact_duration),
        "retries": policy.retries,
        "schedule": node.schedule,
        "timezone": node.timezone,
        "share": policy.share,
        "release": node.release,
        "listen": spec.listen,
        "on_demand": policy.on_demand,
        "max_memory": policy.max_memory,
        "restart_on_change": spec.watched,
        "tty": policy.tty,
        "idle_stop": policy.idle_stop.map(exact_duration),
    });
    // These would take `json!` past the compiler's recursion limit.
    described["expose"] = json!(policy.expose.as_deref());
    if policy.retries == UNLIMITED_RETRIES {
        described["retries"] = json!("unlimited");
    }
    described["early_exit"] = json!(policy.early_exit);
    described["success_codes"] = json!(policy.success_codes.as_deref().unwrap_or(&[0]));
    described["no_restart_on"] = exit_set(&policy.no_restart_on);
    described["restart_limit"] = json!(policy.restart_limit.map(restart_limit));
    described["restart_schedule"] = json!(policy.restart_schedule);
    described["call_timeout"] = json!(exact_duration(policy.call_timeout));
    described["order"] = json!(policy.order);
    described["priority"] = json!(policy.priority);
    described["namespace"] = json!(policy.namespace.as_ref().unwrap_or(name));
    described["profiles"] = json!(policy.profiles);
    if let Some(destination) = &spec.log_forward {
        described["log"]["forward"] = json!(destination.kind());
    }
    described["rollout"] = rollout(node);
    described["daemonizes"] = json!(policy.daemonizes);
    described["stateless"] = json!(policy.stateless);
    described["run_at_start"] = json!(policy.run_at_start);
    described["inputs"] = json!(spec.inputs);
    described["outputs"] = json!(spec.outputs);
    described["env_defaults"] = json!(!spec.omits_env_defaults);
    if !policy.need_conditions.is_empty() {
        let with_condition =
            |need: &NodeName| (need.to_string(), json!(policy.need_condition(need)));
        described["needs"] = needs.iter().map(with_condition).collect();
    }
    if !policy.critical_on.is_empty() {
        described["critical"] = json!(policy.critical_on);
    }
    if policy.start_timeout == NO_START_TIMEOUT {
        described["start_timeout"] = json!(false);
    }
    let health_delay = policy.health.map_or(Duration::ZERO, |health| health.delay);
    for (key, delay) in [("ready", policy.ready_delay), ("health", health_delay)] {
        if !delay.is_zero() {
            described[key]["delay"] = json!(exact_duration(delay));
        }
    }
    described["description"] = json!(node.description);
    if policy.has_only_needs {
        described["run"] = Value::Null;
    }
    described["max_memory_of"] = json!(policy.max_memory_of);
    described["watch_gitignored"] = json!(spec.watches_gitignored);
    described["watch_delay"] =
        json!(exact_duration(spec.watch_delay.unwrap_or(DEFAULT_WATCH_DELAY)));
    described["nodejs"] = spec.nodejs.as_deref().map_or(json!(false), nodejs);
    if let Value::Object(settings) = &mut described {
        settings.retain(|key, _| {
            key == "name" || key == "kind" || keys::is_in(Section::of_node(*kind), key)
        });
    }
    described
}

fn nodejs(nodejs: &upkeep_core::nodejs::Nodejs) -> Value {
    let workers = |count: i32| if count == 0 { json!("max") } else { json!(count) };
    json!({
        "workers": nodejs.cluster.as_ref().map(|cluster| workers(cluster.workers)),
        "counters": nodejs.cluster.as_ref().map(|cluster| &cluster.counters),
        "wait_ready": nodejs.wait_ready.map(exact_duration),
        "stop_message": nodejs.stop_message,
        "log_rejections": nodejs.logs_rejections,
    })
}

fn backoff(Backoff { min, max, increase, reset_after }: Backoff) -> Value {
    let increase = increase.map(|increase| match increase {
        Increase::By(step) => json!(exact_duration(step)),
        Increase::Percent(percent) => json!(format!("{percent}%")),
    });
    json!({
        "min": exact_duration(min),
        "max": exact_duration(max),
        "increase": increase,
        "reset_after": exact_duration(reset_after.unwrap_or(STABLE_AFTER)),
    })
}

fn exit_set(set: &ExitSet) -> Value {
    let codes = set.codes.iter().map(|code| json!(code));
    codes.chain(set.any_signal.then(|| json!("signal"))).collect()
}

fn restart_limit(RestartLimit { total, min_uptime, within }: RestartLimit) -> Value {
    let (min_uptime, within) = (min_uptime.map(exact_duration), within.map(exact_duration));
    json!({ "total": total, "min_uptime": min_uptime, "within": within })
}

fn names(env: &[Assignment]) -> BTreeSet<&str> {
    env.iter().map(|assignment| assignment.name.as_str()).collect()
}

fn inherit(spec: &Spec) -> Value {
    // A node that runs as another user inherits only a few variables by default.
    let is_minimal = spec.inherit_env == InheritEnv::Default && spec.user.is_some();
    let effective = if is_minimal { InheritEnv::minimal() } else { spec.inherit_env.clone() };
    match effective {
        InheritEnv::Default | InheritEnv::All => json!(true),
        InheritEnv::Only(names) if names.is_empty() => json!(false),
        InheritEnv::Only(names) => json!(names),
        InheritEnv::Except(patterns) => patterns.iter().map(|text| format!("!{text}")).collect(),
    }
}

fn port(port: Port) -> Value {
    match port {
        Port::Auto => json!("auto"),
        Port::Fixed(port) => json!(port),
    }
}

fn rollout(node: &Node) -> Value {
    let default = || Definition::from_node(node, FileId::default()).rollout_pause();
    json!({
        "pause": exact_duration(node.policy.rollout.pause.unwrap_or_else(default)),
        "before_stop": node.spec.before_stop,
        "after_ready": node.spec.after_ready,
    })
}

fn ready(node: &Node) -> Option<Value> {
    match node.policy.ready {
        Readiness::After(wait) => Some(json!({ "after": exact_duration(wait) })),
        Readiness::Notify => Some(json!({ "notify": true })),
        Readiness::Polled | Readiness::Output | Readiness::Nodejs => {
            node.spec.ready.as_ref().map(probe)
        }
    }
}

fn health(node: &Node) -> Option<Value> {
    let health = node.policy.health?;
    let mut described = match health.source {
        HealthSource::Polled if health.implied => probe(node.spec.ready.as_ref()?),
        HealthSource::Polled => probe(node.spec.health.as_ref()?),
        HealthSource::Watchdog => json!({ "notify": true }),
    };
    described["every"] = json!(exact_duration(health.every));
    described["timeout"] = json!(exact_duration(health.timeout));
    described["misses"] = json!(health.misses);
    described["on_silent"] = json!(health.on_silent);
    described["implied"] = json!(health.implied);
    Some(described)
}

fn probe(probe: &Probe) -> Value {
    match probe {
        Probe::Tcp(address) => json!({ "tcp": address }),
        Probe::Http { url, status, headers, follow_redirects } => {
            let headers = Vec::from_iter(headers.keys());
            let mut described = json!({ "http": url, "status": status, "headers": headers });
            if *follow_redirects {
                described["follow_redirects"] = json!(true);
            }
            described
        }
        Probe::Exec(command) => json!({ "exec": command }),
        Probe::Output(pattern) => json!({ "output": pattern }),
        Probe::Control => json!({ "control": true }),
    }
}

fn stop(Node { policy, spec, .. }: &Node) -> Value {
    json!({
        "signal": spec.stop_signal,
        "to": policy.stop.to,
        "run": spec.stop_run,
        "grace": exact_duration(policy.stop.grace),
        "silent_grace": exact_duration(policy.stop.silent_grace),
        "max_drain": exact_duration(policy.stop.max_drain),
    })
}

fn limit(limit: Rlimit) -> Value {
    let amount = |amount| if amount == u64::MAX { json!("unlimited") } else { json!(amount) };
    json!({ "soft": amount(limit.soft), "hard": limit.hard.map(amount) })
}

fn log(policy: LogPolicy) -> Value {
    let mut log = json!({ "max_size": policy.max_size, "keep": policy.keep });
    if let Some(age) = policy.max_age {
        log["max_age"] = exact_duration(age).into();
    }
    log
}

/// Formats a duration so that it parses back to the same value. [`duration::format`] rounds.
fn exact_duration(duration: Duration) -> String {
    match duration::to_millis(duration) {
        millis if millis % 1000 != 0 => format!("{millis}ms"),
        millis if millis % 60_000 != 0 || millis <= 60_000 => format!("{}s", millis / 1000),
        millis => format!("{}m", millis / 60_000),
    }
}
