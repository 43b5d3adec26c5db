//! An MCP client's list of servers, and the entries that take their place in it.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value as Json, json};

use crate::{
    context::{Context, Location, MAX_FILE},
    draft::{Draft, Table, Value},
    text::{Text, Variable, is_name_character, is_variable_name},
    tree::{Data, Fields, Item, json},
};

/// The keys that lead to the servers, for each family of clients.
const SERVER_KEY_PATHS: [&[&str]; 4] =
    [&["mcpServers"], &["servers"], &["mcp", "servers"], &["context_servers"]];

const URLS: [&str; 3] = ["url", "serverUrl", "httpUrl"];

/// Variables that programs rely on, and so cannot carry something else.
const RESERVED_VARIABLES: [&str; 10] =
    ["HOME", "LANG", "LOGNAME", "PATH", "PORT", "PWD", "SHELL", "TERM", "TMPDIR", "USER"];

/// The folders of a project in which clients keep their configs.
const CLIENT_FOLDERS: [&str; 8] =
    [".vscode", ".cursor", ".claude", ".gemini", ".roo", ".zed", ".amazonq", ".kiro/settings"];

pub(crate) fn is_client_config(root: &Item) -> bool {
    let is_server =
        |it: &Item| it.get("command").is_some() || URLS.iter().any(|key| it.get(key).is_some());
    let is_bare = |it: &Fields| {
        !it.0.is_empty() && !it.0.contains_key("apps") && it.0.values().all(is_server)
    };
    find_servers(root).is_some() || matches!(&root.data, Data::Map(fields) if is_bare(fields))
}

fn find_servers(root: &Item) -> Option<(&'static [&'static str], &Item)> {
    SERVER_KEY_PATHS
        .into_iter()
        .find_map(|keys| Some((keys, keys.iter().try_fold(root, |it, key| it.get(key))?)))
}

/// Whether a client's config has no server that is a process. One that cannot be read may have.
pub fn has_no_stdio_servers(file: &Path) -> bool {
    let text = upkeep_config::read_text(file, MAX_FILE);
    let Ok(root) = text.and_then(|text| json::parse(&text, &Location::start_of(file))) else {
        return false;
    };
    let (_, servers) = find_servers(&root).unwrap_or((&[], &root));
    matches!(&servers.data, Data::Map(all) if all.0.values().all(|it| it.get("command").is_none()))
}

/// The folder in which a client starts servers. For a config that lies in no project, that is the
/// one of the new file.
pub(crate) fn workspace(folder: &Path, target: &Path) -> PathBuf {
    let own = CLIENT_FOLDERS.iter().map(Path::new).find(|it| folder.ends_with(it));
    let project = folder.ancestors().nth(own.map_or(0, |it| it.iter().count())).unwrap_or(folder);
    if folder.starts_with(target) { project } else { target }.into()
}

/// `config` is where the upkeep.toml will be.
pub(crate) fn import(root: Item, config: &Path, cx: &Context) -> (Draft, Json) {
    let (keys, servers) = find_servers(&root).unwrap_or((&[], &root));
    let (mut draft, mut entries) = (Draft::new("an MCP client's config"), Map::new());
    warn_of_projects(&root, cx);
    for (name, server) in servers.clone().fields(cx).0 {
        let at = server.at.clone();
        let mut server = Server { fields: server.fields(cx), passed: Map::new(), cx };
        let Some(table) = server.table(&at) else { continue };
        let node = draft.reserve_name(&name, &at, cx);
        draft.add("mcp", &node, table, &at, cx);
        entries.insert(name, server.entry(&node, config));
    }
    (draft, keys.iter().rfold(entries.into(), |inner: Json, key| json!({ *key: inner })))
}

/// Claude Code's own file has servers for each project too, which run in that project's folder.
fn warn_of_projects(root: &Item, cx: &Context) {
    let Some(Data::Map(projects)) = root.get("projects").map(|it| &it.data) else { return };
    for servers in projects.0.values().filter_map(|project| project.get("mcpServers")) {
        if matches!(&servers.data, Data::Map(all) if !all.0.is_empty()) {
            let instead = "to convert them, move them to that project's .mcp.json";
            cx.warn(&servers.at, format!("of a project are left out, and stay there; {instead}"));
        }
    }
    cx.take_warnings();
}

struct Server<'a> {
    fields: Fields,
    /// The variables that only the client can fill in, each with the reference that it expands.
    passed: Map<String, Json>,
    cx: &'a Context,
}

