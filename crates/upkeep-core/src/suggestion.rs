//! "Did you mean" suggestions for misspelt names.

use crate::InstanceId;
use crate::names::{MAX_NAME, truncate};

const MAX_LISTED: usize = 20;

/// The candidate closest to `typed`, if it is close enough to suggest as a correction.
pub fn closest_match<'a>(
    typed: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    let typed = truncate(typed, MAX_NAME).to_lowercase();
    let max_distance = (typed.chars().count() / 3).max(1);
    candidates
        .into_iter()
        .filter(|candidate| candidate.len().abs_diff(typed.len()) <= 2 * max_distance)
        .map(|candidate| (strsim::osa_distance(&typed, &candidate.to_lowercase()), candidate))
        .filter(|(distance, _)| *distance <= max_distance && *distance < typed.chars().count())
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, candidate)| candidate)
}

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_close_name_is_suggested() {
        assert_eq!(closest_match("wbe", ["db", "web"]), Some("web"));
        assert_eq!(closest_match("x", ["a", "b"]), None);
        assert_eq!(closest_match("cache", ["db", "web"]), None);
    }
}
