//! The list of event kinds, for matching the globs in an alert's `on` key.

use strum::VariantNames;
use wildmatch::WildMatch;

use super::INCIDENT_KINDS;
use crate::EventData;

const ALERT_EVENT_PREFIX: &str = "alert-";

pub fn event_kinds() -> &'static [&'static str] {
    EventData::VARIANTS
}

/// `alert-*` kinds match only a glob that starts with `alert-`. Otherwise two failing alerts with
/// `on = "*"` would report each other's failures for ever. `incident-*` kinds (reminders and
/// resolutions of a problem) never match, since they go only to the alert that they are about.
pub fn kinds_matching(glob: &str) -> Vec<&'static str> {
    let (pattern, takes_alerts) = (WildMatch::new(glob), glob.starts_with(ALERT_EVENT_PREFIX));
    let kinds = event_kinds().iter().copied().filter(|kind| pattern.matches(kind));
    let kinds = kinds.filter(|kind| !INCIDENT_KINDS.contains(kind));
    kinds.filter(|kind| takes_alerts || !kind.starts_with(ALERT_EVENT_PREFIX)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_glob_takes_in_events_about_alerts_only_if_it_says_so() {
        assert_eq!(kinds_matching("*e-recovered"), ["service-recovered", "release-recovered"]);
        assert_eq!(kinds_matching("alert-rec*"), ["alert-recovered"]);
        assert!(kinds_matching("incident-*").is_empty());
    }
}
