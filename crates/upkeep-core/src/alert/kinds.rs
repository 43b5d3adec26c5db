//! The list of event kinds, for matching the globs in an alert's `on` key.

use serde::de::{Error, Visitor, value};
use serde::{Deserialize, Deserializer};
use wildmatch::WildMatch;

use super::INCIDENT_KINDS;
use crate::EventData;

const ALERT_EVENT_PREFIX: &str = "alert-";

pub fn event_kinds() -> &'static [&'static str] {
    let mut kinds: &[&str] = &[];
    // Deserializing fails, but serde first passes in the variant names. That avoids a second list.
    let _ = EventData::deserialize(VariantNames(&mut kinds));
    kinds
}

/// The event kinds that match `glob`.
///
/// `alert-*` kinds match only a glob that starts with `alert-`. Otherwise two failing alerts with
/// `on = "*"` would report each other's failures for ever. Incident reports never match, since they
/// go only to the alert that they are about.
pub fn kinds_matching(glob: &str) -> Vec<&'static str> {
    let (pattern, takes_alerts) = (WildMatch::new(glob), glob.starts_with(ALERT_EVENT_PREFIX));
    let kinds = event_kinds().iter().copied().filter(|kind| pattern.matches(kind));
    let kinds = kinds.filter(|kind| !INCIDENT_KINDS.contains(kind));
    kinds.filter(|kind| takes_alerts || !kind.starts_with(ALERT_EVENT_PREFIX)).collect()
}

/// A deserializer that only captures the names of an enum's variants.
struct VariantNames<'a>(&'a mut &'static [&'static str]);

impl<'de> Deserializer<'de> for VariantNames<'_> {
    type Error = value::Error;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Self::Error> {
        Err(Error::custom("there is no value"))
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Self::Error> {
        *self.0 = variants;
        self.deserialize_any(visitor)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map struct identifier ignored_any
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_glob_takes_in_events_about_alerts_only_if_it_says_so() {
        assert_eq!(kinds_matching("*-recovered"), ["service-recovered", "release-recovered"]);
        assert_eq!(kinds_matching("alert-rec*"), ["alert-recovered"]);
        assert!(kinds_matching("incident-*").is_empty());
    }
}
