//! The types that a config key can have, and the JSON Schema of each.

use serde_json::{Value as Json, json};

use super::section::Section;

pub(crate) trait ValueType {
    fn schema(&self) -> Json;
}

pub(crate) struct Flag;

/// A whole number from the first bound to the second, inclusive.
pub(crate) struct Integer(pub u32, pub u32);

/// One of a few words, each with the value that it stands for.
pub(crate) struct Choice<T: 'static>(pub &'static [(&'static str, T)]);

pub(crate) struct AnyDuration;

pub(crate) struct PositiveDuration;

/// A value that the key's own reader validates further, such as a path or a command.
pub(crate) struct Custom(pub Shape);

/// The TOML that a [`Custom`] key accepts.
pub(crate) enum Shape {
    Text,
    TextOrList,
    TextOrInteger,
    /// A port, an address, or `true` for the node's own port.
    Address,
    AddressOrTable(Section),
    PortOrAuto,
    /// A whole number from 1 to this limit, or a template.
    CountOrTemplate(u32),
    EnvFiles,
    /// Where logs are forwarded.
    Destination,
    HttpStatuses,
    Retries,
    ExitCodes,
    ExitCodesOrSignal,
    DurationOrFalse,
    FlagOrList,
    EnvTable,
    Headers,
    TextTable,
    Needs,
    Limits,
    Table(Section),
    FlagOrTable(Section),
    /// Tables with names that the user chooses, as in `[service.NAME]`.
    NamedTables(Section),
    TableOrList(Section),
}

impl ValueType for Flag {
    fn schema(&self) -> Json {
        json!({"type": "boolean"})
    }
}

impl ValueType for Integer {
    fn schema(&self) -> Json {
        json!({"type": "integer", "minimum": self.0, "maximum": self.1})
    }
}

impl<T> ValueType for Choice<T> {
    fn schema(&self) -> Json {
        json!({"enum": Vec::from_iter(self.0.iter().map(|(word, _)| word))})
    }
}

impl ValueType for AnyDuration {
    fn schema(&self) -> Json {
        json!({"type": "string", "pattern": "[0-9].*[A-Za-z]", "examples": ["500ms", "10s", "5m"]})
    }
}

impl ValueType for PositiveDuration {
    fn schema(&self) -> Json {
        AnyDuration.schema()
    }
}

impl ValueType for Custom {
    fn schema(&self) -> Json {
        let text = json!({"type": "string"});
        let text_or_integer = json!({"type": ["string", "integer"]});
        let template = json!({"type": "string", "pattern": "\\$\\{"});
        let address = json!({"type": ["string", "integer", "boolean"]});
        let either = |first: Json, second: Json| json!({"anyOf": [first, second]});
        let or_list = |item: Json| either(item.clone(), json!({"type": "array", "items": item}));
        let map_of = |value: Json| json!({"type": "object", "additionalProperties": value});
        let table = |section: Section| json!({"$ref": format!("#/definitions/{}", section.name())});
        match self.0 {
            Shape::Text => text,
            Shape::TextOrList => or_list(text),
            Shape::TextOrInteger => text_or_integer,
            Shape::Address => address,
            Shape::AddressOrTable(section) => either(address, table(section)),
            Shape::PortOrAuto => {
                json!({"anyOf": [Integer(1, 65_535).schema(), {"const": "auto"}, template]})
            }
            Shape::CountOrTemplate(limit) => either(Integer(1, limit).schema(), template),
            Shape::Destination => {
                either(json!({"enum": ["journald", "syslog", false]}), table(Section::Forward))
            }
            Shape::EnvFiles => or_list(either(text, table(Section::EnvFile))),
            Shape::HttpStatuses => or_list(Integer(100, 599).schema()),
            Shape::Retries => either(Integer(0, 10_000).schema(), json!({"const": "unlimited"})),
            Shape::ExitCodes => or_list(Integer(0, 255).schema()),
            Shape::ExitCodesOrSignal => {
                or_list(either(Integer(0, 255).schema(), json!({"const": "signal"})))
            }
            Shape::DurationOrFalse => either(AnyDuration.schema(), json!({"const": false})),
            Shape::FlagOrList => json!({"type": ["boolean", "array"], "items": text}),
            Shape::EnvTable => map_of(either(
                json!({"type": ["string", "number", "boolean"]}),
                table(Section::Secret),
            )),
            Shape::Headers | Shape::TextTable => map_of(text),
            Shape::Needs => {
                either(or_list(text), map_of(json!({"enum": ["ready", "started", "ended"]})))
            }
            Shape::Limits => map_of(either(text_or_integer, table(Section::Limit))),
            // In draft 7, a bare `$ref` would hide the description beside it.
            Shape::Table(section) => json!({"allOf": [table(section)]}),
            Shape::FlagOrTable(section) => either(Flag.schema(), table(section)),
            Shape::NamedTables(section) => map_of(table(section)),
            Shape::TableOrList(section) => or_list(table(section)),
        }
    }
}
