//! The table of config keys: each key's name, sections, type, default and description.

use upkeep_core::alert::WebhookFormat;
use upkeep_core::{
    EarlyExit, Leftovers, MAX_REPLICAS, MemoryScope, OnSilent, Order, Protocol, Restart, StopTarget,
};

use super::section::Section::{self, *};
use super::value_type::Shape::*;
use super::value_type::{AnyDuration, Choice, Custom, Flag, Integer, PositiveDuration, ValueType};
use crate::env::EnvSyntax;

/// One config key, whose values have the type `T`.
pub(crate) struct Key<T: ?Sized = dyn ValueType> {
    pub name: &'static str,
    pub sections: &'static [Section],
    /// Markdown: a TOML value in backticks, a phrase, `required`, or empty if there is no default.
    pub default: &'static str,
    /// Markdown, for the schema and the reference.
    pub description: &'static str,
    pub value_type: T,
}

pub(crate) fn of(section: Section) -> impl Iterator<Item = &'static Key> {
    ALL.iter().copied().filter(move |key| key.sections.contains(&section))
}

pub(crate) fn names(section: Section) -> impl Iterator<Item = &'static str> {
    of(section).map(|key| key.name)
}

pub(crate) fn is_in(section: Section, name: &str) -> bool {
    names(section).any(|known| known == name)
}

pub(crate) fn is_known(name: &str) -> bool {
    ALL.iter().any(|key| key.name == name)
}

