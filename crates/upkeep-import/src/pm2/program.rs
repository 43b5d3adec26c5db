//! Makes a tree of what an ecosystem program exports, with its variables still as references.
//!
//! A program that reads variables is evaluated twice more: with a marker as the value of each,
//! which shows where they end up, and with each unset, which shows their defaults. A reference is
//! used only if it expands to what the real evaluation gave.

use std::{
    collections::{BTreeMap, HashMap},
    path::Path,
};

use regex::{Captures, Regex};
use serde_json::Value as Json;
use upkeep_config::Error;

use super::nodejs;
use crate::{
    context::{Context, Location},
    draft::{Table, Value},
    text::{Text, Variable, is_name_character, is_variable_name},
    tree::{Data, Fields, Item, LineIndex},
};

/// Stands on both sides of a variable's name. It is a character for private use.
const MARKER: char = '\u{e000}';

/// One value as each of the three evaluations gave it.
#[derive(Clone, Copy)]
struct Evaluations<'a> {
    real: &'a Json,
    marked: Option<&'a Json>,
    unset: Option<&'a Json>,
    /// The real `env` of the app that it is part of.
    own: Option<&'a Json>,
}

struct Builder<'a> {
    /// The offsets of each word of the source.
    words: HashMap<&'a str, Vec<usize>>,
    lines: LineIndex,
    cx: &'a Context,
}

/// Also gives the project's settings for the variables that the program sets.
pub(super) fn evaluate(
    file: &Path,
    source: &str,
    start: &Location,
    cx: &mut Context,
) -> Result<(Item, Table), Error> {
    let mut real = nodejs::run(file, &Json::Object(Default::default()), start, cx)?;
    let mut shared = Table::default();
    // As a rule, a program that sets variables has them from `dotenv`.
    let dotenv = if real.written.is_empty() { None } else { cx.dotenv()? }.unwrap_or_default();
    let is_loaded =
        |(name, value): &(String, String)| dotenv.get(name).is_some_and(|it| it == &**value);
    let (from_file, own): (BTreeMap<_, _>, _) = real.written.into_iter().partition(is_loaded);
    if !from_file.is_empty() {
        shared.set("env_file", Value::Path(".env".into()), start);
    }
    for (name, value) in &own {
        shared.set_env(name, &**value, start);
        cx.warn(start, format!("sets {name}, which keeps the value that it has now"));
    }
    real.read.retain(|name| is_variable_name(name) && !own.contains_key(name));

    let again = |value: fn(&str) -> Json| {
        let replaced = real.read.iter().map(|name| (name.clone(), value(name))).collect();
        nodejs::run(file, &replaced, start, cx).ok().map(|it| it.config)
    };
    let (marked, unset) = match real.read.is_empty() {
        true => (Some(real.config.clone()), None),
        false => (again(|name| format!("{MARKER}{name}{MARKER}").into()), again(|_| Json::Null)),
    };
    if marked.is_none() {
        cx.warn(start, format!("takes the values that these have now: {}", real.read.join(", ")));
    }
    from_file.into_iter().for_each(|(name, value)| cx.environment.set(name, value));
    let marked = marked.as_ref().or(Some(&real.config));
    let outcomes = Evaluations { real: &real.config, marked, unset: unset.as_ref(), own: None };
    Ok((Builder::new(source, cx).item(outcomes, start.clone(), 0).0, shared))
}

impl<'a> Evaluations<'a> {
    fn inner(self, real: &'a Json, index: impl serde_json::value::Index + Copy) -> Self {
        let get = |outcome: Option<&'a Json>| outcome?.get(index);
        let own = self.own.or(self.real.get("env"));
        Self { real, marked: get(self.marked), unset: get(self.unset), own }
    }
}

impl<'a> Builder<'a> {
    fn new(source: &'a str, cx: &'a Context) -> Self {
        let (mut words, mut offset) = (HashMap::<_, Vec<_>>::new(), 0);
        for piece in source.split_inclusive(|c| !is_name_character(c)) {
            let word = piece.trim_end_matches(|c| !is_name_character(c));
            if source[offset + word.len()..].trim_start_matches(['"', '\'']).starts_with(':') {
                words.entry(word).or_default().push(offset);
            }
            offset += piece.len();
        }
        Self { words, lines: LineIndex::of(source), cx }
    }

