//! Every key that a config may hold, and advice for those that it may not.

use crate::problem::Diagnostics;

/// The keys of one sort of table.
pub(crate) struct Section {
    /// What leads to it from a node, as in `stop.`.
    pub prefix: &'static str,
    pub keys: &'static [&'static str],
    pub example: &'static str,
    /// What other tools call a setting, and how it is written here.
    foreign: &'static [(&'static [&'static str], &'static str)],
}

const ENV_WORDS: (&[&str], &str) = (&["environment", "envs", "vars", "variables"], "env");
const ENV_FILE_WORDS: (&[&str], &str) = (&["dotenv", "environmentfile", "env_files"], "env_file");
const TIMEZONE_WORDS: (&[&str], &str) = (&["tz", "cron_tz", "time_zone", "zone"], "timezone");
const PROBE_WORDS: &[(&[&str], &str)] = &[
    (&["cmd", "command", "run", "test", "exec_command"], "exec"),
    (&["url", "path", "http_get", "https"], "http"),
    (&["port", "tcp_socket"], "tcp"),
    (&["log", "line", "regex", "pattern"], "output"),
    (&["delay", "sleep"], "after"),
    (&["interval", "period", "period_seconds"], "health.every"),
    (&["retries", "threshold", "failure_threshold"], "health.misses"),
    (&["timeout"], "start_timeout"),
];

pub(crate) const TOP: Section = Section {
    prefix: "",
    keys: &[
        "name",
        "id",
        "boot",
        "timezone",
        "env",
        "env_file",
        "inherit_env",
        "service",
        "task",
        "gate",
        "mcp",
        "release",
        "alert",
        "prune",
    ],
    example: "[service.web]",
    foreign: &[
        (&["services", "processes", "procs", "program", "apps", "daemons"], "[service.NAME]"),
        (&["tasks", "jobs", "scripts"], "[task.NAME]"),
        (&["mcpservers", "mcp_servers", "servers"], "[mcp.NAME]"),
        (&["alerts", "notify", "notifications", "webhook", "eventlistener"], "[[alert]]"),
        TIMEZONE_WORDS,
        ENV_WORDS,
        ENV_FILE_WORDS,
    ],
};

