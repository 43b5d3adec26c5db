//! Help texts for a key that is not valid where it was written.

use upkeep_core::Kind;

use super::{section::Section, table as keys};

/// The names that other tools use for a setting, and the name that upkeep uses.
type Alias = (&'static [&'static str], &'static str);

const ENV_WORDS: Alias = (&["environment", "envs", "vars", "variables"], "env");
const ENV_FILE_WORDS: Alias = (&["dotenv", "environmentfile", "env_files"], "env_file");
const TIMEZONE_WORDS: Alias = (&["tz", "cron_tz", "time_zone", "zone"], "timezone");

/// Help for `name`, which `section` lacks, if it is another tool's name or another section's key.
pub(crate) fn advise(section: Section, name: &str) -> Option<String> {
    let plain = name.to_lowercase().replace('-', "_");
    if let Some((_, ours)) = aliases(section).iter().find(|(theirs, _)| theirs.contains(&&*plain)) {
        return Some(format!("upkeep calls this `{ours}`"));
    }
    let home = Section::ALL.into_iter().find(|home| keys::is_in(*home, name))?;
    Some(match (home, section) {
        (Section::Top, _) => format!("`{name}` goes above the first [table] of the file"),
        (Section::Gate, _) => format!("`{name}` goes under [gate.NAME]"),
        (_, Section::Gate) => "a gate has only `prompt` and `needs`".into(),
        (Section::Mcp, _) => format!("`{name}` goes under [mcp.NAME]"),
        (_, Section::Mcp) => {
            format!("an MCP server has only {}", Vec::from_iter(keys::names(section)).join(", "))
        }
        (Section::Service | Section::Task, _) => {
            format!("`{name}` goes directly under [service.NAME] or [task.NAME]")
        }
        _ => format!("this exists only as `{}{name}`", home.prefix()),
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
        "schedule" => "give it to a task that runs `upkeep restart` for this service",
        "timezone" => "it is the zone of a schedule; for a program's own clock, set `env.TZ`",
        _ => &format!("remove it, or make this [{other}.{node}]"),
    };
    Some((format!("`{name}` is only for {other}s, and `{node}` is a {kind}"), help.into()))
}

fn aliases(section: Section) -> &'static [Alias] {
    match section {
        Section::Top => &[
            (&["services", "processes", "procs", "program", "apps", "daemons"], "[service.NAME]"),
            (&["tasks", "jobs", "scripts"], "[task.NAME]"),
            (&["mcpservers", "mcp_servers", "servers"], "[mcp.NAME]"),
            (&["alerts", "notify", "notifications", "webhook", "eventlistener"], "[[alert]]"),
            TIMEZONE_WORDS,
            ENV_WORDS,
            ENV_FILE_WORDS,
        ],
        Section::Service | Section::Task => &[
            (
                &["command", "cmd", "script", "exec", "execstart", "entrypoint", "args", "shell"],
                "run",
            ),
            (&["depends_on", "depends", "deps", "dependencies", "requires", "after"], "needs"),
            (&["cwd", "directory", "working_dir", "workdir", "workingdirectory"], "dir"),
            (&["healthcheck", "health_check", "liveness_probe"], "health"),
            (&["readiness_probe", "readiness", "wait_for", "ready_log_line"], "ready"),
            (&["autorestart", "restart_policy", "availability"], "restart"),
            (&["restart_delay", "restartsec"], "backoff"),
            (&["max_retries"], "max_restarts"),
            (&["startretries"], "start_retries"),
            (&["stop_signal", "stopsignal", "killsignal"], "stop.signal"),
            (&["stop_grace_period", "stopwaitsecs", "kill_timeout", "stop_timeout"], "stop.grace"),
            (&["instances", "numprocs", "scale"], "replicas"),
            (&["ulimits", "rlimits"], "limits"),
            (&["ports", "expose"], "port"),
            (&["socket", "sockets", "listenstream"], "listen"),
            (&["max_memory_restart", "memorymax", "mem_limit"], "max_memory"),
            (&["watch", "watch_files", "reload"], "restart_on_change"),
            (&["pty", "is_tty", "interactive", "stdin_open"], "tty"),
            (&["cron", "crontab", "oncalendar"], "schedule"),
            TIMEZONE_WORDS,
            ENV_WORDS,
            ENV_FILE_WORDS,
        ],
        Section::Gate => &[(&["message", "question", "text", "description"], "prompt")],
        Section::Mcp => {
            &[(&["command", "args"], "run"), (&["cwd"], "dir"), (&["shared"], "share"), ENV_WORDS]
        }
        Section::Ready | Section::Health => &[
            (&["cmd", "command", "run", "test", "exec_command"], "exec"),
            (&["url", "path", "http_get", "https"], "http"),
            (&["port", "tcp_socket"], "tcp"),
            (&["log", "line", "regex", "pattern"], "output"),
            (&["delay", "sleep"], "after"),
            (&["interval", "period", "period_seconds"], "health.every"),
            (&["retries", "threshold", "failure_threshold"], "health.misses"),
            (&["timeout"], "start_timeout"),
        ],
        Section::Stop => {
            &[(&["command", "cmd", "exec"], "run"), (&["timeout", "timeout_seconds"], "grace")]
        }
        Section::Log => &[
            (&["size", "maxbytes"], "max_size"),
            (&["backups", "max_files"], "keep"),
            (&["age", "maxage", "retention"], "max_age"),
        ],
        Section::Alert => &[
            (&["command", "cmd", "exec", "script"], "run"),
            (&["url", "http", "slack"], "webhook"),
            (&["events", "kinds", "when"], "on"),
            (&["repeat_interval", "throttle", "remind"], "repeat"),
            (&["ping", "ping_url", "healthcheck", "deadman"], "heartbeat"),
        ],
        Section::Release => &[
            (&["path", "directory"], "dir"),
            (&["keep_releases", "retain"], "keep"),
            (&["rollback", "revert", "uninstall"], "undo"),
            (&["pre_deploy", "before", "migrate"], "before_swap"),
        ],
        Section::Prune => {
            &[(&["after", "age", "older_than", "ttl"], "max_age"), (&["count", "limit"], "keep")]
        }
        Section::Backoff | Section::Limit => &[],
    }
}
