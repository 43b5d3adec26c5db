//! A condition on one field of a JSON log line, such as `level>=warn` or `req.url=/cart`.

use std::cmp::Ordering::{self, Equal, Greater, Less};
use std::str::FromStr;

use serde_json::Value;

use super::{JsonLine, Level};

const MAX_BYTES: usize = 4 << 10;

/// Each operator with the results of a comparison that it accepts. The longer ones come first.
const OPERATORS: [(&str, &[Ordering]); 7] = [
    (">=", &[Greater, Equal]),
    ("<=", &[Less, Equal]),
    ("==", &[Equal]),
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
        let is_bound = |text: &str| text.parse::<f64>().is_ok() || Level::named(text).is_some();
        if operator == "=" && value.strip_prefix(['<', '>']).is_some_and(|it| is_bound(it.trim())) {
            return Err("write `>=` or `<=`, with the `=` last");
        }
        let operand = match Level::named(value).filter(|_| key == "level") {
            Some(level) => Operand::Level(level),
            None if matches!(operator, "=" | "==" | "!=") => Operand::Text(value.into()),
            None => {
                let number = value.parse::<f64>().ok().filter(|number| number.is_finite());
                Operand::Number(number.ok_or("`<` and `>` take a number or a level")?)
            }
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
            Operand::Text(text) => value.and_then(|value| match value.as_str() {
                Some(own) => Some(own.cmp(text)),
                // `1.50` equals `1.5`. Integers are compared as text, since a long id has no exact float.
                None if value.is_f64() => value.as_f64()?.partial_cmp(&text.parse::<f64>().ok()?),
                None => Some(value.to_string().cmp(text)),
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
            br#"{"level":50,"status":503,"req":{"url":"/a=b"},"http.method":"GET","ok":false,"ms":2.0}"#;
        let line = JsonLine::parse(line).unwrap();
        let matches = |text: &str| text.parse::<FieldFilter>().unwrap().matches(&line);
        for text in ["level>=warn", "level=ERROR", "level=50", "status>=500", "status=503"] {
            assert!(matches(text), "{text}");
        }
        for text in
            ["req.url=/a=b", "http.method = GET", "ok=false", "user!=ann", "ms=2", "status==503"]
        {
            assert!(matches(text), "{text}");
        }
        for text in ["level>error", "status<500", "status!=503", "user=ann", "req>1"] {
            assert!(!matches(text), "{text}");
        }
    }

    #[test]
    fn a_condition_with_no_key_or_no_number_is_refused() {
        for text in ["level", "=x", "a!b", "status>high", "level>=wran", "status=>500", "ms>nan"] {
            assert!(text.parse::<FieldFilter>().is_err(), "{text}");
        }
    }
}