#[rustfmt::skip]
pub(crate) const NODE: Section = Section {
    prefix: "",
    keys: &[
        "run", "needs", "dir", "env", "env_file", "inherit_env", "port", "ready", "start_timeout",
        "health", "control", "restart", "backoff", "max_restarts", "stop", "leftovers", "log",
        "autostart", "critical", "replicas", "user", "group", "umask", "limits", "timeout",
        "retries", "schedule", "release", "listen", "on_demand", "idle_stop", "max_memory",
        "restart_on_change", "tty", "start_retries", "pidfile", "timezone",
    ],
    example: "web = { run = \"./server\" }",
    foreign: &[
        (&["command", "cmd", "script", "exec", "execstart", "entrypoint", "args", "shell"], "run"),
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
};

/// The keys of a node that mean nothing for a task.
#[rustfmt::skip]
pub(crate) const SERVICE_ONLY: [&str; 17] = [
    "port", "ready", "start_timeout", "health", "control", "restart", "max_restarts", "autostart",
    "replicas", "listen", "on_demand", "idle_stop", "max_memory", "restart_on_change", "tty",
    "start_retries", "pidfile",
];

/// The keys of a node that mean nothing for a service, and what to do about each.
pub(crate) const TASK_ONLY: [(&str, &str); 4] = [
    ("timeout", "a service has `start_timeout`"),
    ("retries", "a service has `start_retries` and `max_restarts`"),
    ("schedule", "give it to a task that runs `upkeep restart` for this service"),
    ("timezone", "it is the zone of a schedule; for a program's own clock, set `env.TZ`"),
];

pub(crate) const GATE: Section = Section {
    prefix: "",
    keys: &["prompt", "needs"],
    example: "approve = { prompt = \"Ship it?\" }",
    foreign: &[(&["message", "question", "text", "description"], "prompt")],
};

#[rustfmt::skip]
pub(crate) const MCP: Section = Section {
    prefix: "",
    keys: &[
        "run", "needs", "dir", "env", "env_file", "inherit_env", "stop", "leftovers", "log", "user",
        "group", "umask", "limits", "share", "idle_stop",
    ],
    example: "files = { run = [\"./server\"] }",
    foreign: &[(&["command", "args"], "run"), (&["cwd"], "dir"), (&["shared"], "share"), ENV_WORDS],
};

pub(crate) const READY: Section = Section {
    prefix: "ready.",
    keys: &["tcp", "http", "status", "headers", "exec", "output", "after", "notify"],
    example: "ready = { http = \"/healthz\" }",
    foreign: PROBE_WORDS,
};

#[rustfmt::skip]
pub(crate) const HEALTH: Section = Section {
    prefix: "health.",
    keys: &[
        "tcp", "http", "status", "headers", "exec", "notify", "every", "timeout", "misses",
        "on_silent",
    ],
    example: "health = { http = \"/healthz\" }",
    foreign: PROBE_WORDS,
};

pub(crate) const BACKOFF: Section = Section {
    prefix: "backoff.",
    keys: &["min", "max"],
    example: "backoff = { min = \"1s\", max = \"1m\" }",
    foreign: &[],
};

pub(crate) const STOP: Section = Section {
    prefix: "stop.",
    keys: &["signal", "to", "run", "grace", "silent_grace", "max_drain"],
    example: "stop = { signal = \"INT\", grace = \"30s\" }",
    foreign: &[(&["command", "cmd", "exec"], "run"), (&["timeout", "timeout_seconds"], "grace")],
};

pub(crate) const LOG: Section = Section {
    prefix: "log.",
    keys: &["max_size", "keep", "max_age"],
    example: "log = { max_size = \"10MiB\", keep = 5 }",
    foreign: &[
        (&["size", "maxbytes"], "max_size"),
        (&["backups", "max_files"], "keep"),
        (&["age", "maxage", "retention"], "max_age"),
    ],
};

pub(crate) const LIMIT: Section = Section {
    prefix: "limits.NAME.",
    keys: &["soft", "hard"],
    example: "nofile = { soft = 1024, hard = 4096 }",
    foreign: &[],
};

pub(crate) const ALERT: Section = Section {
    prefix: "alert.",
    keys: &[
        "name",
        "run",
        "webhook",
        "format",
        "headers",
        "on",
        "timeout",
        "repeat",
        "output",
        "heartbeat",
        "heartbeat_every",
    ],
    example: "[[alert]]",
    foreign: &[
        (&["command", "cmd", "exec", "script"], "run"),
        (&["url", "http", "slack"], "webhook"),
        (&["events", "kinds", "when"], "on"),
        (&["repeat_interval", "throttle", "remind"], "repeat"),
        (&["ping", "ping_url", "healthcheck", "deadman"], "heartbeat"),
    ],
};

#[rustfmt::skip]
pub(crate) const RELEASE: Section = Section {
    prefix: "release.",
    keys: &["dir", "settle", "keep", "before_swap", "version", "public_key", "install", "undo"],
    example: "app = { settle = \"30s\" }",
    foreign: &[
        (&["path", "directory"], "dir"),
        (&["keep_releases", "retain"], "keep"),
        (&["rollback", "revert", "uninstall"], "undo"),
        (&["pre_deploy", "before", "migrate"], "before_swap"),
    ],
};

pub(crate) const PRUNE: Section = Section {
    prefix: "prune.",
    keys: &["max_age", "keep", "failed_max_age", "failed_keep", "min_age"],
    example: "prune = { max_age = \"30d\", keep = 500 }",
    foreign: &[(&["after", "age", "older_than", "ttl"], "max_age"), (&["count", "limit"], "keep")],
};

pub(crate) const SECTIONS: [&Section; 13] = [
    &TOP, &NODE, &GATE, &MCP, &READY, &HEALTH, &BACKOFF, &STOP, &LOG, &LIMIT, &ALERT, &RELEASE,
    &PRUNE,
];

/// Whether any table has this key.
pub(crate) fn is_known(key: &str) -> bool {
    SECTIONS.iter().any(|section| section.keys.contains(&key))
}

impl Section {
    /// What to do about a key that this table does not have.
    pub fn advise(&self, key: &str, report: &Diagnostics) -> String {
        let plain = key.to_lowercase().replace('-', "_");
        if let Some((_, ours)) = self.foreign.iter().find(|(words, _)| words.contains(&&*plain)) {
            return format!("upkeep calls this `{ours}`");
        }
        self.misplaced(key)
            .or_else(|| report.suggest(&plain, self.keys.iter().copied()))
            .unwrap_or_else(|| format!("the keys here are {}", self.keys.join(", ")))
    }

    /// Where a key belongs, if it is one of another table.
    fn misplaced(&self, key: &str) -> Option<String> {
        let home = SECTIONS.iter().find(|section| section.keys.contains(&key))?;
        Some(match home.prefix {
            "" if home.keys == TOP.keys => {
                format!("`{key}` goes above the first [table] of the file")
            }
            "" if home.keys == GATE.keys => format!("`{key}` goes under [gate.NAME]"),
            _ if self.keys == GATE.keys => "a gate has only `prompt` and `needs`".into(),
            "" if home.keys == MCP.keys => format!("`{key}` goes under [mcp.NAME]"),
            _ if self.keys == MCP.keys => format!("an MCP server has only {}", MCP.keys.join(", ")),
            "" => format!("`{key}` goes directly under [service.NAME] or [task.NAME]"),
            prefix => format!("this exists only as `{prefix}{key}`"),
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_reference_lists_exactly_the_keys_that_are_accepted() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/reference/config.md");
        let page = std::fs::read_to_string(path).unwrap();
        let tables = page.split("\n\n").filter(|block| block.starts_with("| Key |"));
        let cells = tables.flat_map(str::lines).filter_map(|row| row.split('|').nth(1));
        let listed: BTreeSet<_> =
            cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).map(String::from).collect();

        let paths = |it: &'static Section| it.keys.iter().map(|key| format!("{}{key}", it.prefix));
        assert_eq!(listed, SECTIONS.into_iter().flat_map(paths).collect());
    }
}
