//! Parses the text of a config, and explains TOML syntax errors. `Pasted` is a look-alike
//! character, such as a curly quote.

use std::path::Path;
use std::rc::Rc;
use std::slice;

use toml::de::DeTable;

use super::merge::shift_table;
use super::size::check_toml_size;
use super::value::Value;
use crate::pasted::Pasted;
use crate::problem::{Diagnostics, Error};
use crate::source::SourceFile;

/// The largest file in which the parser looks for more than the first syntax error. Each error
/// takes memory, and a file that is not TOML at all can have millions.
const MAX_RECOVERY_BYTES: usize = 1 << 20;

/// Decodes the bytes of `file`, and fails if they are not text.
pub(crate) fn decode_text(file: &Path, bytes: &[u8]) -> Result<Rc<SourceFile>, Error> {
    let source = SourceFile::decode(file.display().to_string(), 0, bytes);
    let diagnostics = Diagnostics::default();
    diagnostics.check_encoding(&source);
    diagnostics.finish()?;
    Ok(source)
}

/// Parses a file and passes its top-level table to `read`. Fails if either reports a problem.
/// After a syntax error `read` is not called, as the parser's guesses would cause false problems.
pub(crate) fn parse_and_read<T>(
    source: &Rc<SourceFile>,
    read: impl FnOnce(Value<'_>) -> T,
) -> Result<T, Error> {
    let (sources, diagnostics) = (slice::from_ref(source), Diagnostics::default());
    check_size(sources)?;
    let root = toml::de::DeValue::Table(parse_or_report(source, &diagnostics));
    diagnostics.finish()?;

    let result = read(Value::root(sources, &diagnostics, &root));
    diagnostics.finish()?;
    Ok(result)
}

/// Fails if the files would together use too much memory once parsed.
pub(super) fn check_size(sources: &[Rc<SourceFile>]) -> Result<(), Error> {
    let texts = Vec::from_iter(sources.iter().map(|source| source.text.as_str()));
    check_toml_size(&texts.join("\n")).map_err(|why| {
        let help = "check that this is the right file, or split the project";
        Error::new(format!("the config is too large: {why}"), help).in_file(&sources[0].name)
    })
}

/// Returns an empty table if the file has syntax errors.
pub(super) fn parse_or_report<'a>(
    source: &'a Rc<SourceFile>,
    diagnostics: &Diagnostics,
) -> DeTable<'a> {
    parse(source).unwrap_or_else(|errors| {
        report_syntax(source, &errors, diagnostics);
        DeTable::new()
    })
}

/// A file's top level, with no key but `name`. Syntax errors below the first table header do not
/// matter. Returns `None` if other errors hide whether the key is there.
pub(crate) fn parse_top_level_key<'a>(source: &'a SourceFile, name: &str) -> Option<DeTable<'a>> {
    check_toml_size(&source.text).ok()?;
    let lines = source.text.split_inclusive('\n');
    let above_tables = lines.take_while(|line| !line.trim_start().starts_with('['));
    let above_tables = &source.text[..above_tables.map(str::len).sum::<usize>()];
    let top = DeTable::parse(above_tables).or_else(|_| DeTable::parse(&source.text)).ok()?;
    let entry = top.into_inner().remove_entry(name);
    Some(shift_table(entry.into_iter().collect(), source.start))
}

pub(crate) fn parse(source: &SourceFile) -> Result<DeTable<'_>, Vec<toml::de::Error>> {
    if source.text.len() > MAX_RECOVERY_BYTES {
        return Ok(DeTable::parse(&source.text).map_err(|first| vec![first])?.into_inner());
    }
    let (table, errors) = DeTable::parse_recoverable(&source.text);
    if errors.is_empty() { Ok(table.into_inner()) } else { Err(errors) }
}

/// Reports only the first error on each line, because it usually causes the others.
fn report_syntax(source: &Rc<SourceFile>, errors: &[toml::de::Error], diagnostics: &Diagnostics) {
    let span = |error: &toml::de::Error| source.span(error.span().unwrap_or(0..0));
    let mut errors = Vec::from_iter(errors.iter().map(|error| (span(error), error.message())));
    errors.sort_by_key(|(span, _)| span.range.start);
    let mut next_line = 0;
    for (span, message) in errors {
        if span.range.start >= next_line {
            let line = span.line();
            next_line = line.end + 1;
            let help = syntax_help(&source.text[line], message);
            diagnostics.add(span, format!("this is not valid TOML: {message}"), help);
        }
    }
}

fn syntax_help(line: &str, message: &str) -> &'static str {
    let mentions = |hints: &[&str]| hints.iter().any(|hint| message.contains(hint));
    if ["<<<<<<<", "=======", ">>>>>>>"].iter().any(|marker| line.starts_with(marker)) {
        "finish the merge that left this marker"
    } else if Pasted::in_line(line).is_some() {
        // `Diagnostics` names the character, as it does for any problem.
        ""
    } else if has_colon_for_equals(line) {
        "a key is followed by `=`, and not by `:`"
    } else if message.contains("unquoted key") {
        "a key with more than ASCII letters, digits, `_` and `-` in it goes in quotes"
    } else if mentions(&["escape", "unicode"]) {
        "in single quotes, a backslash is only a backslash"
    } else if mentions(&["must be quoted", "invalid float", "mantissa"]) {
        "text goes in quotes, as in `run = \"npm start\"` or `grace = \"10s\"`"
    } else if message.contains("leading zero") {
        "put the number in quotes, as in `umask = \"022\"`"
    } else if message.contains("duplicate key") {
        "this key is already set above; keep one of the two"
    } else if message.contains("expected newline") && line.matches('"').count() > 2 {
        "put text that contains double quotes in single quotes"
    } else {
        ""
    }
}

fn has_colon_for_equals(line: &str) -> bool {
    let is_key = |key: &str| key.trim().chars().all(|c| c.is_alphanumeric() || "_-".contains(c));
    line.split_once(':').is_some_and(|(key, _)| is_key(key))
}
