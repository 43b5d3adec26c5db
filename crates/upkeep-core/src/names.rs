//! The names of runs, nodes and instances. They become file names, so parsing validates them.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

/// The longest name, in bytes. File systems allow 255, and upkeep appends suffixes.
pub(crate) const MAX_NAME: usize = 128;

/// Why a string is not a valid name.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum NameError {
    /// The name is empty.
    #[error("a name cannot be empty")]
    Empty,
    /// The name exceeds the length limit.
    #[error("a name may be at most {MAX_NAME} bytes long")]
    TooLong,
    /// The name would be a hidden file, or look like a command-line flag.
    #[error("a name cannot start with {0:?}")]
    BadStart(char),
    /// The name has a character that is unsafe in a file name.
    #[error("a name cannot contain {0:?}: use letters, digits, `-`, `_` and `.`")]
    BadCharacter(char),
    /// The text after `#` is not a replica number.
    #[error("`#` must be followed by the number of a replica, as in `web#2`")]
    BadReplica,
}

fn is_allowed(c: char) -> bool {
    // The range is the combining accents: macOS stores `é` in a folder name as two characters.
    c.is_alphanumeric() || matches!(c, '-' | '_' | '.' | '\u{300}'..='\u{36f}')
}

fn check(name: &str) -> Result<(), NameError> {
    if name.len() > MAX_NAME {
        return Err(NameError::TooLong);
    }
    if let Some(bad) = name.chars().find(|c| !is_allowed(*c)) {
        return Err(NameError::BadCharacter(bad));
    }
    match name.chars().next() {
        None => Err(NameError::Empty),
        Some(first @ ('.' | '-')) => Err(NameError::BadStart(first)),
        Some(_) => Ok(()),
    }
}

macro_rules! name_type {
    ($(#[$doc:meta])* $type:ident) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $type(Arc<str>);

        impl $type {
            /// The name as text.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $type {
            type Err = NameError;

            fn from_str(text: &str) -> Result<Self, NameError> {
                check(text).map(|()| Self(text.into()))
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }

        crate::serde_as_text!($type);
    };
}

name_type! {
    /// The name of a service or task, unique in its project.
    NodeName
}

name_type! {
    /// The name of a run, unique in its `UPKEEP_HOME`.
    RunId
}

impl RunId {
    /// Makes a valid name from any text, such as a folder's name.
    pub fn sanitized(text: &str) -> Self {
        let safe: String = text.chars().map(|c| if is_allowed(c) { c } else { '-' }).collect();
        let safe = truncate(safe.trim_start_matches(['.', '-']), MAX_NAME).trim_end_matches('-');
        Self(if safe.is_empty() { "project" } else { safe }.into())
    }

    /// Appends a number, to tell apart projects with the same name: `shop-2`.
    pub fn numbered(&self, number: u32) -> Self {
        self.suffixed(&number.to_string())
    }

    /// Appends a dash and `suffix`, truncating to fit the length limit.
    #[doc(hidden)]
    pub fn suffixed(&self, suffix: &str) -> Self {
        let suffix = format!("-{}", truncate(Self::sanitized(suffix).as_str(), MAX_NAME / 2));
        Self(format!("{}{suffix}", truncate(&self.0, MAX_NAME - suffix.len())).into())
    }
}

pub(crate) fn truncate(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

/// One supervised instance of a node: `web`, or `web#2` if the node has replicas.
///
/// A service with `order = "start-first"` runs a new process beside the old one. So each of its
/// replicas has two instances, `web` and the alternate `web@b`, which take turns.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct InstanceId {
    node: NodeName,
    replica: Option<u32>,
    is_alternate: bool,
}

const ALTERNATE: &str = "@b";

impl InstanceId {
    /// The instances of a node that has `replicas` replicas.
    pub fn all_of(node: &NodeName, replicas: u32) -> impl Iterator<Item = Self> + '_ {
        (1..=replicas)
            .map(move |n| Self { replica: (replicas > 1).then_some(n), ..node.clone().into() })
    }

    /// The node that this is an instance of.
    pub fn node(&self) -> &NodeName {
        &self.node
    }

    /// The replica number, starting at 1, if the node has several replicas.
    pub fn replica(&self) -> Option<u32> {
        self.replica
    }

    /// Whether this name, typed by a user, refers to `other`. `web` refers to all its replicas.
    pub fn selects(&self, other: &Self) -> bool {
        self.node == other.node
            && (self.replica.is_none() || self.replica == other.replica)
            && (other.is_alternate || !self.is_alternate)
    }

    /// Whether this is the second instance of a replica, such as `web@b`.
    pub fn is_alternate(&self) -> bool {
        self.is_alternate
    }

    /// The name that users know the replica by: `web` for both `web` and `web@b`.
    pub fn primary(&self) -> Self {
        Self { is_alternate: false, ..self.clone() }
    }

    /// The replica's other instance: `web@b` for `web`, and `web` for `web@b`.
    pub fn counterpart(&self) -> Self {
        Self { is_alternate: !self.is_alternate, ..self.clone() }
    }
}

impl From<NodeName> for InstanceId {
    fn from(node: NodeName) -> Self {
        Self { node, replica: None, is_alternate: false }
    }
}

impl FromStr for InstanceId {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        let is_alternate = text.ends_with(ALTERNATE);
        let text = text.strip_suffix(ALTERNATE).unwrap_or(text);
        let Some((node, replica)) = text.split_once('#') else {
            return Ok(Self { node: text.parse()?, replica: None, is_alternate });
        };
        let replica = replica.parse().ok().filter(|n| *n > 0).ok_or(NameError::BadReplica)?;
        Ok(Self { node: node.parse()?, replica: Some(replica), is_alternate })
    }
}

impl fmt::Display for InstanceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let suffix = if self.is_alternate { ALTERNATE } else { "" };
        match self.replica {
            None if suffix.is_empty() => self.node.fmt(f),
            None => f.pad(&format!("{}{suffix}", self.node)),
            Some(replica) => f.pad(&format!("{}#{replica}{suffix}", self.node)),
        }
    }
}

crate::serde_as_text!(InstanceId);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_could_leave_its_folder_is_refused() {
        for name in ["", ".", "..", "../x", "a/b", "a\\b", "a b", "-rf", "a\0", "a:b", "a#1"] {
            assert!(name.parse::<NodeName>().is_err(), "{name:?}");
        }
        assert!("café_2.x-y".parse::<NodeName>().is_ok());
    }

    #[test]
    fn a_node_name_selects_each_of_its_replicas() {
        let id = |text: &str| text.parse::<InstanceId>().unwrap();
        assert!(id("web").selects(&id("web#2")));
        assert!(!id("web#1").selects(&id("web#2")));
        assert!(!id("web#1").selects(&id("web")));
        assert!(id("web#1").selects(&id("web#1@b")) && !id("web@b").selects(&id("web")));
        assert_eq!(id("web#1").counterpart().to_string(), "web#1@b");
    }

    proptest::proptest! {
        #[test]
        fn any_folder_name_gives_a_valid_run(text in ".{0,200}", number: u32) {
            let run = RunId::sanitized(&text);
            assert_eq!(check(run.as_str()), Ok(()));
            assert_eq!(check(run.numbered(number).as_str()), Ok(()));
        }
    }
}
