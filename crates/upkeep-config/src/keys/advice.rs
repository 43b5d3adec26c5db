//! Help texts for a key that is not valid where it was written.

use upkeep_core::Kind;

use super::section::Section::{self, *};
use super::table as keys;

const NODE: &[Section] = &[Service, Task];
const PROBE: &[Section] = &[Ready, Health];

/// Each row has some sections, upkeep's name for a setting in them, and other tools' names.
#[rustfmt::skip]
const ALIASES: &[(&[Section], &str, &[&str])] = &[
    (&[Top], "[service.NAME]", &["services", "processes", "procs", "program", "apps", "daemons"]),
    (&[Top], "include", &["includes", "import", "imports", "extends"]),
    (&[Top], "[task.NAME]", &["tasks", "jobs", "scripts"]),
    (&[Top], "[mcp.NAME]", &["mcpservers", "mcp_servers", "servers"]),
    (&[Top], "[[alert]]", &["alerts", "notify", "notifications", "webhook", "eventlistener"]),
    (&[Top, Service, Task], "timezone", &["tz", "cron_tz", "time_zone", "zone"]),
    (&[Top, Service, Task, Mcp], "env", &["environment", "envs", "vars", "variables"]),
    (&[Top, Service, Task], "env_file", &["dotenv", "environmentfile", "env_files"]),
    (NODE, "run",
        &["command", "cmd", "script", "exec", "execstart", "entrypoint", "args", "shell"]),
    (NODE, "needs", &["depends_on", "depends", "deps", "dependencies", "requires", "after"]),
    (NODE, "dir", &["cwd", "directory", "working_dir", "workdir", "workingdirectory"]),
    (&[Service], "health", &["healthcheck", "health_check", "liveness_probe"]),
    (&[Service], "ready", &["readiness_probe", "readiness", "wait_for", "ready_log_line"]),
    (&[Service], "restart", &["autorestart", "restart_policy", "availability"]),
    (NODE, "backoff", &["restart_delay", "restartsec"]),
    (&[Service], "max_restarts", &["max_retries"]),
    (NODE, "success_codes", &["exitcodes", "success_exit_codes", "successexitstatus"]),
    (&[Service], "no_restart_on", &["stop_exit_codes", "restartpreventexitstatus"]),
    (&[Service], "restart_schedule", &["cron_restart", "cron"]),
    (&[Service], "start_retries", &["startretries"]),
    (NODE, "stop.signal", &["stop_signal", "stopsignal", "killsignal"]),
    (NODE, "stop.grace", &["stop_grace_period", "stopwaitsecs", "kill_timeout", "stop_timeout"]),
    (&[Service], "replicas", &["instances", "numprocs", "scale"]),
    (NODE, "limits", &["ulimits", "rlimits"]),
    (&[Service], "port", &["ports"]),
    (&[Service], "expose", &["proxy", "publish", "ingress"]),
    (&[Service], "order", &["strategy", "update_order"]),
    (&[Service], "rollout", &["update_config", "rolling_update"]),
    (&[Service], "listen", &["socket", "sockets", "listenstream"]),
    (&[Service], "max_memory", &["max_memory_restart", "memorymax", "mem_limit"]),
    (&[Service], "restart_on_change", &["watch", "watch_files", "reload"]),
    (NODE, "tty", &["pty", "is_tty", "interactive", "stdin_open"]),
    (&[Task], "schedule", &["cron", "crontab", "oncalendar"]),
    (&[Task], "retries", &["max_retries"]),
    (&[Gate], "prompt", &["message", "question", "text"]),
    (&[Service, Task, Gate], "description", &["desc", "doc", "help", "summary"]),
    (&[Mcp], "run", &["command", "args"]),
    (&[Mcp], "dir", &["cwd"]),
    (&[Mcp], "share", &["shared"]),
    (PROBE, "exec", &["cmd", "command", "run", "test", "exec_command"]),
    (PROBE, "http", &["url", "path", "http_get", "https"]),
    (PROBE, "tcp", &["port", "tcp_socket"]),
    (&[Ready], "output", &["log", "line", "regex", "pattern"]),
    (&[Ready], "after", &["sleep"]),
    (PROBE, "health.every", &["interval", "period", "period_seconds"]),
    (PROBE, "health.misses", &["retries", "threshold", "failure_threshold"]),
    (PROBE, "start_timeout", &["timeout"]),
    (&[Expose], "listen", &["port", "address", "bind"]),
    (&[Expose], "host", &["hosts", "hostname", "domain", "server_name"]),
    (&[Expose], "path", &["prefix", "path_prefix", "location"]),
    (&[Expose], "tls", &["ssl", "https"]),
    (&[Tls], "cert", &["certificate", "cert_file", "crt"]),
    (&[Tls], "key", &["private_key", "key_file"]),
    (&[Rollout], "pause", &["delay", "wait"]),
    (&[Stop], "run", &["command", "cmd", "exec"]),
    (&[Stop], "grace", &["timeout", "timeout_seconds"]),
    (&[Log], "max_size", &["size", "maxbytes"]),
    (&[Log], "keep", &["backups", "max_files"]),
    (&[Log], "max_age", &["age", "maxage", "retention"]),
    (&[Alert], "run", &["command", "cmd", "exec", "script"]),
    (&[Alert], "webhook", &["url", "http", "slack"]),
    (&[Alert], "on", &["events", "kinds", "when"]),
    (&[Alert], "repeat", &["repeat_interval", "throttle", "remind"]),
    (&[Alert], "heartbeat", &["ping", "ping_url", "healthcheck", "deadman"]),
    (&[Release], "dir", &["path", "directory"]),
    (&[Release], "keep", &["keep_releases", "retain"]),
    (&[Release], "undo", &["rollback", "revert", "uninstall"]),
    (&[Release], "before_swap", &["pre_deploy", "before", "migrate"]),
    (&[Release], "verify", &["smoke", "smoke_test", "test"]),
    (&[Release], "shared", &["linked_dirs", "shared_dirs", "volumes"]),
    (&[Prune], "max_age", &["after", "age", "older_than", "ttl"]),
    (&[Prune], "keep", &["count", "limit"]),
];

