//! Imports a supervisord config. This module handles includes and the global sections, and
//! `program` converts each `[program:NAME]`.

mod expand;
mod ini;
mod program;
mod words;

use std::collections::HashMap;
use std::path::Path;

use glob::{MatchOptions, Pattern};
use upkeep_config::Error;

use self::expand::Names;
use self::ini::{Ini, Section, Setting};
use crate::context::{Context, Location, MAX_FILE, VALUE_OVERHEAD};
use crate::draft::{Draft, Table, Value};
use crate::text::{Text, Variable};
use crate::tree::{Fields, IgnoredSettings, Item};

/// The limit on open files that supervisord ensures by default.
const DEFAULT_MINFDS: u64 = 1024;

const DEFAULT_PRIORITY: i64 = 999;

#[rustfmt::skip]
const IGNORED: &IgnoredSettings = &[
    (&["logfile", "logfile_maxbytes", "logfile_backups", "loglevel", "silent"],
     "upkeep's own log is `upkeep daemon logs`"),
    (&["childlogdir", "nocleanup", "strip_ansi"], crate::tree::LOGS_NOTE),
    (&["pidfile", "identifier"], "`upkeep daemon status` shows the daemon"),
    (&["minprocs"], "processes get the limits of upkeep's daemon, unless `limits` sets others"),
];

/// The settings of `[supervisord]` that apply to every program.
#[derive(Default)]
struct Shared {
    names: Names,
    table: Table,
    directory: Text,
}

pub(crate) fn import(text: &str, start: &Location, cx: &Context) -> Result<Draft, Error> {
    let mut ini = Ini::default();
    ini.read(text, start, &cx.folder.to_string_lossy())?;
    include(&mut ini, cx)?;
    apply_defaults(&mut ini, cx);

    let mut draft = Draft::new("a supervisord config");
    draft.remarks.push("supervisord tells each process its name.");
    draft.top.set_env("SUPERVISOR_PROCESS_NAME", Text::variable("UPKEEP_NODE"), start);
    draft.top.set_env("SUPERVISOR_GROUP_NAME", Text::variable("UPKEEP_NODE"), start);
    let shared =
        ini.0.shift_remove("supervisord").map(|section| shared(section, &mut draft.top, cx));
    let shared = shared.unwrap_or_default();

    let (mut programs, mut groups) = (Vec::new(), HashMap::new());
    for (header, section) in &ini.0 {
        let (kind, name) = header.split_once(':').unwrap_or((header, ""));
        match kind {
            "program" => programs.push((name.trim(), section)),
            "group" => groups
                .extend(members(section, &ini, cx).into_iter().map(|member| (member, name.trim()))),
            _ => skip_section(kind, &section.at, cx),
        }
    }
    cx.take_warnings();
    let priority = |section: &Section| section.settings.get("priority")?.value.parse().ok();
    programs.sort_by_key(|(_, section)| priority(section).unwrap_or(DEFAULT_PRIORITY));
    for (name, section) in programs {
        let group = groups.get(name).copied().unwrap_or(name);
        program::import(name, group, section, &shared, &mut draft, cx);
    }
    Ok(draft)
}

fn include(ini: &mut Ini, cx: &Context) -> Result<(), Error> {
    let Some(section) = ini.0.shift_remove("include") else { return Ok(()) };
    let mut fields = expanded(&section, &Names::default(), cx);
    let files = fields.read("files", cx, Item::string);
    fields.finish(&[], cx);
    let Some((patterns, at)) = files else {
        cx.warn(&section.at, "is ignored: it has no `files`");
        return Ok(());
    };
    let folder = Pattern::escape(&cx.folder.to_string_lossy());
    let options = MatchOptions { require_literal_leading_dot: true, ..MatchOptions::new() };
    for pattern in patterns.split_whitespace() {
        // In Python's glob, `**` means the same as `*`.
        let whole = Path::new(&folder).join(pattern.replace("**", "*"));
        let paths = glob::glob_with(&whole.to_string_lossy(), options).into_iter().flatten();
        let paths: Vec<_> = paths.flatten().filter(|path| !path.is_dir()).collect();
        if paths.is_empty() {
            cx.warn(&at, format!("names {pattern}, which matches no file"));
        }
        for path in paths {
            let text = upkeep_config::read_text(&path, MAX_FILE)?;
            if cx.count_against_size_limit(text.len(), &at).is_none() {
                return Ok(());
            }
            let here = path.parent().unwrap_or(&path).to_string_lossy();
            ini.read(&text, &Location::start_of(&path), &here)?;
        }
    }
    Ok(())
}

fn apply_defaults(ini: &mut Ini, cx: &Context) -> Option<()> {
    let defaults = ini.0.shift_remove("DEFAULT")?;
    for (_, section) in ini.0.iter_mut().filter(|(name, _)| name.starts_with("program:")) {
        for (key, setting) in &defaults.settings {
            let size = key.len() + setting.value.len() + setting.here.len() + VALUE_OVERHEAD;
            cx.count_against_size_limit(size, &setting.at)?;
            section.settings.entry(key.clone()).or_insert_with(|| setting.clone());
        }
    }
    Some(())
}

