//! Collects problems while a config is read, so that one run reports them all.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    ops::Range,
};

use upkeep_core::{closest_match, error_text};

use super::{Error, Excerpt, Problem, Secrets};
use crate::document::Span;

/// The most problems that an error lists.
pub(super) const MAX_SHOWN: usize = 100;

/// The most problems that are stored. Problems later in the file are only counted.
const MAX_KEPT: usize = 20_000;

/// The most bytes of one line that are quoted.
const MAX_EXCERPT: usize = 400;

/// The limit on name comparisons for suggestions. Thousands of wrong names among thousands of valid
/// names would otherwise take minutes.
const MAX_COMPARISONS: usize = 50_000;

/// The problems found so far. A problem found twice, as in an env file that two nodes share, counts
/// once.
#[derive(Default)]
pub(crate) struct Diagnostics {
    found: RefCell<BTreeMap<SortKey, (Span, Option<String>)>>,
    discarded: Cell<usize>,
    comparisons: Cell<usize>,
}

/// Sorts by file, then by position.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SortKey {
    rank: usize,
    offset: usize,
    message: String,
}

impl Diagnostics {
    pub fn add(&self, place: Span, message: impl Into<String>, help: impl Into<String>) {
        let (rank, offset) = (place.source.order, place.range.start);
        let help = Some(error_text::sanitize_line(&help.into())).filter(|help| !help.is_empty());
        let key = SortKey { rank, offset, message: error_text::sanitize_line(&message.into()) };
        let mut found = self.found.borrow_mut();
        found.entry(key).or_insert((place, help));
        if found.len() > MAX_KEPT {
            found.pop_last();
            self.discarded.update(|count| count + 1);
        }
    }

    /// Returns a "did you mean" help text, if one of the candidates is close.
    pub fn suggest<'a>(
        &self,
        typed: &str,
        candidates: impl IntoIterator<Item = &'a str>,
    ) -> Option<String> {
        if self.comparisons.get() > MAX_COMPARISONS {
            return None;
        }
        let counted = candidates.into_iter().inspect(|_| self.comparisons.update(|n| n + 1));
        closest_match(typed, counted).map(|name| format!("did you mean `{name}`?"))
    }

    /// Fails with the problems found so far, if there are any.
    pub fn finish<'a>(&self, secrecy: impl FnOnce() -> Secrets<'a>) -> Result<(), Error> {
        let found = self.found.take();
        if found.is_empty() {
            return Ok(());
        }
        let omitted = found.len().saturating_sub(MAX_SHOWN) + self.discarded.take();
        let secrecy = secrecy();
        let locate = |(key, (place, help)): (SortKey, (Span, _))| Problem {
            excerpt: excerpt(&place, &secrecy),
            ..Problem::at(&place, key.message, help)
        };
        Err(Error { problems: found.into_iter().take(MAX_SHOWN).map(locate).collect(), omitted })
    }
}

impl Problem {
    fn at(place: &Span, message: String, help: Option<String>) -> Self {
        let (line, column) = place.line_and_column();
        let file = Some(place.source.name.clone());
        Self { file, line: Some(line), column: Some(column), ..Self::new(message, help) }
    }
}

/// The line that contains `span`, cut off where a secret may begin. Returns `None` if the span
/// itself would be cut off.
fn excerpt(place: &Span, secrecy: &Secrets<'_>) -> Option<Excerpt> {
    if !place.source.is_config() {
        return None;
    }
    let (source, line) = (&place.source, place.line());
    let end = source.boundary(secrecy.safe_end(line.clone()).min(line.start + MAX_EXCERPT));
    let is_cut = end < line.end;
    if is_cut && end <= place.range.start {
        return None;
    }
    let mut text = source.text[line.start..end].to_owned();
    if is_cut {
        text.push('…');
    }
    let Range { start, end } = place.range.start..place.range.end.min(end);
    Some(Excerpt { text, underline: start - line.start..end - line.start })
}
