//! Text with `${VAR}` and `${VAR:-default}` in it.
//!
//! Templates stay unexpanded until a process is launched. So what a config declares can be
//! compared and quoted in errors without touching the values, which may be secrets.

use std::{
    ffi::{OsStr, OsString},
    fmt,
    ops::Range,
    str::FromStr,
};

/// How deeply defaults may nest, as in `${A:-${B:-c}}`.
const MAX_DEPTH: usize = 16;

/// The longest expansion, in bytes. Linux refuses a longer argument or variable anyway, and
/// without a limit a few lines of `B = "${A}${A}"` would use up all memory.
const MAX_EXPANSION: usize = 128 * 1024;

/// Text whose references are known to be well formed.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Template(String);

/// Why some text is not a template.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum TemplateError {
    /// A reference has no closing brace.
    #[error("a `${{` is never closed; write `$${{` for those two characters themselves")]
    Unclosed,
    /// The braces hold something else than a name and a default.
    #[error("only `${{NAME}}` and `${{NAME:-default}}` expand; write `$${{` for a plain `${{`")]
    BadReference,
    /// Defaults nest past the limit.
    #[error("defaults may nest at most {MAX_DEPTH} deep")]
    TooDeep,
    /// The OS cannot pass this to a process.
    #[error("a NUL character cannot be passed to a process")]
    Nul,
}

/// Why a template has no expansion.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ExpandError {
    /// A variable without a default is not set.
    #[error("the variable {0} is not set")]
    Unset(String),
    /// The result is past the limit.
    #[error("expanding {0} gives more than {MAX_EXPANSION} bytes")]
    TooLong(String),
}

/// One use of a variable.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct VariableRef<'a> {
    /// The variable.
    pub name: &'a str,
    /// Where the whole `${…}` stands in the template's text.
    pub span: Range<usize>,
    default: Option<Vec<Piece<'a>>>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Piece<'a> {
    Text(&'a str),
    Variable(VariableRef<'a>),
}

impl Template {
    /// A template that expands to exactly this text.
    pub fn literal(text: &str) -> Self {
        Self(text.replace("${", "$${"))
    }

    /// The text as it was written.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Each use of a variable, those inside defaults too.
    pub fn references(&self) -> Vec<VariableRef<'_>> {
        let (mut found, mut pending) = (Vec::new(), self.pieces());
        while let Some(piece) = pending.pop() {
            if let Piece::Variable(reference) = piece {
                pending.extend(reference.default.iter().flatten().cloned());
                found.push(reference);
            }
        }
        found.sort_by_key(|reference| reference.span.start);
        found
    }

    /// The name in each of [`Self::references`].
    pub fn variables(&self) -> impl Iterator<Item = &str> {
        // Most texts have none, and a project may have many thousands.
        let references = if self.0.contains("${") { self.references() } else { Vec::new() };
        references.into_iter().map(|reference| reference.name)
    }

    /// Fills in the variables. As in a shell, a default also stands in for an empty value.
    pub fn expand<'v>(
        &self,
        lookup: impl Fn(&str) -> Option<&'v OsStr>,
    ) -> Result<OsString, ExpandError> {
        let mut expanded = OsString::new();
        expand_into(&mut expanded, &self.pieces(), &lookup)?;
        Ok(expanded)
    }

    /// Fills in only the variables that `lookup` knows, for text that is shown to people. A default is
    /// left out, since it may be a secret.
    pub fn redacted(&self, lookup: impl Fn(&str) -> Option<String>) -> String {
        let show = |piece: &Piece<'_>| match piece {
            Piece::Text(text) => (*text).to_owned(),
            Piece::Variable(it) => lookup(it.name).unwrap_or_else(|| format!("${{{}}}", it.name)),
        };
        self.pieces().iter().map(show).collect()
    }

    fn pieces(&self) -> Vec<Piece<'_>> {
        // Both ways to make a template leave text that parses.
        Parser { text: &self.0, at: 0 }.pieces(0).unwrap_or_default()
    }
}