    /// A program's values have no lines, so a key is taken to be where it is next written after
    /// `offset`. Gives the offset to go on from.
    fn item(&self, outcomes: Evaluations<'_>, at: Location, mut offset: usize) -> (Item, usize) {
        let data = match outcomes.real {
            Json::Null => Data::Null,
            Json::Array(items) => {
                let item = |(index, real)| {
                    let (item, next) = self.item(outcomes.inner(real, index), at.clone(), offset);
                    offset = next;
                    item
                };
                Data::List(items.iter().enumerate().map(item).collect())
            }
            Json::Object(entries) => {
                let mut fields = Fields::default();
                for (key, real) in entries {
                    let places = self.words.get(key.as_str()).map_or(&[][..], Vec::as_slice);
                    let next = places.get(places.partition_point(|it| *it < offset));
                    let line = next.or(places.last()).map_or(at.line, |it| self.lines.at(*it));
                    let from = next.map_or(offset, |it| it + 1);
                    let inner = outcomes.inner(real, key);
                    // `...process.env` passes on what is inherited anyway.
                    let is_inherited = &*at.setting == "env"
                        && inner.unset.is_none()
                        && inner.marked.is_some_and(|it| *it == format!("{MARKER}{key}{MARKER}"));
                    if !is_inherited {
                        let (item, next) = self.item(inner, at.at(line, key), from);
                        fields.0.insert(key.clone(), item);
                        offset = next;
                    }
                }
                self.warn_of_absent(outcomes, &at);
                Data::Map(fields)
            }
            _ => Data::Scalar(self.text(outcomes, &at)),
        };
        (Item { at, data, is_string: outcomes.real.is_string() }, offset)
    }

    /// A setting is missing if it is no more than a variable that is not set.
    fn warn_of_absent(&self, outcomes: Evaluations<'_>, at: &Location) {
        for (key, marked) in outcomes.marked.and_then(Json::as_object).into_iter().flatten() {
            if outcomes.real.get(key).is_none() && *marked != format!("{MARKER}{key}{MARKER}") {
                self.cx
                    .warn(&at.at(at.line, key), "is left out: it needs a variable that is not set");
            }
        }
    }

    fn text(
        &self,
        Evaluations { real, marked, unset, own }: Evaluations<'_>,
        at: &Location,
    ) -> Text {
        let show = |it: &Json| it.as_str().map_or_else(|| it.to_string(), String::from);
        let (real, marked, unset) =
            (show(real), marked.map(show), unset.filter(|it| !it.is_null()).map(show));
        if marked.as_ref() == Some(&real) && unset.as_ref().is_none_or(|it| *it == real) {
            return real.into();
        }
        let text = marked.and_then(|marked| references(&marked, &real, unset.as_deref(), self.cx));
        // The program read the caller's variable, and a template would find the app's own.
        let is_hidden = |it: &Variable| {
            let own = own.and_then(|env| env.get(&it.name)).filter(|_| *at.setting != it.name);
            own.is_some_and(|own| Some(show(own)) != it.value(&self.cx.environment))
        };
        let text = text.filter(|text| !text.variables().any(is_hidden));
        text.filter(|it| it.expand(&self.cx.environment).as_ref() == Ok(&real)).unwrap_or_else(
            || {
                self.cx.warn(at, "is computed from variables, and keeps the value that it has now");
                real.into()
            },
        )
    }
}

/// The marked text with a reference for each marker. The default is what stands in its place where
/// the variable is unset: in `real` if it is so now, and else in `unset`.
fn references(marked: &str, real: &str, unset: Option<&str>, cx: &Context) -> Option<Text> {
    let pieces: Vec<_> = marked.split(MARKER).collect();
    let literals: Vec<_> = pieces.iter().step_by(2).map(|it| regex::escape(it)).collect();
    let pattern = Regex::new(&format!("(?s)^{}$", literals.join("(.*?)"))).ok()?;
    let (real, unset) = (pattern.captures(real), unset.and_then(|it| pattern.captures(it)));
    let mut text = Text::from(*pieces.first().filter(|_| pieces.len() > 1)?);
    for (index, pair) in (1..).zip(pieces[1..].chunks(2)) {
        let [name, after] = pair else { return None };
        let found =
            |all: &Option<Captures<'_>>| Some(all.as_ref()?.get(index)?.as_str().to_owned());
        let default = match cx.environment.get(name) {
            Some(_) => found(&unset).filter(|it| it != "undefined"),
            // That may be the value of another variable, as with `A || B`.
            None => found(&real).filter(|it| found(&unset).is_none_or(|other| other == *it)),
        };
        text = text.concat(Variable::reference(name, default.as_deref())?).concat(*after);
    }
    Some(text)
}
