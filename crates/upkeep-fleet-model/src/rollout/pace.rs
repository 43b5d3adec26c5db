//! How many hosts a rollout changes at a time: first the *canary*, and then each *batch*.

use std::str::FromStr;

use derive_more::Display;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pace {
    /// May be zero.
    pub canary: HostCount,
    /// A batch has at least one host, whatever this says.
    pub batch: HostCount,
    /// Whether to wait for a person after the canary.
    pub needs_approval: bool,
}

impl Default for Pace {
    fn default() -> Self {
        Self { canary: HostCount::Hosts(1), batch: HostCount::Percent(10), needs_approval: false }
    }
}

impl Pace {
    /// How many of `total` hosts go next, once `done` have succeeded.
    pub(super) fn next_size(self, done: usize, total: usize) -> usize {
        match self.canary.of(total).saturating_sub(done) {
            0 => self.batch_size(total),
            rest_of_canary => rest_of_canary,
        }
    }

    pub(super) fn batch_size(self, total: usize) -> usize {
        self.batch.of(total).max(1)
    }
}

/// A number of hosts, written `3` or `20%`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Display, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum HostCount {
    #[display("{_0}")]
    Hosts(u32),
    #[display("{_0}%")]
    Percent(u8),
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum HostCountError {
    #[error("write a number of hosts, such as 3, or a whole percentage up to 100, such as 20%")]
    Invalid,
    #[error("a batch has at least one host")]
    EmptyBatch,
}

impl HostCount {
    /// Like `parse`, but refuses zero.
    pub fn parse_batch(text: &str) -> Result<Self, HostCountError> {
        match text.parse()? {
            Self::Hosts(0) | Self::Percent(0) => Err(HostCountError::EmptyBatch),
            count => Ok(count),
        }
    }

    /// How many of `total` hosts this is. A percentage is rounded down, but not to zero.
    pub fn of(self, total: usize) -> usize {
        let count = match self {
            Self::Hosts(count) => count as usize,
            Self::Percent(0) => 0,
            Self::Percent(percent) => (total * usize::from(percent) / 100).max(1),
        };
        count.min(total)
    }
}

impl FromStr for HostCount {
    type Err = HostCountError;

    fn from_str(text: &str) -> Result<Self, HostCountError> {
        let count = match text.strip_suffix('%') {
            Some(percent) => percent.parse().ok().filter(|it| *it <= 100).map(Self::Percent),
            None => text.parse().ok().map(Self::Hosts),
        };
        count.ok_or(HostCountError::Invalid)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentage_is_rounded_down_but_not_to_zero() {
        let of = |text: &str, total| text.parse::<HostCount>().unwrap().of(total);
        assert_eq!([of("10%", 5), of("10%", 19), of("10%", 1000), of("0%", 5)], [1, 1, 100, 0]);
        assert_eq!([of("3", 5), of("9", 5), of("100%", 5)], [3, 5, 5]);
    }

    #[test]
    fn a_count_that_makes_no_sense_is_refused() {
        for text in ["", "%", "-1", "101%", "2.5%", "all"] {
            assert_eq!(text.parse::<HostCount>(), Err(HostCountError::Invalid), "{text:?}");
        }
        assert_eq!(HostCount::parse_batch("0%"), Err(HostCountError::EmptyBatch));
    }
}
