//! Templates: strings with `${VAR}` and `${VAR:-default}`. They stay unexpanded until a launch, so
//! that a config can be compared and quoted in errors without the values, which may be secret.

use std::ffi::{OsStr, OsString};
use std::ops::Range;
use std::str::FromStr;

use derive_more::Display;

/// How deeply defaults may nest, as in `${A:-${B:-c}}`.
const MAX_DEPTH: usize = 16;

/// The longest expansion, in bytes. Linux refuses a longer argument or variable anyway, and
/// without a limit a few lines of `B = "${A}${A}"` would use up all memory.
const MAX_EXPANSION: usize = 128 * 1024;

/// A string whose variable references are known to be well formed.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Display)]
pub struct Template(String);

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum TemplateError {
    #[error("a `${{` is never closed; write `$${{` for a plain `${{`")]
    Unclosed,
    #[error("only `${{NAME}}` and `${{NAME:-default}}` expand; write `$${{` for a plain `${{`")]
    BadReference,
    #[error("defaults may nest at most {MAX_DEPTH} deep")]
    TooDeep,
    #[error("a NUL character cannot be passed to a process")]
    Nul,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ExpandError {
    #[error("the variable {0} is not set")]
    Unset(String),
    #[error("expanding {0} gives more than {MAX_EXPANSION} bytes")]
    TooLong(String),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct VariableRef<'a> {
    pub name: &'a str,
    /// The position of the whole `${…}` in the template.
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

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Every use of a variable, including uses inside defaults.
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

    pub fn variables(&self) -> impl Iterator<Item = &str> {
        // A fast path: most templates have no variables, and a project may have many thousands.
        let references = if self.0.contains("${") { self.references() } else { Vec::new() };
        references.into_iter().map(|reference| reference.name)
    }

    /// Replaces each variable with its value. As in a shell, a default replaces an empty value too.
    pub fn expand<'v>(
        &self,
        lookup: impl Fn(&str) -> Option<&'v OsStr>,
    ) -> Result<OsString, ExpandError> {
        let mut expanded = OsString::new();
        expand_into(&mut expanded, &self.pieces(), &lookup)?;
        Ok(expanded)
    }

    /// For showing: expands only what `lookup` knows, and omits defaults, which may be secret.
    pub fn redacted(&self, lookup: impl Fn(&str) -> Option<String>) -> String {
        let show = |piece: &Piece<'_>| match piece {
            Piece::Text(text) => (*text).to_owned(),
            Piece::Variable(variable) => {
                lookup(variable.name).unwrap_or_else(|| format!("${{{}}}", variable.name))
            }
        };
        self.pieces().iter().map(show).collect()
    }

    fn pieces(&self) -> Vec<Piece<'_>> {
        // Both constructors guarantee that the text parses.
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
    /// Parses to the end of the text or, inside a default, up to the closing brace.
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
