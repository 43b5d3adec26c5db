//! The error for a name that means no instance.

use crate::{InstanceId, closest_match};

/// How many names the error lists.
const MAX_LISTED: usize = 20;

/// No instance goes by a name.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("there is no node named `{name}`\nhelp: {help}")]
pub struct UnknownNode {
    name: InstanceId,
    help: String,
}

impl UnknownNode {
    /// Says that `name` is none of `known`, and what may have been meant.
    pub fn new(name: &InstanceId, known: impl IntoIterator<Item = InstanceId>) -> Self {
        let known: Vec<InstanceId> = known.into_iter().collect();
        let siblings = known.iter().filter(|id| id.node() == name.node());
        let mut names: Vec<String> = siblings.map(ToString::to_string).collect();
        if names.is_empty() {
            names = known.iter().map(|id| id.node().to_string()).collect();
            names.sort();
            names.dedup();
        }
        let close = closest_match(name.node().as_str(), names.iter().map(String::as_str));
        let help = match (close, names.len()) {
            (Some(close), _) => format!("did you mean `{close}`?"),
            (None, 0) => "this project has no nodes".into(),
            (None, 1..=MAX_LISTED) => format!("choose from {}", names.join(", ")),
            (None, count) => format!("`upkeep status` lists all {count}"),
        };
        Self { name: name.clone(), help }
    }
}
