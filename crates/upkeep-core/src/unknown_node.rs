//! The error for a name that matches no node or instance, with a suggestion.

use crate::{InstanceId, closest_match};

/// The most names that the error lists.
const MAX_LISTED: usize = 20;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("there is no node named `{name}`\nhelp: {help}")]
pub struct UnknownNode {
    name: InstanceId,
    help: String,
}

impl UnknownNode {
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
