//! TOML values that know their position in the file. Each reader returns the value in the requested
//! type, or reports a problem at that position and returns `None`.

use std::fmt::Display;
use std::ops::{Range, RangeInclusive};
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use bytesize::ByteSize;
use toml::de::DeValue;
use upkeep_core::{Template, duration};

use crate::problem::Diagnostics;
use crate::source::{SourceFile, Span};

/// Linux cannot pass a longer argument or variable to a process.
pub(crate) const MAX_STRING_BYTES: usize = 128 * 1024;

#[derive(Clone)]
pub struct Value<'a> {
    pub key: &'a str,
    pub raw: &'a DeValue<'a>,
    pub(crate) diagnostics: &'a Diagnostics,
    /// The files that were merged, in the order of their positions.
    sources: &'a [Rc<SourceFile>],
    folder: &'a Path,
    /// Positions, which also say which file is meant (see [`SourceFile::start`]).
    key_range: Range<usize>,
    range: Range<usize>,
}

impl<'a> Value<'a> {
    /// `sources` must not be empty.
    pub(crate) fn root(
        sources: &'a [Rc<SourceFile>],
        diagnostics: &'a Diagnostics,
        raw: &'a DeValue<'a>,
    ) -> Self {
        let (range, folder) = (sources[0].start..sources[0].start, &sources[0].folder);
        Self { key: "", raw, diagnostics, sources, folder, key_range: range.clone(), range }
    }

    pub fn with_key(self, key: &'a str) -> Self {
        Self { key, ..self }
    }

    /// Makes the paths in this value start at the folder of the file that first declared it.
    pub(crate) fn in_folder_of_its_file(&self) -> Self {
        Self { folder: &self.source_at(self.position()).folder, ..self.clone() }
    }

