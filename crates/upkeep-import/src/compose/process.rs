//! Converts one replica of a process-compose process to a service or a task. `fields` has its
//! settings, and `table` collects upkeep's keys.

use upkeep_core::{RunId, StopPolicy};

use super::probe::{self, Probed};
use super::project::Shared;
use super::settings::{environment, finish};
use super::template::Vars;
use super::{restart, schedule, watch};
use crate::context::{Context, Location};
use crate::draft::{Table, Value};
use crate::text::Text;
use crate::tree::{Fields, Item};

const TASK_HELP: &str = "remove it, or else the `schedule` and each `depends_on` that waits for \
                         this process to complete";

/// The default seconds for the command of a daemon (a process that forks away) to exit.
const LAUNCH_TIMEOUT: u64 = 5;

pub(super) fn read(
    mut fields: Fields,
    is_task: bool,
    at: &Location,
    shared: &Shared,
    vars: &Vars,
    cx: &Context,
) -> Option<Table> {
    let mut table = Table::default();
    if let Some(at) = fields.take_if_flag("is_elevated", true, cx) {
        let help = "start the command with `sudo -n`, or run upkeep as root";
        cx.error(&at, "needs a password, for which upkeep cannot ask", help);
    }
    let ends_in_background = fields.0.get("command").is_some_and(ends_in_background);
    let (run, run_at) = command(&mut fields, at, shared, vars, cx)?;
    table.set("run", run, &run_at);
    let dir = fields.read("working_dir", cx, |item, cx| vars.render(item, cx));
    let dir = dir.filter(|(dir, _)| !dir.is_empty()).map(|(dir, at)| {
        let dir = cx.relative_path(dir);
        table.set("dir", Value::Path(dir.clone()), &at);
        dir
    });
    let dir = dir.as_ref();
    if let Some(item) = fields.take("env_file") {
        table.copy("env_file", env_file(&item, dir, shared, cx).zip(Some(item.at)), Value::Path);
    }
    if let Some(at) = fields.take_if_flag("is_dotenv_disabled", true, cx) {
        table.set("env_defaults", Value::Flag(false), &at);
    }
    environment(fields.take("environment"), |item, cx| vars.render(item, cx), &mut table, cx);
    restart::read_success_codes(&mut fields, &mut table, cx);
    let restart = restart::read(fields.section("availability", cx), is_task, at, &mut table, cx);
    schedule::read(fields.take("schedule"), is_task, &mut table, cx);

    let terminal = ["is_tty", "is_interactive"].map(|key| fields.take_if_flag(key, true, cx));
    let terminal = terminal.into_iter().flatten().next();
    let daemon = fields.take_if_flag("is_daemon", true, cx);
    let daemon = daemon.or((ends_in_background && !is_task).then_some(run_at));
    let launch_timeout = fields.read("launch_timeout_seconds", cx, Item::number::<u64>);
    let grace =
        shutdown(fields.section("shutdown", cx), daemon.is_some(), at, shared, &mut table, cx);
    terminal.inspect(|at| table.set("tty", Value::Flag(true), at));
    if is_task {
        let mut take = |key| fields.take(key).map(|item| item.at);
        for at in [take("liveness_probe"), take("ready_log_line")].into_iter().flatten() {
            cx.warn(&at, "is ignored: this process runs to its end, so it is a task");
        }
        for at in [take("readiness_probe"), take("watch"), daemon].into_iter().flatten() {
            cx.error(&at, "works only for a service, and this process is a task", TASK_HELP);
        }
        // process-compose leaves a daemon running that a finished process has started.
        if !table.has("leftovers") {
            table.set("leftovers", "keep-on-success", at);
        }
    } else {
        namespace(&mut fields, &mut table, cx);
        let process = Probed { dir, restart, is_daemon: daemon.is_some(), shared, vars };
        probe::read(&mut fields, &process, &mut table, cx);
        if table.has("health.every") {
            // process-compose gives a process that fails its probe as long to stop as any other.
            table.set("stop.silent_grace", Value::seconds(grace), at);
        }
        if let Some(at) = daemon {
            table.set("daemonizes", Value::Flag(true), &at);
            if !probe::has_ready(&table) {
                let seconds =
                    launch_timeout.map(|(seconds, _)| seconds).filter(|seconds| *seconds > 0);
                table.set("ready.after", Value::seconds(seconds.unwrap_or(LAUNCH_TIMEOUT)), &at);
            }
        }
        watch::read(fields.take("watch"), dir, &mut table, cx);
    }
    finish(fields, cx);
    Some(table)
}