fn expanded(section: &Section, names: &Names, cx: &Context) -> Fields {
    let expand =
        |(key, setting): (&String, &Setting)| Some((key.clone(), names.expand(setting, cx)?));
    Fields(section.settings.iter().filter_map(expand).collect())
}

fn shared(section: Section, top: &mut Table, cx: &Context) -> Shared {
    let mut shared = Shared::default();
    let mut fields = expanded(&section, &shared.names, cx);
    if let Some((text, at)) = fields.read("environment", cx, Item::text) {
        declare(&text, &at, &mut shared.names, top, cx);
    }
    if let Some((user, at)) = fields.read("user", cx, Item::string) {
        shared.table.set_user(&user, &at);
    }
    let files = fields.read("minfds", cx, Item::number::<u64>);
    let files = files.filter(|(files, _)| *files > DEFAULT_MINFDS);
    shared.table.copy("limits.nofile", files, Value::Number);
    let directory = fields.read("directory", cx, Item::text);
    let umask = fields.read("umask", cx, Item::string);
    if let Some(at) = fields.take_if_flag("nodaemon", true, cx) {
        cx.warn(&at, "is ignored: `upkeep up --foreground` stays in the foreground");
        for at in directory.map(|found| found.1).into_iter().chain(umask.map(|found| found.1)) {
            cx.warn(&at, "is ignored: with `nodaemon`, supervisord does not apply it either");
        }
    } else {
        if let Some((directory, at)) = directory {
            cx.require_variables(&directory, &at);
            shared.directory = cx.relative_path(directory);
            shared.table.set("dir", Value::Path(shared.directory.clone()), &at);
        }
        shared.table.copy("umask", umask, Value::Plain);
    }
    fields.finish(IGNORED, cx);
    shared
}

/// Reads an `environment` setting, and makes its entries available as `%(ENV_NAME)s`.
fn declare(text: &Text, at: &Location, names: &mut Names, table: &mut Table, cx: &Context) {
    cx.require_variables(text, at);
    let pairs = words::environment(text, at, cx);
    let declared: HashMap<_, _> =
        pairs.iter().map(|(name, value)| (name.as_str(), value)).collect();
    for (name, value) in &pairs {
        // In upkeep the entries of an `env` table can use each other, but in supervisord they see
        // only the caller's variables.
        for Variable { name: other, .. } in value.variables().filter(|other| other.name != *name) {
            let is_changed = |theirs: &&Text| theirs.template() != format!("${{{other}}}");
            if declared.get(other.as_str()).is_some_and(is_changed) {
                let message = format!("sets {other}, and also uses the value that it had before");
                cx.error(at, message, format!("write out the value in {name}"));
            }
        }
        table.set_env(name, value.clone(), at);
        // A variable that extends itself stays a reference, because its final value is unknown.
        let is_extended = value.variables().any(|variable| variable.name == *name);
        if !is_extended {
            names.define(&format!("ENV_{name}"), value.clone());
        }
    }
}

fn members(group: &Section, ini: &Ini, cx: &Context) -> Vec<String> {
    cx.warn(&group.at, "is ignored: its programs run, and are started and stopped by name");
    let programs = expanded(group, &Names::default(), cx).read("programs", cx, Item::string);
    let Some((programs, at)) = programs else { return Vec::new() };
    let names: Vec<_> = programs.split(',').map(|name| name.trim().to_owned()).collect();
    for name in names.iter().filter(|name| !name.is_empty()) {
        let exists = |kind| ini.0.contains_key(&format!("{kind}:{name}"));
        if !exists("program") && !exists("fcgi-program") {
            let message = format!("names `{name}`, but no program has that name");
            cx.error(&at, message, "correct the name");
        }
    }
    names
}

fn skip_section(kind: &str, at: &Location, cx: &Context) {
    let instead = match kind {
        "fcgi-program" => {
            let help =
                "make it a [program:NAME] that opens the socket itself, as spawn-fcgi -n does";
            return cx.error(at, "needs its socket on stdin, which upkeep does not give", help);
        }
        "eventlistener" => {
            "it would receive no events, so it is not started; in an upkeep.toml, `[[alert]]` reports \
             crashes, `schedule` runs a task regularly and `health` checks a service"
        }
        "unix_http_server" | "inet_http_server" | "supervisorctl" | "rpcinterface"
        | "ctlplugin" => "upkeep's own commands take the place of supervisorctl",
        "include" => "supervisord does not follow it in an included file either",
        _ => "supervisord has no such section, and their names are in lower case",
    };
    cx.warn(at, format!("is ignored: {instead}"));
}