impl Server<'_> {
    fn table(&mut self, at: &Location) -> Option<Table> {
        let cx = self.cx;
        let Some(command) = self.fields.take("command") else {
            if URLS.iter().any(|key| self.fields.0.contains_key(*key)) {
                cx.warn(
                    at,
                    "is left out, and stays in the client: it is a URL, with no process to run",
                );
                return None;
            }
            return cx.reject(
                at,
                "has neither `command` nor `url`",
                "add one, or take the entry out",
            );
        };
        let args = self.fields.take("args").map(Item::items).unwrap_or_default();
        let words: Vec<_> =
            [&command].into_iter().chain(&args).map(|it| self.text(it)).collect::<Option<_>>()?;
        if words.starts_with(&["upkeep".into(), "mcp".into()]) {
            cx.warn(at, "is left out: it goes through upkeep already");
            return None;
        }
        let mut table = Table::default();
        table.set("run", Value::words(words), &command.at);
        for (theirs, ours) in [("cwd", "dir"), ("envFile", "env_file")] {
            if let Some(item) = self.fields.take(theirs) {
                table.set(ours, Value::Path(cx.relative_path(self.text(&item)?)), &item.at);
            }
        }
        for (name, item) in self.fields.section("env", cx).0 {
            if !matches!(item.data, Data::Null) {
                table.set_env(&name, self.text(&item)?, &item.at);
            }
        }
        Some(table)
    }

    /// What is the client's own business, such as which tools it allows, stays in its entry.
    fn entry(self, node: &str, config: &Path) -> Json {
        let args = json!(["mcp", "connect", node, "--file", config.to_string_lossy()]);
        let mut entry =
            Map::from_iter([("command".into(), "upkeep".into()), ("args".into(), args)]);
        if !self.passed.is_empty() {
            entry.insert("env".into(), self.passed.into());
        }
        entry.extend(self.fields.0.iter().map(|(key, it)| (key.clone(), json::write(it))));
        entry.into()
    }

    fn text(&mut self, item: &Item) -> Option<Text> {
        let whole = item.string(self.cx)?;
        let (mut text, mut rest) = (Text::default(), whole.as_str());
        while let Some((before, after)) = rest.split_once("${") {
            let Some((inner, after)) = after.split_once('}') else { break };
            text = text.concat(before).concat(self.reference(inner, &item.at)?);
            rest = after;
        }
        self.cx.charge(text.0.len(), &item.at)?;
        self.cx.require_variables(&text, &item.at);
        Some(text.concat(rest))
    }

    /// The variable in which the client passes a value of its own, such as `${input:id}`.
    fn forwarding_variable(&self, id: &str, inner: &str) -> String {
        let reference = format!("${{{inner}}}");
        let is_free = |name: &str| {
            is_variable_name(name)
                && !RESERVED_VARIABLES.contains(&name)
                && !name.starts_with("UPKEEP_")
                && self.passed.get(name).is_none_or(|it| *it == reference)
        };
        let mut name = id.to_uppercase().replace(|c| !is_name_character(c), "_");
        while !is_free(&name) {
            name.insert_str(0, "CLIENT_");
        }
        name
    }

    fn reference(&mut self, inner: &str, at: &Location) -> Option<Text> {
        let folder = &self.cx.folder;
        let (name, default) = match (inner, inner.split_once(':')) {
            ("workspaceFolder" | "workspaceRoot", _) => {
                return Some((*folder.to_string_lossy()).into());
            }
            ("workspaceFolderBasename", _) => {
                return Some((*folder.file_name().unwrap_or_default().to_string_lossy()).into());
            }
            ("userHome", _) => return Some(Text::variable("HOME")),
            ("pathSeparator" | "/", _) => return Some("/".into()),
            (_, Some((name, default))) if default.starts_with('-') => {
                (name.into(), Some(&default[1..]))
            }
            (_, Some(("env", name))) => (name.into(), Some("")),
            (_, Some((_, id))) => {
                let name = self.forwarding_variable(id, inner);
                self.cx.warn(
                    at,
                    format!("takes its value from {name}, which the client's new entry sets"),
                );
                (name, Some(""))
            }
            (name, None) => (name.to_owned(), None),
        };
        let reference = Variable::reference(&name, default);
        self.passed.insert(name, format!("${{{inner}}}").into());
        reference.or_else(|| {
            self.cx.reject(at, "has a `${…}` that upkeep cannot expand", "write out its value")
        })
    }
}