/// Whether a script ends in `&`. process-compose counts such a process as running for as long as
/// its children hold its output open, and stops them with it.
fn ends_in_background(command: &Item) -> bool {
    let script = command.scalar().map(Text::template).unwrap_or_default();
    let last_line = script.trim_end().lines().next_back().unwrap_or_default();
    let is_comment = last_line.trim_start().starts_with('#') || last_line.contains(" #");
    !is_comment && last_line.strip_suffix('&').is_some_and(|before| !before.ends_with('\\'))
}

/// A list of several namespaces stays in `fields`, and becomes a warning.
fn namespace(fields: &mut Fields, table: &mut Table, cx: &Context) {
    let names = fields.0.get("namespace").cloned().map(Item::items).unwrap_or_default();
    let [only] = names.as_slice() else { return };
    fields.take("namespace");
    if let Some(name) = only.string(cx).filter(|name| !name.is_empty()) {
        table.set("namespace", RunId::sanitized(&name).as_str(), &only.at);
    }
}

/// A process with neither `command` nor `entrypoint` is a shell that has nothing to do.
fn command(
    fields: &mut Fields,
    at: &Location,
    shared: &Shared,
    vars: &Vars,
    cx: &Context,
) -> Option<(Value, Location)> {
    let is_literal = fields.take_if_flag("is_template_disabled", true, cx).is_some();
    let command = fields.take("command").filter(|item| !item.scalar().is_some_and(Text::is_empty));
    Some(match (command, fields.take("entrypoint")) {
        (Some(command), entrypoint) => {
            entrypoint.inspect(|item| cx.warn(&item.at, "is ignored: `command` is run"));
            let script = if is_literal { command.text(cx) } else { vars.render(&command, cx) };
            (shared.in_shell(script?), command.at)
        }
        (None, Some(entrypoint)) => {
            let at = entrypoint.at.clone();
            (Value::words(entrypoint.items().iter().filter_map(|word| word.text(cx))), at)
        }
        (None, None) => {
            cx.warn(at, "has no `command`, so it ends at once");
            (shared.in_shell(":".into()), at.clone())
        }
    })
}

/// The path of `env_file`, which starts at the working folder `dir`. Returns `None` if there is no
/// such file, which process-compose allows unless it is strict.
fn env_file(item: &Item, dir: Option<&Text>, shared: &Shared, cx: &Context) -> Option<Text> {
    let mut path = item.text(cx)?.with_home().joined_to(dir.unwrap_or(&Text::default()));
    // upkeep fills in the path of an env file only from the caller's variables.
    if path.variables().any(|variable| shared.dotenv.get(&variable.name).is_some()) {
        path = cx.expand_now(&path, &item.at)?.into();
    }
    let is_missing = path.expand(&cx.environment).is_ok_and(|path| !cx.folder.join(path).exists());
    if is_missing && !shared.is_strict {
        cx.warn(&item.at, "does not exist, so it is not read");
        return None;
    }
    Some(cx.relative_path(path))
}

/// Converts `shutdown`, and returns the grace period in seconds.
fn shutdown(
    mut fields: Fields,
    is_daemon: bool,
    at: &Location,
    shared: &Shared,
    table: &mut Table,
    cx: &Context,
) -> u64 {
    let command = fields.read("command", cx, Item::text);
    if let Some((command, at)) = command.filter(|(command, _)| !command.is_empty()) {
        table.set("stop.run", shared.in_shell(command), &at);
    }
    // process-compose sends the keys only if there is no `command`.
    let keys = fields.read("send_keys", cx, Item::text).filter(|(keys, _)| !keys.is_empty());
    if let Some((_, at)) = keys.filter(|_| !table.has("stop.run")) {
        let help = "write a `command` in its place, or a `signal`, which is 2 for Ctrl-C";
        cx.error(&at, "stops the process by typing, which upkeep cannot do", help);
    }
    // To process-compose, a number that is no signal means TERM, which is also upkeep's default.
    let is_out_of_range = |item: &Item| {
        let number = item.scalar().and_then(|text| text.literal()?.parse::<i64>().ok());
        number.is_some_and(|number| !(1..=31).contains(&number))
    };
    let signal = fields.take("signal").filter(|item| !is_out_of_range(item));
    table.copy(
        "stop.signal",
        signal.and_then(|item| item.signal(cx).zip(Some(item.at))),
        Value::Plain,
    );
    // With no timeout, process-compose waits for ever.
    let longest = (StopPolicy::default().max_drain.as_secs(), at.clone());
    let timeout = fields.read("timeout_seconds", cx, Item::number::<u64>);
    let (grace, grace_at) = timeout.filter(|(seconds, _)| *seconds > 0).unwrap_or(longest);
    table.set("stop.grace", Value::seconds(grace), &grace_at);
    // Not for a daemon: its leftovers (the command's descendants) are the service itself.
    if let Some(at) = fields.take_if_flag("parent_only", true, cx).filter(|_| !is_daemon) {
        table.set("leftovers", "keep", &at);
    }
    finish(fields, cx);
    grace
}
