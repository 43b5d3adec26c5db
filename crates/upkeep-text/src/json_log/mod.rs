//! Log lines that are JSON objects, as pino, structlog, zap, slog and others write them: shows them
//! for people, and [`FieldFilter`] chooses among them.

mod filter;
mod level;

use anstyle::Style;
use serde_json::{Map, Value};

pub use self::filter::FieldFilter;
use self::level::Level;
use crate::single_line;
use crate::style::DIM;

/// The names that loggers give each of these fields. The first that a line has counts.
const MESSAGE_KEYS: [&str; 4] = ["msg", "message", "event", "@message"];
const LEVEL_KEYS: [&str; 6] = ["level", "levelname", "severity", "lvl", "log.level", "@level"];
const TIME_KEYS: [&str; 5] = ["time", "timestamp", "ts", "asctime", "@timestamp"];

/// What pino and bunyan add to every line.
const CONSTANT_KEYS: [&str; 3] = ["pid", "hostname", "v"];

/// How many levels of nested objects are shown as fields of their own, such as `req.url`.
const MAX_FLATTENED_DEPTH: usize = 3;

#[derive(Debug)]
pub struct JsonLine(Map<String, Value>);

impl JsonLine {
    /// `None` unless the whole line is one JSON object.
    pub fn parse(line: &[u8]) -> Option<Self> {
        let line = line.trim_ascii();
        line.starts_with(b"{").then(|| serde_json::from_slice(line).ok().map(Self)).flatten()
    }

    /// For example, `WARN  slow query  ms=812 req.url=/cart`, with any stack trace on further lines.
    /// `None` if the object has no level, and so may be a program's result and not a log entry.
    pub fn readable(&self, has_colour: bool) -> Option<String> {
        let style = |style: Style| if has_colour { style } else { Style::new() };
        let (level_key, level) = self.level()?;
        let message = self.first(&MESSAGE_KEYS).and_then(|(key, it)| Some((key, it.as_str()?)));
        let shown_apart =
            [Some(level_key), message.map(|it| it.0), self.first(&TIME_KEYS).map(|it| it.0)];
        // Only together are these known to be the logger's own.
        let has_constants = self.0.contains_key("pid") && self.0.contains_key("hostname");
        let mut fields = Vec::new();
        for (key, value) in &self.0 {
            let is_constant = has_constants && CONSTANT_KEYS.contains(&key.as_str());
            if !is_constant && !shown_apart.contains(&Some(key)) {
                flatten(key.clone(), value, 0, &mut fields);
            }
        }
        // The level may be nested, as in `{"log": {"level": "warn"}}`.
        fields.retain(|(key, _)| key != level_key);

        let (colour, dim) = (style(level.style()), style(DIM));
        let mut message_lines = message.map_or("", |it| it.1).lines().map(single_line);
        let mut text = format!("{colour}{:5}{colour:#} ", level.label());
        text.extend(message_lines.next());
        let mut below = Vec::from_iter(message_lines);
        for (key, value) in fields {
            let key = single_line(&key);
            match value.as_str().filter(|text| text.trim_end().contains('\n')) {
                Some(lines) => {
                    below.push(format!("{dim}{key}:{dim:#}"));
                    below.extend(lines.lines().map(single_line));
                }
                None => text += &format!("  {dim}{key}={dim:#}{}", inline(value)),
            }
        }
        text.extend(below.iter().map(|line| format!("\n      {line}")));
        Some(text)
    }

    /// A field by its name, which may have dots in it or be a path through nested objects.
    fn get(&self, key: &str) -> Option<&Value> {
        self.0.get(key).or_else(|| {
            let mut path = key.split('.');
            let outermost = self.0.get(path.next()?)?;
            path.try_fold(outermost, |value, key| value.get(key))
        })
    }

    fn first(&self, keys: &[&'static str]) -> Option<(&'static str, &Value)> {
        keys.iter().find_map(|key| Some((*key, self.get(key)?)))
    }

    fn level(&self) -> Option<(&'static str, Level)> {
        LEVEL_KEYS.iter().find_map(|key| Some((*key, Level::of(self.get(key)?)?)))
    }
}

fn flatten<'a>(key: String, value: &'a Value, depth: usize, fields: &mut Vec<(String, &'a Value)>) {
    match value.as_object().filter(|object| !object.is_empty() && depth < MAX_FLATTENED_DEPTH) {
        Some(object) => {
            for (inner, value) in object {
                flatten(format!("{key}.{inner}"), value, depth + 1, fields);
            }
        }
        None => fields.push((key, value)),
    }
}

/// A single word is shown without quotes, and anything else as JSON.
fn inline(value: &Value) -> String {
    let is_word = |text: &&str| !text.is_empty() && !text.contains(char::is_whitespace);
    value.as_str().filter(is_word).map_or_else(|| single_line(&value.to_string()), single_line)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(line: &str) -> Option<String> {
        JsonLine::parse(line.as_bytes())?.readable(false)
    }

    #[test]
    fn the_common_loggers_look_alike() {
        for line in [
            r#"{"level":40,"time":1,"pid":7,"hostname":"a","msg":"slow query","ms":812}"#,
            r#"{"v":0,"level":40,"pid":7,"hostname":"a","time":"x","msg":"slow query","ms":812}"#,
            r#"{"event":"slow query","ms":812,"level":"warning","timestamp":"x"}"#,
            r#"{"log":{"level":"warn"},"message":"slow query","ms":812}"#,
            r#"{"level":"warn","ts":1.5,"msg":"slow query","ms":812}"#,
            r#"{"time":"x","level":"WARN","msg":"slow query","ms":812}"#,
            "{\"asctime\":\"x\",\"levelname\":\"WARNING\",\"message\":\"slow query\",\"ms\":812}\r",
        ] {
            assert_eq!(shown(line).unwrap(), "WARN  slow query  ms=812", "{line}");
        }
    }

    #[test]
    fn a_stack_trace_gets_lines_of_its_own() {
        let line = r#"{"level":50,"msg":"failed","err":{"type":"Type Error","stack":"a\n at b"}}"#;
        let expected =
            "ERROR failed  err.type=\"Type Error\"\n      err.stack:\n      a\n       at b";
        assert_eq!(shown(line).unwrap(), expected);
    }

    #[test]
    fn escaped_control_characters_do_not_reach_the_terminal() {
        let line = r#"{"level":"info","msg":"\u001b]0;title\u0007","\u009b":"\u009b2J"}"#;
        assert!(!shown(line).unwrap().contains(char::is_control));
    }

    #[test]
    fn other_lines_are_left_alone() {
        for line in
            ["plain", "[1]", r#"{"message":"a result"}"#, r#"{"level":3}"#, r#"{"level":30"#]
        {
            assert_eq!(shown(line), None, "{line}");
        }
    }
}
