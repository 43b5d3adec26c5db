//! A condition on one field of a JSON log line, such as `level>=warn` or `req.url=/cart`.

use std::cmp::Ordering::{self, Equal, Greater, Less};
use std::str::FromStr;

use serde_json::Value;

use super::{JsonLine, Level};

const MAX_BYTES: usize = 4 << 10;

/// Each operator with the results of a comparison that it accepts. The longer ones come first.
const OPERATORS: [(&str, &[Ordering]); 6] = [
    (">=", &[Greater, Equal]),
    ("<=", &[Less, Equal]),
    ("!=", &[Less, Greater]),
    ("=", &[Equal]),
    (">", &[Greater]),
    ("<", &[Less]),
];

#[derive(Debug, Clone)]
pub struct FieldFilter {
    key: String,
    accepted: &'static [Ordering],
    operand: Operand,
}

#[derive(Debug, Clone)]
enum Operand {
    /// Compared with the line's level, under whichever key and in whichever form that is.
    Level(Level),
    /// For `<` and the like.
    Number(f64),
    /// For `=` and `!=`.
    Text(String),
}

impl FromStr for FieldFilter {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORMS: &str = "write KEY=VALUE, KEY!=VALUE, or a comparison such as 'level>=warn'";
        if text.len() > MAX_BYTES {
            return Err("a condition may be at most 4 KiB long");
        }
        let (key, rest) = text.split_at(text.find(['=', '!', '<', '>']).ok_or(FORMS)?);
        let found = OPERATORS.into_iter().find(|(operator, _)| rest.starts_with(operator));
        let (operator, accepted) = found.filter(|_| !key.trim().is_empty()).ok_or(FORMS)?;
        let (key, value) = (key.trim(), rest[operator.len()..].trim());
        let operand = match Level::named(value).filter(|_| key == "level") {
            Some(level) => Operand::Level(level),
            None if matches!(operator, "=" | "!=") => Operand::Text(value.into()),
            None => Operand::Number(value.parse().or(Err("`<` and `>` take a number or a level"))?),
        };
        Ok(Self { key: key.into(), accepted, operand })
    }
}

impl FieldFilter {
    /// A line without the field passes only `!=`.
    pub fn matches(&self, line: &JsonLine) -> bool {
        let value = line.get(&self.key);
        let ordering = match &self.operand {
            Operand::Level(level) => line.level().map(|(_, own)| own.cmp(level)),
            Operand::Number(number) => {
                value.and_then(as_number).and_then(|it| it.partial_cmp(number))
            }
            Operand::Text(text) => value.map(|value| match value.as_str() {
                Some(own) => own.cmp(text),
                None => value.to_string().cmp(text),
            }),
        };
        ordering.map_or(self.accepted == [Less, Greater], |it| self.accepted.contains(&it))
    }
}

fn as_number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_are_compared_as_levels_numbers_or_text() {
        let line =
            br#"{"level":50,"status":503,"req":{"url":"/a=b"},"http.method":"GET","ok":false}"#;
        let line = JsonLine::parse(line).unwrap();
        let matches = |text: &str| text.parse::<FieldFilter>().unwrap().matches(&line);
        for text in ["level>=warn", "level=ERROR", "level=50", "status>=500", "status=503"] {
            assert!(matches(text), "{text}");
        }
        for text in ["req.url=/a=b", "http.method = GET", "ok=false", "user!=ann"] {
            assert!(matches(text), "{text}");
        }
        for text in ["level>error", "status<500", "status!=503", "user=ann", "req>1"] {
            assert!(!matches(text), "{text}");
        }
    }

    #[test]
    fn a_condition_with_no_key_or_no_number_is_refused() {
        for text in ["level", "=x", "a!b", "status>high", "level>=wran"] {
            assert!(text.parse::<FieldFilter>().is_err(), "{text}");
        }
    }
}
