//! Imports a pm2 ecosystem file. This module finds the apps, and `app` converts each of them. A
//! JavaScript file is first evaluated by `program`.

mod app;
mod command;
mod nodejs;
mod program;
mod watch;

use std::path::Path;

use upkeep_config::Error;

use crate::context::{Context, Location};
use crate::draft::{Draft, Table};
use crate::tree::{Data, IgnoredSettings, Item, LOGS_NOTE};

const INSTANCE_VARIABLE: &str = "NODE_APP_INSTANCE";

#[rustfmt::skip]
const IGNORED: &IgnoredSettings = &[
    (&["out_file", "out", "output", "out_log", "error_file", "error", "err", "err_file", "err_log",
       "log_file", "log", "disable_logs", "merge_logs", "combine_logs"], LOGS_NOTE),
    (&["log_date_format", "time", "log_type"], "`upkeep logs --json` gives each line with its time"),
    (&["pid_file", "pid"], "`upkeep status --json` gives the PID"),
    (&["listen_timeout"], "a start is given 60s"),
    (&["wait_ready", "shutdown_with_message"],
     "there is no channel, so `process.send` is undefined; it counts as ready once it has stayed \
      up, and is stopped by SIGINT"),
    (&["cron_restart", "cron"],
     "it is not restarted at those times; in an upkeep.toml, give `schedule` to a task that runs \
      `upkeep restart`"),
    (&["namespace", "name_prefix", "append_env_to_name", "force"], "a node is known by its name alone"),
    (&["treekill", "kill_retry_time"], "upkeep stops the whole process tree"),
    (&["watch_delay", "watch_options"], "upkeep restarts once the changes have paused"),
    (&["pmx", "automation", "trace", "disable_trace", "v8", "event_loop_inspector",
       "deep_monitoring", "io", "vizion", "source_map_support", "disable_source_map_support"],
     "upkeep loads nothing into the process"),
    (&["deploy", "post_update", "install_url"], "upkeep does not deploy code"),
];

pub(crate) fn import_program(
    file: &Path,
    source: &str,
    start: &Location,
    cx: &mut Context,
) -> Result<Draft, Error> {
    let (root, shared) = program::evaluate(file, source, start, cx)?;
    import(root, shared, cx)
}

/// `shared` has the settings for the whole project.
pub(crate) fn import(root: Item, shared: Table, cx: &Context) -> Result<Draft, Error> {
    let mut draft = Draft::new("a pm2 ecosystem file");
    draft.top = shared;
    draft.remarks.push("pm2 numbers each app's instances from 0, and stops them with SIGINT.");
    draft.top.set_env(INSTANCE_VARIABLE, "0", &root.at);
    for app in apps(root, cx)? {
        let at = app.at.clone();
        app::read(app.fields(cx), &at, &mut draft, cx);
    }
    Ok(draft)
}

/// The root is `{apps: …}`, a list of apps, or one app.
fn apps(root: Item, cx: &Context) -> Result<Vec<Item>, Error> {
    let has = |keys: &[&str]| keys.iter().any(|key| root.get(key).is_some());
    if has(&["apps", "pm2"]) {
        let mut fields = root.fields(cx);
        let apps = fields.take("apps").or_else(|| fields.take("pm2"));
        if let Some(servers) = fields.take("static") {
            command::reject_static_server::<()>(&servers.at, cx);
        }
        fields.finish(IGNORED, cx);
        cx.take_warnings();
        Ok(apps.map(Item::items).unwrap_or_default())
    } else if has(&["script", "cmd", "command", "exec"])
        || matches!(root.data, Data::List(_) | Data::Null)
    {
        Ok(root.items())
    } else if has(&["services"]) {
        let help = "to supervise it, write a service with `run = \"docker compose up\"`";
        let message = "this looks like a Docker Compose file, which upkeep does not read";
        Err(root.at.error(message, help))
    } else {
        let help =
            "pm2's has `apps`, process-compose's `processes`, and an MCP client's `mcpServers`";
        Err(root.at.error("this is not a config format that upkeep recognises", help))
    }
}
