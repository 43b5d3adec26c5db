//! Collects problems while a config is read, so that one run reports them all.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use upkeep_core::{closest_match, error_text};

use super::error::{Error, Excerpt, MAX_SHOWN, Problem};
use super::secrets::Secrets;
use crate::pasted::help_for_line;
use crate::source::{SourceFile, Span};

/// The most problems that are stored. Problems later in the file are only counted.
const MAX_KEPT: usize = 20_000;

/// The most bytes of one line that are quoted.
const MAX_EXCERPT: usize = 400;

/// The limit on name comparisons for suggestions. Thousands of wrong names among thousands of valid
/// names would otherwise take minutes.
const MAX_COMPARISONS: usize = 50_000;

/// The problems found so far. A problem found twice, as in a shared env file, counts once.
#[derive(Default)]
pub(crate) struct Diagnostics {
    found: RefCell<BTreeMap<SortKey, (Span, Option<String>)>>,
    discarded: Cell<usize>,
    comparisons: Cell<usize>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SortKey {
    /// 0 for a config, and then each env file in the order read.
    order: usize,
    /// Orders the config files, and the problems within one file.
    position: usize,
    message: String,
}

impl Diagnostics {
    pub fn add(&self, span: Span, message: impl Into<String>, help: impl Into<String>) {
        let (order, position) = (span.source.order, span.source.start + span.range.start);
        let help = Some(error_text::sanitize_line(&help.into())).filter(|help| !help.is_empty());
        let key = SortKey { order, position, message: error_text::sanitize_line(&message.into()) };
        let mut found = self.found.borrow_mut();
        found.entry(key).or_insert((span, help));
        if found.len() > MAX_KEPT {
            found.pop_last();
            self.discarded.update(|count| count + 1);
        }
    }

    /// Returns whether the file is text, and reports it if not.
    pub fn check_encoding(&self, source: &Rc<SourceFile>) -> bool {
        let Some((span, message)) = source.find_non_text() else { return true };
        self.add(span, message, "save the file as UTF-8 text");
        false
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

    /// Fails with the problems found so far, if any.
    pub fn finish(&self) -> Result<(), Error> {
        let found = self.found.take();
        if found.is_empty() {
            return Ok(());
        }
        let omitted = found.len().saturating_sub(MAX_SHOWN) + self.discarded.take();
        let mut secrets_by_file = BTreeMap::new();
        let mut problems = Vec::new();
        for (key, (span, help)) in found.iter().take(MAX_SHOWN) {
            let (file, (line, column)) = (&span.source.name, span.line_and_column());
            let help = help_for_line(&span.source.text[span.line()], help.clone());
            let problem = Problem::on_line(file, line, key.message.clone(), help);
            // The lines of an env file are never quoted.
            let excerpt = span.source.is_config().then(|| {
                let secrets = secrets_by_file.entry(span.source.start);
                excerpt(span, secrets.or_insert_with(|| Secrets::of(&span.source)))
            });
            problems.push(Problem { column: Some(column), excerpt: excerpt.flatten(), ..problem });
        }
        Err(Error { problems, omitted, warnings: Vec::new() })
    }
}

/// The line that contains `span`, cut off where a secret may begin. Returns `None` if the span
/// itself would be cut off.
fn excerpt(span: &Span, secrets: &Secrets<'_>) -> Option<Excerpt> {
    let (source, line) = (&span.source, span.line());
    let end = secrets.safe_end(line.clone()).min(line.start + MAX_EXCERPT);
    let end = source.text.floor_char_boundary(end);
    let is_cut = end < line.end;
    if is_cut && end <= span.range.start {
        return None;
    }
    let text = format!("{}{}", &source.text[line.start..end], if is_cut { "…" } else { "" });
    let underline = span.range.start - line.start..span.range.end.min(end) - line.start;
    Some(Excerpt { text, underline })
}
