//! Shows a fleet's rollout, which is one change made to many hosts: its `progress` and result, or
//! the `preview` of a dry run.

pub mod preview;
pub mod progress;

use upkeep_core::error_text::sanitize_line;
use upkeep_fleet_model::HostName;

/// Every name, with commas between.
fn names<'a>(hosts: impl IntoIterator<Item = &'a HostName>) -> String {
    Vec::from_iter(hosts.into_iter().map(HostName::as_str)).join(", ")
}

/// Groups hosts by what is to be said of them, in the order of each group's first host.
fn group<K: PartialEq, H>(hosts: impl IntoIterator<Item = (K, H)>) -> Vec<(K, Vec<H>)> {
    let mut groups = Vec::<(K, Vec<H>)>::new();
    for (key, host) in hosts {
        match groups.iter_mut().find(|(known, _)| *known == key) {
            Some((_, members)) => members.push(host),
            None => groups.push((key, vec![host])),
        }
    }
    groups
}

/// A host's own words, made safe for a terminal and indented to go below the host's name.
fn indented(text: &str) -> String {
    text.lines().map(|line| format!("\n  {}", sanitize_line(line))).collect()
}
