//! The `--grep`, `--field` and `-C` filter of `upkeep logs`. Each instance has its own context lines.

use std::collections::{BTreeMap, VecDeque};

use upkeep_client::{InstanceId, LogLine};
use upkeep_store::log::Pattern;
use upkeep_text::json_log::{FieldFilter, JsonLine};

pub struct Grep {
    pattern: Option<Pattern>,
    fields: Vec<FieldFilter>,
    context: usize,
    nodes: BTreeMap<InstanceId, ContextLines>,
}

#[derive(Default)]
struct ContextLines {
    before: VecDeque<LogLine>,
    /// How many lines after the last match are still to be shown.
    remaining_after: usize,
}

impl Grep {
    pub fn new(pattern: Option<Pattern>, fields: Vec<FieldFilter>, context: usize) -> Self {
        Self { pattern, fields, context, nodes: BTreeMap::new() }
    }

    fn is_match(&self, line: &[u8]) -> bool {
        let has_fields = |entry: JsonLine| self.fields.iter().all(|field| field.matches(&entry));
        self.pattern.as_ref().is_none_or(|pattern| pattern.is_match(line))
            && (self.fields.is_empty() || JsonLine::parse(line).is_some_and(has_fields))
    }

    pub fn filter(&mut self, line: LogLine) -> impl Iterator<Item = LogLine> + use<> {
        let mut before = VecDeque::new();
        if self.pattern.is_some() || !self.fields.is_empty() {
            let is_match = self.is_match(&line.bytes);
            let nearby = self.nodes.entry(line.node.clone()).or_default();
            if is_match {
                nearby.remaining_after = self.context;
                before = std::mem::take(&mut nearby.before);
            } else if nearby.remaining_after > 0 {
                nearby.remaining_after -= 1;
            } else {
                nearby.before.push_back(line);
                nearby.before.drain(..nearby.before.len().saturating_sub(self.context));
                return before.into_iter().chain(None);
            }
        }
        before.into_iter().chain(Some(line))
    }
}
