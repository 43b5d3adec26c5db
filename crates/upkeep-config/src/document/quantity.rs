//! Reads TOML values as integers, durations and sizes.

use std::{fmt::Display, ops::RangeInclusive, time::Duration};

use bytesize::ByteSize;
use toml::de::DeValue;
use upkeep_core::duration;

use super::value::Value;

impl Value<'_> {
    pub fn integer<T>(&self, range: RangeInclusive<T>) -> Option<T>
    where
        T: TryFrom<i128> + PartialOrd + Display,
    {
        let Some(integer) = self.raw.as_integer() else {
            return self.type_error("a whole number", "write only digits, with no quotes");
        };
        let wide = i128::from_str_radix(integer.as_str(), integer.radix()).ok();
        let number =
            wide.and_then(|wide| T::try_from(wide).ok()).filter(|number| range.contains(number));
        number.or_else(|| {
            let (least, most) = range.into_inner();
            self.reject(format!("`{}` must be from {least} to {most}", self.key), "")
        })
    }

    pub fn duration(&self) -> Option<Duration> {
        let (key, span) = (self.key, self.span());
        let text = match self.raw {
            DeValue::String(text) => text.trim(),
            DeValue::Integer(_) | DeValue::Float(_) => span.text(),
            _ => return self.type_error("a duration", format!("write it like `{key} = \"10s\"`")),
        };
        if !self.raw.is_str() || text.parse::<f64>().is_ok_and(f64::is_finite) {
            let help = format!("for seconds, write `{key} = \"{text}s\"`; ms, m and h work too");
            return self.reject(format!("`{key}` needs a unit"), help);
        }
        match duration::parse(text) {
            // Plans are stored with whole milliseconds, and must compare equal after a round trip.
            Ok(exact) => Some(Duration::from_millis(duration::to_millis(exact))),
            Err(error) => {
                self.reject(format!("`{key}` is not a usable duration"), error.to_string())
            }
        }
    }

    pub fn positive_duration(&self) -> Option<Duration> {
        let duration = self.duration()?;
        if duration.is_zero() {
            return self
                .reject(format!("`{}` must be above zero", self.key), "the least is \"1ms\"");
        }
        Some(duration)
    }

    /// Reads a number of bytes, or a string with a unit.
    pub fn size(&self) -> Option<u64> {
        let help = "write a number and a unit, such as \"512KiB\", \"10MiB\" or \"1GB\"";
        match self.raw {
            DeValue::Integer(_) => self.integer(0..=u64::MAX),
            DeValue::String(text) => match text.trim().parse::<ByteSize>() {
                Ok(size) => Some(size.as_u64()),
                Err(_) => self.reject(format!("`{}` is not a size", self.key), help),
            },
            _ => self.type_error("a size", help),
        }
    }
}
