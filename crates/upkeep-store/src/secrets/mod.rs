//! Masks the values of a run's variables in text that leaves the machine.
//!
//! Alerts and tunnel reports quote what a process printed. `collect` finds the values in the run's
//! private files, `rules` chooses which of them to mask, and `digests` covers values whose files
//! have been deleted. `read_values` covers those that never were in a file of the run. `mask`
//! replaces them in text.

mod collect;
mod digests;
mod mask;
mod read_values;
mod rules;

pub use self::collect::{of_run, store_digests};
pub use self::digests::remove_digests;
pub use self::mask::Secrets;
pub use self::read_values::{mask_read_values, read_for};
