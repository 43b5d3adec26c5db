//! The cursor that `fleet watch` prints, with which a later watch continues where that one ended.

use std::fmt;
use std::str::FromStr;

use serde::{Serialize, Serializer};

use super::StreamPlace;

const VERSION: &str = "f1";

/// Written as `f1:BOOKMARK:STREAM:SEQUENCE`, or as `f1:BOOKMARK` with no `place`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Cursor {
    /// The name under which the watch saved its [`Bookmark`](super::Bookmark).
    pub bookmark: u64,
    /// The bookmark's place, if reading the stream up to there makes the bookmark again.
    pub place: Option<StreamPlace>,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum CursorError {
    #[error("a fleet's cursor starts with `{VERSION}:`, and is copied whole from `fleet watch`")]
    Malformed,
    #[error("this is the cursor of one run, for `upkeep watch`")]
    OfRun,
    #[error("the cursor has version f{0}, and this upkeep reads version {VERSION}")]
    OtherVersion(u32),
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{VERSION}:{:016x}", self.bookmark)?;
        self.place.iter().try_for_each(|place| write!(f, ":{}:{}", place.stream, place.sequence))
    }
}

impl Serialize for Cursor {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl FromStr for Cursor {
    type Err = CursorError;

    fn from_str(text: &str) -> Result<Self, CursorError> {
        if text.parse::<upkeep_core::Cursor>().is_ok() {
            return Err(CursorError::OfRun);
        }
        let (version, rest) = text.split_once(':').ok_or(CursorError::Malformed)?;
        if version != VERSION {
            let number = version.strip_prefix('f').and_then(|number| number.parse().ok());
            return Err(number.map_or(CursorError::Malformed, CursorError::OtherVersion));
        }
        parse_fields(rest).ok_or(CursorError::Malformed)
    }
}

fn parse_fields(text: &str) -> Option<Cursor> {
    let (bookmark, place) = match text.split(':').collect::<Vec<_>>()[..] {
        [bookmark] => (bookmark, None),
        [bookmark, stream, sequence] if !stream.is_empty() => (
            bookmark,
            Some(StreamPlace { stream: stream.into(), sequence: sequence.parse().ok()? }),
        ),
        _ => return None,
    };
    Some(Cursor { bookmark: u64::from_str_radix(bookmark, 16).ok()?, place })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_forms_are_read_back() {
        for text in ["f1:00000000000000ab", "f1:00000000000000ab:5eed:17"] {
            assert_eq!(text.parse::<Cursor>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn other_cursors_are_told_from_garbage() {
        assert_eq!("1:shop:0".parse::<Cursor>(), Err(CursorError::OfRun));
        assert_eq!("f2:ab".parse::<Cursor>(), Err(CursorError::OtherVersion(2)));
        for text in ["", "f1:", "f1:../x", "f1:ab:5eed", "f1:ab::1", "f1:ab:5eed:-1"] {
            assert_eq!(text.parse::<Cursor>(), Err(CursorError::Malformed), "{text}");
        }
    }
}