fn expand_into<'v>(
    expanded: &mut OsString,
    pieces: &[Piece<'_>],
    lookup: &impl Fn(&str) -> Option<&'v OsStr>,
) -> Result<(), ExpandError> {
    for piece in pieces {
        let reference = match piece {
            Piece::Text(text) => {
                expanded.push(text);
                continue;
            }
            Piece::Variable(reference) => reference,
        };
        match (lookup(reference.name), &reference.default) {
            (Some(value), Some(_)) if !value.is_empty() => expanded.push(value),
            (_, Some(default)) => expand_into(expanded, default, lookup)?,
            (Some(value), None) => expanded.push(value),
            (None, None) => return Err(ExpandError::Unset(reference.name.into())),
        }
        if expanded.len() > MAX_EXPANSION {
            return Err(ExpandError::TooLong(reference.name.into()));
        }
    }
    Ok(())
}

struct Parser<'a> {
    text: &'a str,
    at: usize,
}

impl<'a> Parser<'a> {
    /// Reads to the end of the text or, inside a default, up to its closing brace.
    fn pieces(&mut self, depth: usize) -> Result<Vec<Piece<'a>>, TemplateError> {
        let mut pieces = Vec::new();
        loop {
            let rest = &self.text[self.at..];
            if rest.is_empty() || (depth > 0 && rest.starts_with('}')) {
                return Ok(pieces);
            }
            pieces.push(if self.eat("$${") {
                Piece::Text("${")
            } else if self.eat("${") {
                Piece::Variable(self.reference(depth)?)
            } else {
                let special = rest.char_indices().skip(1).find(|(_, c)| matches!(c, '$' | '}'));
                let text = &rest[..special.map_or(rest.len(), |(index, _)| index)];
                self.at += text.len();
                Piece::Text(text)
            });
        }
    }

    fn reference(&mut self, depth: usize) -> Result<VariableRef<'a>, TemplateError> {
        if depth == MAX_DEPTH {
            return Err(TemplateError::TooDeep);
        }
        let (start, rest) = (self.at - 2, &self.text[self.at..]);
        let length = rest.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(rest.len());
        let name = &rest[..length];
        self.at += length;
        let default = if self.eat(":-") { Some(self.pieces(depth + 1)?) } else { None };
        if self.at == self.text.len() {
            return Err(TemplateError::Unclosed);
        }
        if name.is_empty() || !self.eat("}") {
            return Err(TemplateError::BadReference);
        }
        Ok(VariableRef { name, span: start..self.at, default })
    }

    fn eat(&mut self, token: &str) -> bool {
        let found = self.text[self.at..].starts_with(token);
        self.at += if found { token.len() } else { 0 };
        found
    }
}

impl FromStr for Template {
    type Err = TemplateError;

    fn from_str(text: &str) -> Result<Self, TemplateError> {
        if text.contains('\0') {
            return Err(TemplateError::Nul);
        }
        Parser { text, at: 0 }.pieces(0).map(|_| Self(text.into()))
    }
}

impl fmt::Display for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

crate::serde_as_text!(Template);

#[cfg(test)]
mod tests {
    use super::*;

    fn expand(text: &str) -> Result<OsString, ExpandError> {
        text.parse::<Template>().unwrap().expand(|name| match name {
            "A" => Some("1".as_ref()),
            "EMPTY" => Some("".as_ref()),
            _ => None,
        })
    }

    #[test]
    fn variables_defaults_and_escapes_expand() {
        assert_eq!(expand("${A}/${B:-x${A}}/${EMPTY:-y}/${EMPTY}").unwrap(), "1/x1/y/");
        assert_eq!(expand("$A $$ $${A} {é}").unwrap(), "$A $$ ${A} {é}");
        assert_eq!(expand("${A}${B}"), Err(ExpandError::Unset("B".into())));
    }

    #[test]
    fn a_broken_reference_is_refused() {
        assert_eq!("${A".parse::<Template>(), Err(TemplateError::Unclosed));
        assert_eq!("${A%.*}".parse::<Template>(), Err(TemplateError::BadReference));
        assert_eq!("${A:-".repeat(99).parse::<Template>(), Err(TemplateError::TooDeep));
    }

    proptest::proptest! {
        #[test]
        fn a_literal_expands_to_itself(text in "[${}:a é-]{0,12}") {
            assert_eq!(Template::literal(&text).expand(|_| None).unwrap(), text.as_str());
        }
    }
}
