//! Expands the templates in `port` and `replicas`.
//!
//! Other variables depend on these two keys, as `PORT` and `UPKEEP_PORT_NAME` do. So they are read
//! before the rest, from the declared variables that need nothing of upkeep's own.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::Path;

use upkeep_core::{Environment, ExpandError, MAX_REPLICAS, Port, Template};

use super::files::EnvFiles;
use super::table;
use crate::document::{Parse, Table, Value};
use crate::keys;
use crate::outline::{self, NodeOutline};
use crate::problem::Diagnostics;

/// A longer value cannot be part of a number, and is cut to this many characters to save memory.
const MAX_KEPT: usize = 32;

type Layer = BTreeMap<String, OsString>;

pub(crate) fn is_template(value: &Value<'_>) -> bool {
    value.raw.as_str().is_some_and(|text| text.contains("${"))
}

/// The valid templates in a node's `port` and `replicas`.
pub(crate) fn templates(node: &Table<'_>) -> Vec<Template> {
    let values = [node.get(keys::PORT), node.get(keys::REPLICAS)].into_iter().flatten();
    let texts = values.filter(|value| is_template(value)).filter_map(|value| value.raw.as_str());
    texts.filter_map(|text| text.parse().ok()).collect()
}

/// Gives each node the port and replicas that its templates expand to. `None` if that makes too
/// many instances. With no `inherited`, the config is for another machine, and only syntax counts.
pub(crate) fn expand(
    top: &Table<'_>,
    outlines: &mut [NodeOutline<'_>],
    dir: &Path,
    inherited: Option<&Environment>,
) -> Option<()> {
    let mut reader = inherited.map(|inherited| Reader::new(top, dir, inherited));
    for outline in outlines.iter_mut() {
        let [port, replicas] = [outline.table.get(keys::PORT), outline.table.get(keys::REPLICAS)]
            .map(|value| value.filter(|value| is_template(value)))
            .map(|value| Some((value?.clone(), value?.template()?)));
        let Some(reader) = reader.as_mut().filter(|_| port.is_some() || replicas.is_some()) else {
            continue;
        };
        let own = reader.read_node(top, outline);
        if let Some((value, template)) = port {
            let text = reader.expand(&value, &template, &own);
            outline.port = text.and_then(|text| parse_port(&value, &text)).or(outline.port);
        }
        if let Some((value, template)) = replicas {
            let text = reader.expand(&value, &template, &own);
            outline.replicas = text.and_then(|text| parse_replicas(&value, &text)).unwrap_or(1);
        }
    }
    outline::check_instance_count(outlines)
}

fn parse_port(value: &Value<'_>, text: &str) -> Option<Port> {
    let fixed = text.parse().ok().filter(|port| *port > 0).map(Port::Fixed);
    let message = "`port` must expand to a number from 1 to 65535, or to auto";
    let port = if text == "auto" { Some(Port::Auto) } else { fixed };
    port.or_else(|| value.reject(message, "check the value of its variable"))
}

fn parse_replicas(value: &Value<'_>, text: &str) -> Option<u32> {
    let count = text.parse().ok().filter(|count| (1..=MAX_REPLICAS).contains(count));
    let message = format!("`replicas` must expand to a number from 1 to {MAX_REPLICAS}");
    count.or_else(|| value.reject(message, "check the value of its variable"))
}

struct Reader<'a> {
    inherited: &'a Environment,
    files: EnvFiles<'a>,
    /// The project's variables, once a template has needed them.
    shared: Option<Layer>,
    /// Takes the problems in declarations, which are reported when those are read in full.
    ignored: Diagnostics,
}

impl<'a> Reader<'a> {
    fn new(top: &Table<'_>, dir: &'a Path, inherited: &'a Environment) -> Self {
        let (mut files, ignored) = (EnvFiles::new(dir), Diagnostics::default());
        let syntax = top.get(keys::ENV_SYNTAX).map(|value| value.reporting_to(&ignored));
        let syntax = syntax.and_then(|value| keys::ENV_SYNTAX.value_type.parse(&value));
        files.syntax = syntax.unwrap_or_default();
        Self { inherited, files, shared: None, ignored }
    }

    /// The variables that a node and the included configs around it declare.
    fn read_node(&mut self, top: &Table<'_>, node: &NodeOutline<'_>) -> Layer {
        if self.shared.is_none() {
            let mut shared = Layer::new();
            self.assign_files(top.get(keys::ENV_DEFAULTS), &mut shared);
            shared.retain(|name, _| self.inherited.get(name).is_none());
            self.assign(top, &mut shared);
            self.shared = Some(shared);
        }
        let mut own = Layer::new();
        for table in node.included_tops.iter().rev().map(|top| &**top).chain([&node.table]) {
            self.assign(table, &mut own);
        }
        own
    }

    fn assign(&self, table: &Table<'_>, layer: &mut Layer) {
        self.assign_files(table.get(keys::ENV_FILE), layer);
        let env = table.get(keys::ENV).map(|value| value.reporting_to(&self.ignored));
        for entry in env.as_ref().and_then(table::read).unwrap_or_default() {
            self.assign_one(&entry.assignment.name, &entry.assignment.value, layer);
        }
    }

    fn assign_files(&self, paths: Option<&Value<'_>>, layer: &mut Layer) {
        let items = paths.map(|value| value.reporting_to(&self.ignored).items());
        let files = items.iter().flatten().filter_map(|item| self.files.read(item, self.inherited));
        for entries in files {
            for entry in entries.iter() {
                self.assign_one(&entry.assignment.name, &entry.assignment.value, layer);
            }
        }
    }

    /// A value that cannot be expanded yet, as when it uses a port, is assigned as text that is no
    /// number. It must still hide the value that it overrides.
    fn assign_one(&self, name: &str, template: &Template, layer: &mut Layer) {
        let value = template.expand(|name| self.get(name, layer)).unwrap_or_else(|_| "?".into());
        layer.insert(
            name.into(),
            String::from_iter(value.to_string_lossy().chars().take(MAX_KEPT)).into(),
        );
    }

    fn get<'v>(&'v self, name: &str, own: &'v Layer) -> Option<&'v OsStr> {
        let declared = own.get(name).or_else(|| self.shared.as_ref()?.get(name));
        declared.map(OsString::as_os_str).or_else(|| self.inherited.get(name))
    }

    fn expand(&self, value: &Value<'_>, template: &Template, own: &Layer) -> Option<String> {
        match template.expand(|name| self.get(name, own)) {
            Ok(text) => Some(text.to_string_lossy().trim().into()),
            Err(ExpandError::Unset(name)) => {
                let help = format!("set it, or give it a default: ${{{name}:-1}}");
                value.reject(ExpandError::Unset(name).to_string(), help)
            }
            Err(error) => value.reject(error.to_string(), ""),
        }
    }
}