/// Help for `name`, which `section` lacks, if it is another tool's name or another section's key.
pub(crate) fn advise(section: Section, name: &str) -> Option<String> {
    let plain = name.to_lowercase().replace('-', "_");
    let mut aliases = ALIASES.iter().filter(|(sections, ..)| sections.contains(&section));
    if let Some((_, ours, _)) = aliases.find(|(.., theirs)| theirs.contains(&&*plain)) {
        return Some(format!("upkeep calls this `{ours}`"));
    }
    let owner = Section::ALL.into_iter().find(|owner| keys::is_in(*owner, name))?;
    Some(match (owner, section) {
        (Top, _) => format!("`{name}` goes above the first [table] of the file"),
        (Gate, _) => format!("`{name}` goes under [gate.NAME]"),
        (_, Gate) => "a gate has only `prompt`, `needs` and `description`".into(),
        (Mcp, _) => format!("`{name}` goes under [mcp.NAME]"),
        (_, Mcp) => {
            format!("an MCP server has only {}", Vec::from_iter(keys::names(section)).join(", "))
        }
        (Service | Task, _) => {
            format!("`{name}` goes directly under [service.NAME] or [task.NAME]")
        }
        _ => format!("this exists only as `{}{name}`", owner.prefix()),
    })
}

/// The message and help for a task's key in a service, or a service's key in a task.
pub(crate) fn advise_for_kind(kind: Kind, node: &str, name: &str) -> Option<(String, String)> {
    let other = match kind {
        Kind::Service => Kind::Task,
        Kind::Task => Kind::Service,
        _ => return None,
    };
    if keys::is_in(Section::of_node(kind), name) || !keys::is_in(Section::of_node(other), name) {
        return None;
    }
    let help = match name {
        "timeout" => "a service has `start_timeout`",
        "retries" => "a service has `start_retries` and `max_restarts`",
        "schedule" => "a service has `restart_schedule`",
        _ => &format!("remove it, or make this [{other}.{node}]"),
    };
    Some((format!("`{name}` is only for {other}s, and `{node}` is a {kind}"), help.into()))
}

#[test]
fn an_alias_leads_to_a_key_of_the_same_table() {
    let is_elsewhere = |key: &str| key.contains(['.', '[']) || key == "start_timeout";
    for (sections, key, _) in ALIASES.iter().filter(|(_, key, _)| !is_elsewhere(key)) {
        assert!(sections.iter().all(|section| keys::is_in(*section, key)), "{key}");
    }
}