/// Defines a constant for each key, and the list [`ALL`]. A key's doc comment is its description.
/// `default = VALUE` gives a TOML value, and `default: "TEXT"` describes a default in words.
macro_rules! keys {
    ($(
        $(#[doc = $doc:literal])+
        $constant:ident = $name:literal in $sections:tt: $type:ident $(<$param:ty>)? $(($($arg:expr),+))?
        $(, default = $value:literal)? $(, default: $text:literal)?;
    )+) => {
        $(pub(crate) const $constant: &Key<$type $(<$param>)?> = &Key {
            name: $name,
            sections: &$sections,
            default: concat!($("`", stringify!($value), "`")? $($text)?),
            description: concat!($($doc),+).trim_ascii(),
            value_type: $type $(($($arg),+))?,
        };)+

        const ALL: &[&Key] = &[$($constant),+];
    };
}

keys! {
    /// The name of the project's run.
    NAME = "name" in [Top]: Custom(Text), default: "the folder's name";
    /// Identifies the project in place of the file's path, so that it can move.
    ID = "id" in [Top]: Custom(Text);
    /// Whether what was up starts again after a reboot. This needs an installed daemon.
    BOOT = "boot" in [Top]: Flag, default = true;
    /// The time zone of every schedule that sets none, such as `"Europe/Berlin"`.
    DEFAULT_TIMEZONE = "timezone" in [Top]: Custom(Text), default: "the machine's";
    /// The `tty` of every service and task that sets none.
    DEFAULT_TTY = "tty" in [Top]: Flag;
    /// A table that says how long finished runs are kept, or `false` to keep them all.
    PRUNE = "prune" in [Top]: Custom(FlagOrTable(Prune)), default = true;
    /// Env files whose variables a process gets only if it does not inherit them.
    ENV_DEFAULTS = "env_defaults" in [Top]: Custom(TextOrList);
    /// A table of variables, each with a script whose output is its value until `down`.
    ENV_COMMANDS = "env_commands" in [Top]: Custom(TextTable);
    /// `"godotenv"` or `"foreman"` reads every env file as that library or tool does.
    ENV_SYNTAX = "env_syntax" in [Top]: Choice<EnvSyntax>(&[
        ("upkeep", EnvSyntax::Upkeep), ("godotenv", EnvSyntax::Godotenv),
        ("foreman", EnvSyntax::Foreman),
    ]), default = "upkeep";
    /// Paths or globs of other configs, whose nodes become part of this project.
    INCLUDE = "include" in [Top]: Custom(TextOrList);
    /// `[service.NAME]` declares a process that stays up.
    SERVICE = "service" in [Top]: Custom(NamedTables(Service));
    /// `[task.NAME]` declares a process that runs to completion.
    TASK = "task" in [Top]: Custom(NamedTables(Task));
    /// `[gate.NAME]` declares a point that waits for a person's approval.
    GATE = "gate" in [Top]: Custom(NamedTables(Gate));
    /// `[mcp.NAME]` declares a stdio MCP server.
    MCP = "mcp" in [Top]: Custom(NamedTables(Mcp));
    /// `[release.NAME]` declares software that `upkeep upgrade` deploys.
    RELEASES = "release" in [Top]: Custom(NamedTables(Release));
    /// `[[alert]]` declares where alarms are sent.
    ALERT = "alert" in [Top]: Custom(TableOrList(Alert));

    /// The command: a shell script, or a list of words.
    RUN = "run" in [Service, Mcp]: Custom(TextOrList), default: "required";
    /// The command. A task without one has only `needs`, and is done once they are met.
    TASK_RUN = "run" in [Task]: Custom(TextOrList);
    /// One line that says what the node is for, shown by `run --list` and by completions.
    DESCRIPTION = "description" in [Service, Task, Gate]: Custom(Text);
    /// The services that must be ready, tasks done and gates open before this node starts. A table
    /// gives each a condition.
    NEEDS = "needs" in [Service, Task, Gate, Mcp]: Custom(Needs);
    /// The profiles that the node is in, by which `--profile` selects it.
    PROFILES = "profiles" in [Service, Task]: Custom(TextOrList);
    /// The release that the node runs in.
    RELEASE = "release" in [Service, Task]: Custom(Text);
    /// The working folder. A relative path starts at the default.
    DIR = "dir" in [Service, Task, Mcp]: Custom(Text),
        default: "the config's folder, or the release's current version";
    /// A table of variables. Numbers and booleans are passed as written.
    ENV = "env" in [Top, Service, Task, Mcp]: Custom(EnvTable);
    /// One or more env files. Each is the path of a file that must exist, or a table.
    ENV_FILE = "env_file" in [Top, Service, Task, Mcp]: Custom(EnvFiles);
    /// Whether the node gets the variables of the project's `env_defaults`.
    USES_ENV_DEFAULTS = "env_defaults" in [Service, Task]: Flag, default = true;
    /// Which of the caller's variables are inherited: `true`, `false`, a list of names, or a list
    /// of patterns to leave out, such as `["!AWS_*"]`.
    INHERIT_ENV = "inherit_env" in [Top, Service, Task, Mcp]: Custom(FlagOrList),
        default: "the project's, else `true`; with another `user`, the minimal set";
    /// The user's name or number. Only a daemon that runs as root can switch.
    USER = "user" in [Service, Task, Mcp]: Custom(TextOrInteger), default: "the daemon's";
    /// The group's name or number.
    GROUP = "group" in [Service, Task, Mcp]: Custom(TextOrInteger), default: "the daemon's";
    /// The file mode mask, as `"022"` or `0o022`. A decimal `22` is rejected.
    UMASK = "umask" in [Service, Task, Mcp]: Custom(TextOrInteger), default: "the daemon's";
    /// Resource limits, such as `{ nofile = 8192 }`.
    LIMITS = "limits" in [Service, Task, Mcp]: Custom(Limits), default: "the daemon's";
    /// The delay before a service is restarted or a task is retried.
    BACKOFF = "backoff" in [Service, Task]: Custom(Table(Backoff));
    /// The exit codes that count as success.
    SUCCESS_CODES = "success_codes" in [Service, Task]: Custom(ExitCodes), default: "`[0]`";
    /// How the node is stopped.
    STOP = "stop" in [Service, Task, Mcp]: Custom(Table(Stop));
    /// `"keep"` spares the processes that outlive the main process. `"keep-on-success"` does so only if that succeeds.
    LEFTOVERS = "leftovers" in [Service, Task, Mcp]: Choice<Leftovers>(&[
        ("kill", Leftovers::Kill), ("keep", Leftovers::Keep),
        ("keep-on-success", Leftovers::KeepOnSuccess),
    ]), default = "kill";
    /// Whether the process gets a terminal, for colours and `attach`. All of its output is then stdout.
    TTY = "tty" in [Service, Task]: Flag, default: "the project's, else only for the target of `run`";
    /// How much output is kept, and where it is forwarded.
    LOG = "log" in [Top, Service, Task, Mcp]: Custom(Table(Log));
    /// Whether the project is taken down if this node fails for good, or is blocked by a failure. A
    /// list picks among `"failure"`, `"blocked"` and `"success"`.
    IS_CRITICAL = "critical" in [Service, Task]: Custom(FlagOrList), default = false;

    /// A number, `"auto"`, or a template that gives one of those. The service gets it as `PORT`.
    PORT = "port" in [Service]: Custom(PortOrAuto);
    /// The number of instances: `api#1`, `api#2` and so on. Their ports count up. It can be a template.
    REPLICAS = "replicas" in [Service]: Custom(CountOrTemplate(MAX_REPLICAS)), default = 1;
    /// Whether `upkeep up` without names starts the service.
    AUTOSTART = "autostart" in [Service]: Flag, default: "`true`, unless it has `profiles`";
    /// The service's place in the order of starts and stops. The lowest starts first and stops last.
    PRIORITY = "priority" in [Service]: Integer(0, u32::MAX), default = 999;
    /// A name for several services, which commands then take as `NAMESPACE:*`.
    NAMESPACE = "namespace" in [Service]: Custom(Text), default: "the service's name";
    /// The probe that must pass before the service counts as started.
    READY = "ready" in [Service]: Custom(Table(Ready)),
        default: "`control`, else `tcp` on `port`, else `after = \"1s\"`";
    /// How long a start may take, or `false` for no limit. The default grows by `ready.delay`, and
    /// by a `ready.after` of 60s or more.
    START_TIMEOUT = "start_timeout" in [Service]: Custom(DurationOrFalse), default = "60s";
    /// How often a failed first start is retried, up to 10,000. `up` waits for the retries.
    START_RETRIES = "start_retries" in [Service]: Integer(0, 10_000), default = 0;
    /// Health checks while the service runs.
    HEALTH = "health" in [Service]: Custom(FlagOrTable(Health)),
        default: "on with `control`; implied by a `tcp`, `http` or `exec` ready probe";
    /// The file in which a program that daemonizes writes its PID.
    PIDFILE = "pidfile" in [Service]: Custom(Text);
    /// Whether the command starts the service in the background, with no PID file, and exits.
    DAEMONIZES = "daemonizes" in [Service]: Flag, default = false;
    /// Whether the service stores no data, so that an isolated run may copy it without `UPKEEP_DATA`.
    STATELESS = "stateless" in [Service]: Flag, default = false;
    /// The path of the service's control socket.
    CONTROL = "control" in [Service]: Custom(Text);
    /// When the service is restarted: `"on-failure"`, `"always"` or `"never"`.
    RESTART = "restart" in [Service]: Choice<Restart>(&[
        ("on-failure", Restart::OnFailure), ("always", Restart::Always), ("never", Restart::Never),
    ]), default = "on-failure";
    /// How many restarts in a row are tried before upkeep gives up.
    MAX_RESTARTS = "max_restarts" in [Service]: Integer(0, u32::MAX), default: "no limit";
    /// A limit on all restarts, in a row or not.
    RESTART_LIMIT = "restart_limit" in [Service]: Custom(Table(RestartLimit));
    /// What follows an exit before the service is ready: `"fail"`, `"retry"` or `"normal"`.
    EARLY_EXIT = "early_exit" in [Service]: Choice<EarlyExit>(&[
        ("fail", EarlyExit::Fail), ("retry", EarlyExit::Retry), ("normal", EarlyExit::Normal),
    ]), default = "fail";
    /// The exit codes after which the service is never restarted. `"signal"` stands for a death by
    /// any signal.
    NO_RESTART_ON = "no_restart_on" in [Service]: Custom(ExitCodesOrSignal);
    /// A cron expression, at whose times the service is restarted.
    RESTART_SCHEDULE = "restart_schedule" in [Service]: Custom(Text);
    /// A size above which the service is restarted, with an alarm. Once it is ready, its process
    /// tree is measured every 2 seconds. A shared page counts once.
    MAX_MEMORY = "max_memory" in [Service]: Custom(TextOrInteger);
    /// `"main"` counts only the resident size of the main process, or of each Node.js worker.
    MAX_MEMORY_OF = "max_memory_of" in [Service]: Choice<MemoryScope>(&[
        ("tree", MemoryScope::Tree), ("main", MemoryScope::Main),
    ]), default = "tree";
    /// Globs of files whose change restarts the service.
    RESTART_ON_CHANGE = "restart_on_change" in [Service]: Custom(TextOrList);
    /// Whether wildcards in `restart_on_change` also match what `.gitignore` lists.
    WATCH_GITIGNORED = "watch_gitignored" in [Service]: Flag, default = false;
    /// How long the watched files must stay unchanged before the restart.
    WATCH_DELAY = "watch_delay" in [Service]: AnyDuration, default = "200ms";
    /// `true`, or a table, gives a Node.js script `process.send`, and workers that share a port.
    NODEJS = "nodejs" in [Service]: Custom(FlagOrTable(Nodejs)), default = false;
    /// A socket that upkeep holds and passes to the service.
    LISTEN = "listen" in [Service]: Custom(Address);
    /// Whether the service starts only on the first connection. Until then it is `waiting`, and
    /// counts as ready for `up` and for its dependents. `restart` starts it at once.
    ON_DEMAND = "on_demand" in [Service]: Flag, default = false;
    /// Stops the service after this long without a new or open connection. The next connection
    /// starts it again.
    IDLE_STOP = "idle_stop" in [Service]: PositiveDuration;
    /// Where upkeep's proxy serves the service: `true`, a port, an address or a table.
    EXPOSE = "expose" in [Service]: Custom(AddressOrTable(Expose)), default = false;
    /// `"start-first"` starts a replica's new process before its old process stops.
    ORDER = "order" in [Service]: Choice<Order>(&[
        ("stop-first", Order::StopFirst), ("start-first", Order::StartFirst),
    ]), default = "stop-first";
    /// How replicas are replaced behind another load balancer.
    ROLLOUT = "rollout" in [Service]: Custom(Table(Rollout));

    /// How long one attempt may take before it is stopped and counts as failed.
    TIMEOUT = "timeout" in [Task]: PositiveDuration;
    /// How often a failed task is retried: up to 10,000, or `"unlimited"`. An attempt whose exit
    /// status was lost is not retried, since it may have succeeded.
    RETRIES = "retries" in [Task]: Custom(Retries), default = 0;
    /// Globs of the files that the task reads. It does not run while its last success still holds.
    INPUTS = "inputs" in [Task]: Custom(TextOrList);
    /// Globs of the files that the task writes. It runs again if they are not as it left them.
    OUTPUTS = "outputs" in [Task]: Custom(TextOrList);
    /// A cron expression. The task then runs by itself while the project is up.
    SCHEDULE = "schedule" in [Task]: Custom(Text);
    /// Whether a scheduled task also runs as soon as its schedule is turned on.
    RUN_AT_START = "run_at_start" in [Task]: Flag, default = false;
    /// The IANA time zone of `schedule` or `restart_schedule`. It does not set `TZ`.
    TIMEZONE = "timezone" in [Service, Task]: Custom(Text), default: "the project's, else the machine's";
    /// The question, of at most 64 KiB. Variables are not expanded.
    PROMPT = "prompt" in [Gate]: Custom(Text), default: "Open the gate NAME?";
    /// Whether one process serves all clients.
    SHARE = "share" in [Mcp]: Flag, default = false;
    /// How long a server's process may be unused before it is stopped.
    MCP_IDLE_STOP = "idle_stop" in [Mcp]: PositiveDuration, default = "10m";
    /// How long a call may go with neither an answer nor progress before it fails.
    CALL_TIMEOUT = "call_timeout" in [Mcp]: PositiveDuration, default = "30m";

    /// Passes if a connection is accepted. A port on loopback, `"HOST:PORT"`, or `true` for the
    /// service's `port`.
    PROBE_TCP = "tcp" in [Ready, Health]: Custom(Address);
    /// Passes if a GET is answered with 2xx. A path on the service's `port`, or an http or https
    /// URL.
    PROBE_HTTP = "http" in [Ready, Health]: Custom(Text);
    /// The status that passes an `http` probe, or a list of them.
    PROBE_STATUS = "status" in [Ready, Health]: Custom(HttpStatuses), default: "any 2xx";
    /// A table of headers for an `http` probe.
    PROBE_HEADERS = "headers" in [Ready, Health]: Custom(Headers);
    /// With `true`, an `http` probe follows up to 10 redirects. Another server gets no `headers`.
    PROBE_FOLLOW_REDIRECTS = "follow_redirects" in [Ready, Health]: Flag;
    /// How long after the launch a `tcp`, `http` or `exec` probe is first tried, at the earliest.
    PROBE_DELAY = "delay" in [Ready, Health]: AnyDuration;
    /// Passes if this command exits with 0.
    PROBE_EXEC = "exec" in [Ready, Health]: Custom(TextOrList);
    /// Passes once a line of stdout or stderr, without its colour codes, matches this regular
    /// expression.
    PROBE_OUTPUT = "output" in [Ready]: Custom(Text);
    /// Passes if the process is still alive after this long.
    PROBE_AFTER = "after" in [Ready]: AnyDuration;
    /// With `true`, the service sends `READY=1` by sd_notify for `ready`, and `WATCHDOG=1` for
    /// `health`. `WATCHDOG_USEC` is set from `health.every`.
    PROBE_NOTIFY = "notify" in [Ready, Health]: Flag;
    /// The time between checks.
    HEALTH_EVERY = "every" in [Health]: PositiveDuration, default = "5s";
    /// How long one check may take.
    HEALTH_TIMEOUT = "timeout" in [Health]: PositiveDuration, default = "2s";
    /// How many failed checks in a row make the service `silent`.
    HEALTH_MISSES = "misses" in [Health]: Integer(1, u32::MAX), default = 3;
    /// `"report"` raises an alarm. `"restart"` also restarts the service. `"fail"` stops it, which
    /// counts as a crash.
    HEALTH_ON_SILENT = "on_silent" in [Health]: Choice<OnSilent>(&[
        ("report", OnSilent::Report), ("restart", OnSilent::Restart), ("fail", OnSilent::Fail),
    ]), default = "report";

    /// The public address: a port of 127.0.0.1, or an IP address with a port.
    EXPOSE_LISTEN = "listen" in [Expose]: Custom(TextOrInteger), default: "the shared port";
    /// The host name whose requests go to this service.
    EXPOSE_HOST = "host" in [Expose]: Custom(Text),
        default: "any; on the shared port, NODE.RUN.localhost";
    /// The path whose requests go to this service, with all below it. It is passed on unchanged.
    EXPOSE_PATH = "path" in [Expose]: Custom(Text), default = "/";
    /// The files with which the proxy serves TLS. They are read again when they change.
    EXPOSE_TLS = "tls" in [Expose]: Custom(Table(Tls));
    /// `"tcp"` passes on whole connections, in place of HTTP requests.
    EXPOSE_PROTOCOL = "protocol" in [Expose]: Choice<Protocol>(&[
        ("http", Protocol::Http), ("tcp", Protocol::Tcp),
    ]), default = "http";
    /// The path of the certificate chain, in PEM.
    TLS_CERT = "cert" in [Tls]: Custom(Text), default: "required";
    /// The path of the private key, in PEM.
    TLS_KEY = "key" in [Tls]: Custom(Text), default: "required";
    /// The wait between the replacements of two replicas.
    ROLLOUT_PAUSE = "pause" in [Rollout]: AnyDuration,
        default: "`\"11s\"` on fixed ports with neither `expose` nor `listen`, else `\"0s\"`";
    /// A command that runs before a replica is stopped to be replaced or dropped.
    ROLLOUT_BEFORE_STOP = "before_stop" in [Rollout]: Custom(TextOrList);
    /// A command that runs once a replica's new process is ready.
    ROLLOUT_AFTER_READY = "after_ready" in [Rollout]: Custom(TextOrList);

    /// Runs the script in this many workers of Node's `cluster` module, up to 1,000. `"max"` is one
    /// for each core, and `-1` is one fewer.
    NODEJS_WORKERS = "workers" in [Nodejs]: Custom(TextOrInteger);
    /// The variables that count up from worker to worker, each from its own value or else from 0.
    NODEJS_COUNTERS = "counters" in [Nodejs]: Custom(TextOrList), default = "NODE_APP_INSTANCE";
    /// The script is ready when it calls `process.send("ready")`, or else after this long.
    NODEJS_WAIT_READY = "wait_ready" in [Nodejs]: PositiveDuration;
    /// A text that the script gets as a `message` event, in place of the stop signal.
    NODEJS_STOP_MESSAGE = "stop_message" in [Nodejs]: Custom(Text);
    /// Whether an unhandled rejection is only logged, where Node.js would exit.
    NODEJS_LOG_REJECTIONS = "log_rejections" in [Nodejs]: Flag, default = false;

    /// The first delay.
    BACKOFF_MIN = "min" in [Backoff]: PositiveDuration, default = "100ms";
    /// The longest delay.
    BACKOFF_MAX = "max" in [Backoff]: PositiveDuration, default = "30s";
    /// What each delay adds to the last, such as `"1s"` or `"50%"`. `"0s"` gives a constant delay.
    BACKOFF_INCREASE = "increase" in [Backoff]: Custom(Text), default: "doubling, with 20% jitter";
    /// How long a service must be ready for the delay, and the count of `max_restarts`, to start
    /// over.
    BACKOFF_RESET_AFTER = "reset_after" in [Backoff]: PositiveDuration, default = "10s";
    /// How many restarts are allowed after a command has started the service.
    RESTART_LIMIT_TOTAL = "total" in [RestartLimit]: Integer(0, u32::MAX), default: "required";
    /// The restart of a process that ran for this long is not counted.
    RESTART_LIMIT_MIN_UPTIME = "min_uptime" in [RestartLimit]: PositiveDuration;
    /// Restarts are counted only for this long after the start.
    RESTART_LIMIT_WITHIN = "within" in [RestartLimit]: PositiveDuration;
    /// The signal's name, in upper or lower case, with or without `SIG`.
    STOP_SIGNAL = "signal" in [Stop]: Custom(Text), default = "TERM";
    /// `"main"` signals only the program, so that it can let its workers finish their jobs.
    STOP_TO = "to" in [Stop]: Choice<StopTarget>(&[
        ("group", StopTarget::Group), ("main", StopTarget::Main),
    ]), default = "group";
    /// A command that asks the node to stop. It gets the main process as `UPKEEP_PID`.
    STOP_RUN = "run" in [Stop]: Custom(TextOrList);
    /// How long the node has to stop before it is killed.
    STOP_GRACE = "grace" in [Stop]: AnyDuration, default = "10s";
    /// Replaces `grace` for a service that is already not responding.
    STOP_SILENT_GRACE = "silent_grace" in [Stop]: AnyDuration, default = "2s";
    /// The longest that a draining service may take. It cannot be below `grace`.
    STOP_MAX_DRAIN = "max_drain" in [Stop]: AnyDuration, default = "2m";
    /// The size of one file, from 1 KiB to 1 TiB.
    LOG_MAX_SIZE = "max_size" in [Log]: Custom(TextOrInteger), default = "10MiB";
    /// The number of files, from 1 to 1000, for stdout and stderr together. The newest of each
    /// always stays.
    LOG_KEEP = "keep" in [Log]: Integer(1, 1000), default = 5;
    /// How long output is kept, at least 1s.
    LOG_MAX_AGE = "max_age" in [Log]: AnyDuration;
    /// Where output is also sent: `"journald"`, `"syslog"`, a table, or `false` for nowhere.
    LOG_FORWARD = "forward" in [Log]: Custom(Destination);
    /// The path of journald's socket.
    FORWARD_JOURNALD = "journald" in [Forward]: Custom(Text);
    /// A syslog server, as `"udp://HOST:PORT"` or `"tcp://HOST:PORT"`, or the path of a socket.
    FORWARD_SYSLOG = "syslog" in [Forward]: Custom(Text);
    /// A script that gets each batch of lines on stdin.
    FORWARD_COMMAND = "command" in [Forward]: Custom(Text);
    /// The file that holds the value.
    SECRET_FILE = "file" in [Secret]: Custom(Text);
    /// A command whose stdout is the value.
    SECRET_COMMAND = "command" in [Secret]: Custom(TextOrList);
    /// How long the read may take.
    SECRET_TIMEOUT = "timeout" in [Secret]: PositiveDuration, default = "10s";
    /// The path of the env file.
    ENV_FILE_PATH = "path" in [EnvFile]: Custom(Text), default: "required";
    /// With `false`, a file that does not exist counts as empty.
    ENV_FILE_IS_REQUIRED = "required" in [EnvFile]: Flag, default = true;

    /// The limit that is enforced.
    LIMIT_SOFT = "soft" in [Limit]: Custom(TextOrInteger), default: "required";
    /// How far the process may raise the soft limit.
    LIMIT_HARD = "hard" in [Limit]: Custom(TextOrInteger),
        default: "the daemon's, or `soft` if that is higher";

    /// A command, which gets the event on stdin.
    ALERT_RUN = "run" in [Alert]: Custom(TextOrList);
    /// An http or https URL, to which the event is posted.
    ALERT_WEBHOOK = "webhook" in [Alert]: Custom(Text);
    /// The format of a webhook's body: `"json"` or `"slack"`.
    ALERT_FORMAT = "format" in [Alert]: Choice<WebhookFormat>(&[
        ("json", WebhookFormat::Json), ("slack", WebhookFormat::Slack),
    ]), default = "json";
    /// A table of headers for a webhook.
    ALERT_HEADERS = "headers" in [Alert]: Custom(Headers);
    /// Event kinds to send as well as alarms. `*` and `?` are wildcards.
    ALERT_ON = "on" in [Alert]: Custom(TextOrList);
    /// Groups alarms into incidents, with this time between reminders. `false` sends every alarm.
    ALERT_REPEAT = "repeat" in [Alert]: Custom(DurationOrFalse),
        default: "`\"30m\"` for the Slack format, else `false`";
    /// Whether the node's last lines of output are sent.
    ALERT_OUTPUT = "output" in [Alert]: Flag, default = true;
    /// The URL of a dead man's switch, which is requested while the project is up.
    ALERT_HEARTBEAT = "heartbeat" in [Alert]: Custom(Text);
    /// The time between heartbeats.
    ALERT_HEARTBEAT_EVERY = "heartbeat_every" in [Alert]: AnyDuration, default = "1m";
    /// How long one delivery attempt may take.
    ALERT_TIMEOUT = "timeout" in [Alert]: PositiveDuration, default = "10s";
    /// The alert's name in `status` and `alert test`.
    ALERT_NAME = "name" in [Alert]: Custom(Text), default: "`alert-1`, `alert-2` and so on";

    /// The folder for `versions/VERSION/`, the link `current` and `last-upgrade.json`. Variables
    /// are not expanded.
    RELEASE_DIR = "dir" in [Release]: Custom(Text), default: "releases/NAME";
    /// How long a new version must stay healthy.
    RELEASE_SETTLE = "settle" in [Release]: AnyDuration, default = "10s";
    /// How many versions are kept, from 1 to 1000. The running version and the last healthy one
    /// before it always are.
    RELEASE_KEEP = "keep" in [Release]: Integer(1, 1000), default = 3;
    /// Tasks that run in order in a new version, while the old version is still serving. They
    /// become part of the release.
    RELEASE_BEFORE_SWAP = "before_swap" in [Release]: Custom(TextOrList);
    /// Tasks that test a new version once its services are ready. They become part of the release.
    RELEASE_VERIFY = "verify" in [Release]: Custom(TextOrList);
    /// Folders that outlive versions, as paths inside a version.
    RELEASE_SHARED = "shared" in [Release]: Custom(TextOrList);
    /// A command whose output must contain the version, or the full form of a short commit hash. It
    /// has a minute, and the user and variables of the first service.
    RELEASE_VERSION = "version" in [Release]: Custom(TextOrList);
    /// A minisign key that every source must be signed with.
    RELEASE_PUBLIC_KEY = "public_key" in [Release]: Custom(Text);
    /// A command that installs `UPKEEP_VERSION`, in place of a source. It has an hour.
    RELEASE_INSTALL = "install" in [Release]: Custom(TextOrList);
    /// A command that goes back to `UPKEEP_VERSION`. It requires `install`.
    RELEASE_UNDO = "undo" in [Release]: Custom(TextOrList);

    /// How long a run or ad-hoc service that did not fail is kept.
    PRUNE_MAX_AGE = "max_age" in [Prune]: AnyDuration, default = "7d";
    /// How many that did not fail are kept. Runs and services are counted separately.
    PRUNE_KEEP = "keep" in [Prune]: Integer(0, 1_000_000), default = 100;
    /// How long a failed run or ad-hoc service is kept.
    PRUNE_FAILED_MAX_AGE = "failed_max_age" in [Prune]: AnyDuration,
        default: "`\"30d\"`, or `max_age` if that is more";
    /// How many failed ones are kept.
    PRUNE_FAILED_KEEP = "failed_keep" in [Prune]: Integer(0, 1_000_000),
        default: "`200`, or `keep` if that is more";
    /// Nothing younger is pruned, however many there are.
    PRUNE_MIN_AGE = "min_age" in [Prune]: AnyDuration,
        default: "`\"1h\"`, or a maximum age if that is less";
}
