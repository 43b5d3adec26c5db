//! The hosts that `--on` chooses: terms such as `role=web`, `zone!=b` or `web*`, joined by commas.
//!
//! A host is chosen if it matches no `!=` term, and at least one `=` term for each key that has any.
//! A term with no key is about the host's name. A selector with no terms chooses every host.

use std::fmt;
use std::str::FromStr;

use globset::{Glob, GlobMatcher};
use serde::{Deserialize, Serialize};

use crate::member::Member;

const MAX_BYTES: usize = 64 << 10;
const NAME_KEY: &str = "name";

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(try_from = "Vec<String>", into = "Vec<String>")]
pub struct Selector(Vec<Term>);

#[derive(Debug, Clone)]
struct Term {
    text: String,
    key: String,
    is_excluded: bool,
    value: GlobMatcher,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum SelectorError {
    #[error("a selector may be at most {MAX_BYTES} bytes long")]
    TooLong,
    #[error("a term is empty; write a host's name, KEY=VALUE or KEY!=VALUE")]
    EmptyTerm,
    #[error("{0}")]
    BadGlob(String),
}

impl Selector {
    /// The terms of several selectors together, as when `--on` is repeated.
    pub fn join(selectors: impl IntoIterator<Item = Self>) -> Self {
        Self(selectors.into_iter().flat_map(|selector| selector.0).collect())
    }

    pub fn is_everything(&self) -> bool {
        self.0.is_empty()
    }

    pub fn matches(&self, member: &Member) -> bool {
        let included = || self.0.iter().filter(|term| !term.is_excluded);
        let has_match = |key: &str| included().any(|term| term.key == key && term.matches(member));
        let mut keys = Vec::from_iter(included().map(|term| term.key.as_str()));
        keys.dedup();
        keys.into_iter().all(has_match)
            && !self.0.iter().any(|term| term.is_excluded && term.matches(member))
    }

    /// The terms that match none of `members`. Such a term is usually a typing mistake.
    pub fn unused_terms<'a>(&self, members: impl Iterator<Item = &'a Member> + Clone) -> Vec<&str> {
        let unused = self.0.iter().filter(|term| !members.clone().any(|it| term.matches(it)));
        unused.map(|term| term.text.as_str()).collect()
    }
}

impl Term {
    fn parse(text: &str) -> Result<Self, SelectorError> {
        let text = text.trim();
        let (key, value) = text.split_once('=').unwrap_or((NAME_KEY, text));
        let (key, is_excluded) = key.strip_suffix('!').map_or((key, false), |key| (key, true));
        let (key, value) = (key.trim(), value.trim());
        if key.is_empty() || value.is_empty() {
            return Err(SelectorError::EmptyTerm);
        }
        let glob = Glob::new(value).map_err(|error| SelectorError::BadGlob(error.to_string()))?;
        Ok(Self { text: text.into(), key: key.into(), is_excluded, value: glob.compile_matcher() })
    }

    /// Whether the member has this term's key with a matching value, for `=` and `!=` alike.
    fn matches(&self, member: &Member) -> bool {
        let value = match self.key.as_str() {
            NAME_KEY => Some(member.name.as_str()),
            key => member.labels.get(key).map(String::as_str),
        };
        value.is_some_and(|value| self.value.is_match(value))
    }
}

impl FromStr for Selector {
    type Err = SelectorError;

    /// An empty text is an error, so that `--on "$UNSET"` does not choose every host.
    fn from_str(text: &str) -> Result<Self, SelectorError> {
        if text.len() > MAX_BYTES {
            return Err(SelectorError::TooLong);
        }
        text.split(',').map(Term::parse).collect::<Result<_, _>>().map(Self)
    }
}

impl TryFrom<Vec<String>> for Selector {
    type Error = SelectorError;

    fn try_from(terms: Vec<String>) -> Result<Self, SelectorError> {
        terms.iter().map(|term| Term::parse(term)).collect::<Result<_, _>>().map(Self)
    }
}

impl From<Selector> for Vec<String> {
    fn from(selector: Selector) -> Self {
        selector.0.into_iter().map(|term| term.text).collect()
    }
}

impl PartialEq for Selector {
    fn eq(&self, other: &Self) -> bool {
        self.0.iter().map(|term| &term.text).eq(other.0.iter().map(|term| &term.text))
    }
}

impl Eq for Selector {}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from(self.clone()).join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::parse_label;

    fn member(name: &str, labels: &str) -> Member {
        Member {
            name: name.parse().unwrap(),
            labels: labels.split(' ').map(|label| parse_label(label).unwrap()).collect(),
            user_key: String::new(),
            invited_at: Default::default(),
            home: None,
            revoked_at: None,
            former_keys: Vec::new(),
        }
    }

    fn members() -> [Member; 3] {
        [
            member("web1", "role=web zone=a"),
            member("web2", "role=web"),
            member("db", "role=db zone=a"),
        ]
    }

    fn chosen(selector: &str) -> String {
        let selector: Selector = selector.parse().unwrap();
        let chosen = members().into_iter().filter(|member| selector.matches(member));
        Vec::from_iter(chosen.map(|member| member.name.to_string())).join(" ")
    }

    #[test]
    fn terms_of_one_key_are_alternatives_and_all_keys_must_match() {
        assert_eq!(chosen("web1, db"), "web1 db");
        assert_eq!(chosen("role=web,zone=a"), "web1");
        assert_eq!(chosen("role=web,zone=a,role=db"), "web1 db");
        assert_eq!(chosen("web*,name!=web1"), "web2");
        assert_eq!(chosen("zone!=a"), "web2");
    }

    #[test]
    fn an_empty_selector_or_term_is_refused() {
        for text in ["", " ", "role=", "=web", "web1,"] {
            assert_eq!(text.parse::<Selector>(), Err(SelectorError::EmptyTerm), "{text:?}");
        }
    }

    #[test]
    fn a_mistyped_term_is_found() {
        let selector: Selector = "role=web,name!=wbe1".parse().unwrap();
        assert_eq!(selector.unused_terms(members().iter()), ["name!=wbe1"]);
    }
}
