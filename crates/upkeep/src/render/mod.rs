//! Formats the results and progress of commands for people. Wording that `top` or alerts also use
//! is in `upkeep-text`.

pub mod changes;
pub mod logs;
pub mod progress;
pub mod releases;
pub mod runs;
mod slow_starts;
pub mod status;
pub mod summary;
mod table;
pub mod tunnel;
pub mod watch;

use std::fmt;

/// Text that is built only if it is printed, which `--json` skips.
pub struct Lazy<F>(pub F);

impl<F: Fn() -> String> fmt::Display for Lazy<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0())
    }
}
