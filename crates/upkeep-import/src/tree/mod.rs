//! Settings as JSON, YAML and INI files have them, each with the line that it is on.

pub(crate) mod json;
pub(crate) mod yaml;

use std::{fmt::Display, str::FromStr};

use indexmap::IndexMap;
use upkeep_os::signal::Signal;

use crate::{
    context::{Context, Location, VALUE_OVERHEAD},
    text::Text,
};

/// How deeply lists and maps may nest.
const MAX_DEPTH: usize = 64;

#[derive(Debug, Clone)]
pub(crate) struct Item {
    pub at: Location,
    pub data: Data,
    /// Whether it was marked as a string, as by quotes. That matters only when it becomes JSON again.
    pub is_string: bool,
}

/// Numbers and booleans are text too, since each of the tools takes `"4"` for `4` somewhere.
#[derive(Debug, Clone)]
pub(crate) enum Data {
    Null,
    Scalar(Text),
    List(Vec<Item>),
    Map(Fields),
}

/// A map, from which settings are taken as they are understood.
#[derive(Debug, Clone, Default)]
pub(crate) struct Fields(pub IndexMap<String, Item>);

/// Settings that upkeep does not honour, and what happens instead.
pub(crate) type IgnoredSettings = [(&'static [&'static str], &'static str)];

/// What becomes of a setting that sends output somewhere.
pub(crate) const LOGS_NOTE: &str = "upkeep keeps the output itself, for `upkeep logs`";

impl Item {
    pub fn new(at: Location, data: Data) -> Self {
        Self { at, data, is_string: false }
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        if let Data::Map(fields) = &self.data { fields.0.get(key) } else { None }
    }

    pub fn text(&self, cx: &Context) -> Option<Text> {
        match &self.data {
            Data::Scalar(text) if text.contains('\0') => {
                cx.reject(&self.at, "holds a NUL character", "no process can be given one")
            }
            Data::Scalar(text) => Some(text.clone()),
            _ => cx.reject(&self.at, "must be one value", "write it as text, in quotes"),
        }
    }

    /// The text, with any variables filled in.
    pub fn string(&self, cx: &Context) -> Option<String> {
        cx.expand_now(&self.text(cx)?, &self.at)
    }

    pub fn number<T: FromStr>(&self, cx: &Context) -> Option<T> {
        let number = self.string(cx)?.trim().parse().ok();
        number.or_else(|| self.type_error("a whole number in range", "write only digits", cx))
    }

    pub fn flag(&self, cx: &Context) -> Option<bool> {
        flag(&self.string(cx)?).or_else(|| self.type_error("a boolean", "write true or false", cx))
    }

    /// The name of a signal that is given by name or number.
    pub fn signal(&self, cx: &Context) -> Option<String> {
        let text = self.string(cx)?;
        let signal = text.parse().map_or_else(|_| text.parse().ok(), Signal::from_number);
        let name = signal.map(|it| it.name().into_owned());
        name.or_else(|| self.type_error("a signal", "TERM is 15, INT is 2 and QUIT is 3", cx))
    }

    pub fn type_error<T>(&self, what: &str, help: impl Display, cx: &Context) -> Option<T> {
        cx.reject(&self.at, format!("is not {what}"), help)
    }

    /// A list's items. One value counts as a list of one.
    pub fn items(self) -> Vec<Self> {
        match self.data {
            Data::Null => Vec::new(),
            Data::List(items) => items,
            _ => vec![self],
        }
    }

    pub fn fields(self, cx: &Context) -> Fields {
        match self.data {
            Data::Map(fields) => fields,
            Data::Null => Fields::default(),
            _ => {
                self.type_error("a map", "write names, each with its value", cx).unwrap_or_default()
            }
        }
    }

    /// About how many characters a copy takes.
    pub fn size(&self) -> usize {
        VALUE_OVERHEAD
            + match &self.data {
                Data::Null => 0,
                Data::Scalar(text) => text.0.len(),
                Data::List(items) => items.iter().map(Self::size).sum(),
                Data::Map(fields) => fields.size(),
            }
    }
}

pub(crate) fn flag(text: &str) -> Option<bool> {
    match text.to_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Some(true),
        "false" | "no" | "off" | "0" => Some(false),
        _ => None,
    }
}

impl Fields {
    /// Takes a setting out. A null one counts as absent.
    pub fn take(&mut self, key: &str) -> Option<Item> {
        self.0.shift_remove(key).filter(|it| !matches!(it.data, Data::Null))
    }

    /// Takes a setting out, and gives what `read` makes of it with where it was.
    pub fn read<T>(
        &mut self,
        key: &str,
        cx: &Context,
        read: impl FnOnce(&Item, &Context) -> Option<T>,
    ) -> Option<(T, Location)> {
        let item = self.take(key)?;
        Some((read(&item, cx)?, item.at))
    }

    /// Takes a boolean out, and gives where it was if it is `wanted`.
    pub fn take_if_flag(&mut self, key: &str, wanted: bool, cx: &Context) -> Option<Location> {
        self.read(key, cx, Item::flag).filter(|(flag, _)| *flag == wanted).map(|(_, at)| at)
    }

    pub fn section(&mut self, key: &str, cx: &Context) -> Self {
        self.take(key).map(|it| it.fields(cx)).unwrap_or_default()
    }

    /// Warns of each setting that was not taken.
    pub fn finish(self, unused: &IgnoredSettings, cx: &Context) {
        for (key, item) in self.0 {
            match unused.iter().find(|(keys, _)| keys.contains(&key.as_str())) {
                Some((_, instead)) => cx.warn(&item.at, format!("is left out: {instead}")),
                None => cx.warn(&item.at, "is left out: upkeep knows no such setting here"),
            }
        }
    }

    pub fn size(&self) -> usize {
        self.0.iter().map(|(key, it)| key.len() + it.size()).sum()
    }
}

/// Finds the line of an offset.
pub(crate) struct LineIndex(Vec<usize>);

impl LineIndex {
    pub fn of(text: &str) -> Self {
        Self(text.match_indices('\n').map(|(offset, _)| offset).collect())
    }

    pub fn at(&self, offset: usize) -> usize {
        self.0.partition_point(|newline| *newline < offset) + 1
    }
}