    /// Where a relative path in this value starts. That is empty for the project's folder, and
    /// otherwise a path from there or an absolute one.
    pub(crate) fn folder(&self) -> &'a Path {
        self.folder
    }

    /// Orders keys by file, and then by their place in the file.
    pub(crate) fn position(&self) -> usize {
        self.key_range.start
    }

    /// The same value, whose problems go to other diagnostics.
    pub(crate) fn reporting_to<'b>(&self, diagnostics: &'b Diagnostics) -> Value<'b>
    where
        'a: 'b,
    {
        Value { diagnostics, ..self.clone() }
    }

    pub(crate) fn span(&self) -> Span {
        self.source_at(self.range.start).span_at(self.range.clone())
    }

    pub(crate) fn key_span(&self) -> Span {
        self.source_at(self.position()).span_at(self.key_range.clone())
    }

    fn source_at(&self, position: usize) -> &'a Rc<SourceFile> {
        &self.sources[self.sources.partition_point(|source| source.start <= position) - 1]
    }

    pub fn error(&self, message: impl Into<String>, help: impl Into<String>) {
        self.diagnostics.add(self.span(), message, help);
    }

    pub fn error_at_key(&self, message: impl Into<String>, help: impl Into<String>) {
        self.diagnostics.add(self.key_span(), message, help);
    }

    pub fn reject<T>(&self, message: impl Into<String>, help: impl Into<String>) -> Option<T> {
        self.error(message, help);
        None
    }

    /// Reports that the value is not `what`, and returns `None`.
    pub fn type_error<T>(&self, what: &str, help: impl Into<String>) -> Option<T> {
        let found = match self.raw {
            DeValue::String(_) => "a string",
            DeValue::Integer(_) => "a number",
            DeValue::Float(_) => "a number with a fraction",
            DeValue::Boolean(_) => "a boolean",
            DeValue::Datetime(_) => "a date or time",
            DeValue::Array(_) => "a list",
            DeValue::Table(_) => "a table",
        };
        self.reject(format!("`{}` must be {what}, not {found}", self.key), help)
    }

    pub fn text(&self) -> Option<&'a str> {
        match self.raw.as_str() {
            None => self.type_error("a string", "put the text in quotes"),
            Some(text) if text.contains('\0') => {
                self.reject(format!("`{}` contains a NUL character", self.key), "remove it")
            }
            Some(text) if text.len() > MAX_STRING_BYTES => {
                let limit = MAX_STRING_BYTES >> 10;
                let message = format!("`{}` is longer than the limit of {limit} KiB", self.key);
                self.reject(message, "move the text to a file")
            }
            text => text,
        }
    }

    pub fn non_empty_text(&self) -> Option<&'a str> {
        let text = self.text()?;
        if text.trim().is_empty() {
            return self.reject(format!("`{}` is empty", self.key), "give it a value");
        }
        Some(text)
    }

    pub fn template(&self) -> Option<Template> {
        let report = |help| self.error(format!("`{}` cannot be expanded", self.key), help);
        self.text()?.parse::<Template>().map_err(|error| report(error.to_string())).ok()
    }

    pub fn boolean(&self) -> Option<bool> {
        let help = || format!("write `{0} = true` or `{0} = false`, with no quotes", self.key);
        self.raw.as_bool().or_else(|| self.type_error("true or false", help()))
    }

    pub fn integer<T>(&self, range: RangeInclusive<T>) -> Option<T>
    where
        T: TryFrom<i128> + PartialOrd + Display,
    {
        let Some(integer) = self.raw.as_integer() else {
            return self.type_error("a whole number", "write only digits, with no quotes");
        };
        let wide = i128::from_str_radix(integer.as_str(), integer.radix()).ok();
        let number =
            wide.and_then(|wide| T::try_from(wide).ok()).filter(|number| range.contains(number));
        number.or_else(|| {
            let (least, most) = range.into_inner();
            self.reject(format!("`{}` must be from {least} to {most}", self.key), "")
        })
    }

    pub fn duration(&self) -> Option<Duration> {
        let (key, span) = (self.key, self.span());
        let text = match self.raw {
            DeValue::String(text) => text.trim(),
            DeValue::Integer(_) | DeValue::Float(_) => span.text(),
            _ => return self.type_error("a duration", format!("write it like `{key} = \"10s\"`")),
        };
        if !self.raw.is_str() || text.parse::<f64>().is_ok_and(f64::is_finite) {
            let help = format!("for seconds, write `{key} = \"{text}s\"`; ms, m and h work too");
            return self.reject(format!("`{key}` needs a unit"), help);
        }
        match duration::parse(text) {
            // Plans are stored with whole milliseconds, and must compare equal after a round trip.
            Ok(exact) => Some(Duration::from_millis(duration::to_millis(exact))),
            Err(error) => {
                self.reject(format!("`{key}` is not a usable duration"), error.to_string())
            }
        }
    }

    pub fn positive_duration(&self) -> Option<Duration> {
        let duration = self.duration()?;
        if duration.is_zero() {
            return self
                .reject(format!("`{}` must be above zero", self.key), "the least is \"1ms\"");
        }
        Some(duration)
    }

    pub fn size(&self) -> Option<u64> {
        let help = "write a number and a unit, such as \"512KiB\", \"10MiB\" or \"1GB\"";
        match self.raw {
            DeValue::Integer(_) => self.integer(0..=u64::MAX),
            DeValue::String(text) => match text.trim().parse::<ByteSize>() {
                Ok(size) => Some(size.as_u64()),
                Err(_) => self.reject(format!("`{}` is not a size", self.key), help),
            },
            _ => self.type_error("a size", help),
        }
    }

    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Option<T> {
        let typed = self.raw.as_str().unwrap_or_default();
        if let Some((_, chosen)) = choices.iter().find(|(word, _)| *word == typed) {
            return Some(*chosen);
        }
        let words: Vec<_> = choices.iter().map(|(word, _)| format!("\"{word}\"")).collect();
        let help = self.diagnostics.suggest(typed, choices.iter().map(|(word, _)| *word));
        let message = format!("`{}` must be one of {}", self.key, words.join(", "));
        self.reject(message, help.unwrap_or_default())
    }

    /// The items of a list. Any other value counts as a list with one item.
    pub fn items(&self) -> Vec<Self> {
        let Some(items) = self.raw.as_array() else { return vec![self.clone()] };
        let located = items.iter().map(|item| (item.get_ref(), item.span()));
        located.map(|(raw, range)| Self { raw, range, ..self.clone() }).collect()
    }

    /// The entries of a table whose keys the user chooses, in the order of the file.
    pub fn entries(&self, example: &str) -> Option<Vec<Self>> {
        let Some(table) = self.raw.as_table() else {
            return self.type_error("a table", format!("write it like `{example}`"));
        };
        let mut entries = Vec::with_capacity(table.len());
        for (key, value) in table {
            let (key_range, range) = (key.span(), value.span());
            let (key, raw) = (key.get_ref(), value.get_ref());
            entries.push(Self { key, raw, key_range, range, ..*self });
        }
        entries.sort_by_key(|entry| entry.key_range.start);
        Some(entries)
    }
}
