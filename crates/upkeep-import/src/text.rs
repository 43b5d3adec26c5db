//! Text in which variables stay references, so that their values are not written to a file.

use std::{mem, rc::Rc};

use upkeep_core::{Environment, Template};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Text(pub Vec<Atom>);

/// Each tool's rules of quoting can walk over these as they would over characters.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Atom {
    Char(char),
    Variable(Rc<Variable>),
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Variable {
    pub name: String,
    /// Stands in if it is unset or empty. With none, it must be set.
    pub default: Option<String>,
}

/// Whether this can stand in `${…}`, for upkeep and for a shell.
pub(crate) fn is_variable_name(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(is_name_character)
}

pub(crate) fn is_name_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

impl Atom {
    pub fn char(&self) -> Option<char> {
        if let Self::Char(c) = self { Some(*c) } else { None }
    }

    pub fn is_space(&self) -> bool {
        self.char().is_some_and(|c| c.is_ascii_whitespace())
    }
}

impl Variable {
    /// `None` if no template can say this.
    pub fn reference(name: &str, default: Option<&str>) -> Option<Text> {
        let fits = default.is_none_or(|it| !it.contains('}') && !it.contains("${"));
        let variable = Self { name: name.into(), default: default.map(String::from) };
        (fits && is_variable_name(name)).then(|| Text(vec![Atom::Variable(variable.into())]))
    }

    pub fn value(&self, environment: &Environment) -> Option<String> {
        let value = environment.get(&self.name).map(|it| it.to_string_lossy().into_owned());
        value.filter(|it| !it.is_empty() || self.default.is_none()).or_else(|| self.default.clone())
    }
}

impl From<&str> for Text {
    fn from(text: &str) -> Self {
        Self(text.chars().map(Atom::Char).collect())
    }
}

impl From<String> for Text {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl Text {
    /// A variable that is known to be set, such as one of upkeep's own.
    pub fn variable(name: &'static str) -> Self {
        Self(vec![Atom::Variable(Variable { name: name.into(), default: None }.into())])
    }

    pub fn push(&mut self, more: impl Into<Self>) {
        self.0.extend(more.into().0);
    }

    pub fn concat(mut self, more: impl Into<Self>) -> Self {
        self.push(more);
        self
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, c: char) -> bool {
        self.0.contains(&Atom::Char(c))
    }

    /// The text, if it has no variables.
    pub fn literal(&self) -> Option<String> {
        self.0.iter().map(Atom::char).collect()
    }

    pub fn variables(&self) -> impl Iterator<Item = &Variable> {
        self.0.iter().filter_map(|it| if let Atom::Variable(it) = it { Some(&**it) } else { None })
    }

    /// What it comes to, or else the variable that is not set.
    pub fn expand(&self, environment: &Environment) -> Result<String, &str> {
        let mut expanded = String::new();
        for atom in &self.0 {
            match atom {
                Atom::Char(c) => expanded.push(*c),
                Atom::Variable(it) => expanded += &it.value(environment).ok_or(&*it.name)?,
            }
        }
        Ok(expanded)
    }

    /// Whether, as a path, it starts at some folder. One that starts with a variable is taken not
    /// to, as with `${HOME}/app`.
    pub fn is_relative(&self) -> bool {
        self.0.first().is_none_or(|first| first.char().is_some_and(|c| c != '/'))
    }

    /// This path with `${HOME}` for a leading `~`, which upkeep does not expand.
    pub fn with_home(self) -> Self {
        match self.0.as_slice() {
            [Atom::Char('~'), rest @ ..]
                if rest.first().is_none_or(|it| it.char() == Some('/')) =>
            {
                Self::variable("HOME").concat(Self(rest.into()))
            }
            _ => self,
        }
    }

    /// This path, as seen from where `folder` is seen.
    pub fn joined_to(mut self, folder: &Self) -> Self {
        if !self.is_relative() || folder.is_empty() || *folder == Self::from(".") {
            return self;
        }
        if self.0.starts_with(&[Atom::Char('.'), Atom::Char('/')]) {
            self.0.drain(..2);
        }
        if self.is_empty() || self == Self::from(".") {
            return folder.clone();
        }
        let slash = if folder.0.last() == Some(&Atom::Char('/')) { "" } else { "/" };
        folder.clone().concat(slash).concat(self)
    }

    /// As upkeep's templates write it.
    pub fn template(&self) -> String {
        self.write(|literal, variable| {
            let mut text = Template::literal(literal).to_string();
            let Some(Variable { name, default }) = variable else { return text };
            // A `$` right before a reference would escape it, so it is written as a default.
            if text.ends_with('$') {
                text.pop();
                let dollars = text.len() - text.trim_end_matches('$').len();
                text.truncate(text.len() - dollars);
                text += &format!("${{UPKEEP_UNSET:-{}}}", "$".repeat(dollars + 1));
            }
            match default {
                Some(default) => format!("{text}${{{name}:-{default}}}"),
                None => format!("{text}${{{name}}}"),
            }
        })
    }

    /// As one word for a shell.
    pub fn quoted(&self) -> String {
        if self.is_empty() {
            return "''".into();
        }
        self.write(|literal, variable| {
            let reference = variable.map(|Variable { name, default }| match default {
                Some(default) => {
                    let escape = |c| format!("{}{c}", if "\"\\$`".contains(c) { "\\" } else { "" });
                    format!("\"${{{name}:-{}}}\"", default.chars().map(escape).collect::<String>())
                }
                None => format!("\"${{{name}?}}\""),
            });
            quote(literal) + &reference.unwrap_or_default()
        })
    }

    /// Calls `piece` with each stretch of characters, and the variable that ends it.
    fn write(&self, piece: impl Fn(&str, Option<&Variable>) -> String) -> String {
        let (mut written, mut literal) = (String::new(), String::new());
        for atom in &self.0 {
            match atom {
                Atom::Char(c) => literal.push(*c),
                Atom::Variable(it) => written += &piece(&mem::take(&mut literal), Some(it)),
            }
        }
        written + &piece(&literal, None)
    }
}

/// Leaves more words bare than `shell_word` does, so that `--port=80` stays easy to read.
fn quote(literal: &str) -> String {
    if literal.chars().all(|c| c.is_alphanumeric() || "_-./:=,@%+".contains(c)) {
        return literal.into();
    }
    upkeep_core::upgrade::shell_word(literal)
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use proptest::prelude::*;

    use super::*;

    fn texts() -> impl Strategy<Value = Text> {
        let literal = "[${}'\"`\\\\ a*é\n]{0,4}".prop_map(Text::from);
        let variable = "[$'\"`\\\\ a]{0,3}"
            .prop_map(|default| Variable::reference("UNSET", Some(&default)).unwrap());
        let piece = prop_oneof![literal, variable, Just(Text::variable("SET"))];
        prop::collection::vec(piece, 0..5)
            .prop_map(|it| it.into_iter().fold("".into(), Text::concat))
    }

    proptest! {
        #[test]
        fn a_template_and_a_shell_give_back_the_text(text in texts()) {
            let environment = Environment::from_iter([("SET", "a 'b' *")]);
            let expected = text.expand(&environment).unwrap();

            let template: Template = text.template().parse().unwrap();
            prop_assert_eq!(template.expand(|name| environment.get(name)).unwrap(), &*expected);

            let mut shell = Command::new("/bin/sh");
            shell.env_clear().envs(environment.iter());
            let output = shell.arg("-c").arg(format!("printf %s {}", text.quoted())).output().unwrap();
            prop_assert_eq!(String::from_utf8(output.stdout).unwrap(), expected);
        }
    }
}
