//! The kinds of TOML table in a config. Each accepts its own set of keys.

use upkeep_core::Kind;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Section {
    Top,
    Service,
    Task,
    Gate,
    Mcp,
    /// An item of `env_file` that is a table.
    EnvFile,
    Ready,
    Health,
    Expose,
    /// The `tls` table of `expose`.
    Tls,
    Rollout,
    Nodejs,
    Backoff,
    RestartLimit,
    Stop,
    Log,
    /// The `forward` table of `log`.
    Forward,
    /// One entry of `limits`.
    Limit,
    /// An entry of `env` that is a table.
    Secret,
    Alert,
    Release,
    Prune,
}

impl Section {
    #[rustfmt::skip]
    pub const ALL: [Self; 22] = [
        Self::Top, Self::Service, Self::Task, Self::Gate, Self::Mcp, Self::Ready, Self::Health,
        Self::Expose, Self::Tls, Self::Rollout, Self::Backoff, Self::Stop, Self::Log, Self::Limit,
        Self::Alert, Self::Release, Self::Prune, Self::RestartLimit, Self::Nodejs, Self::Secret,
        Self::EnvFile, Self::Forward,
    ];

    pub fn of_node(kind: Kind) -> Self {
        match kind {
            Kind::Task => Self::Task,
            Kind::Gate => Self::Gate,
            Kind::Mcp => Self::Mcp,
            _ => Self::Service,
        }
    }

    pub fn name(self) -> String {
        match self {
            Self::EnvFile => "env_file".into(),
            Self::RestartLimit => "restart_limit".into(),
            _ => format!("{self:?}").to_lowercase(),
        }
    }

    /// What messages and docs put before the name of a key, as in `stop.grace`.
    pub fn prefix(self) -> String {
        match self {
            Self::Top | Self::Service | Self::Task | Self::Gate | Self::Mcp => String::new(),
            Self::Limit => "limits.NAME.".into(),
            Self::Secret => "env.NAME.".into(),
            Self::Forward => "log.forward.".into(),
            Self::Tls => "expose.tls.".into(),
            _ => self.name() + ".",
        }
    }

    /// Shown when the section's value is not a table.
    pub fn example(self) -> &'static str {
        match self {
            Self::Top => "[service.web]",
            Self::Service | Self::Task => r#"web = { run = "./server" }"#,
            Self::Gate => r#"approve = { prompt = "Ship it?" }"#,
            Self::Mcp => r#"files = { run = ["./server"] }"#,
            Self::EnvFile => r#"env_file = [{ path = ".env.local", required = false }]"#,
            Self::Ready => r#"ready = { http = "/healthz" }"#,
            Self::Health => r#"health = { http = "/healthz" }"#,
            Self::Expose => r#"expose = { listen = "0.0.0.0:80", host = "example.com" }"#,
            Self::Tls => r#"tls = { cert = "fullchain.pem", key = "privkey.pem" }"#,
            Self::Rollout => r#"rollout = { pause = "15s" }"#,
            Self::Nodejs => r#"nodejs = { workers = 4 }"#,
            Self::Backoff => r#"backoff = { min = "1s", max = "1m" }"#,
            Self::RestartLimit => "restart_limit = { total = 5 }",
            Self::Stop => r#"stop = { signal = "INT", grace = "30s" }"#,
            Self::Forward => r#"forward = { syslog = "tcp://logs.example:514" }"#,
            Self::Log => r#"log = { max_size = "10MiB", keep = 5 }"#,
            Self::Limit => "nofile = { soft = 1024, hard = 4096 }",
            Self::Secret => r#"TOKEN = { file = "token.txt" }"#,
            Self::Alert => "[[alert]]",
            Self::Release => r#"app = { settle = "30s" }"#,
            Self::Prune => r#"prune = { max_age = "30d", keep = 500 }"#,
        }
    }
}
