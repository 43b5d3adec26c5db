//! Every key of `upkeep.toml`, in one typed table.
//!
//! The readers can only ask for a key through its constant in the table, and the table gives them
//! the key's type. `upkeep schema` and `upkeep check --json` are built from the same table, and a
//! test compares the reference page with it.

mod advice;
mod section;
mod table;
mod value_type;

pub(crate) use advice::{advise, advise_for_kind};
pub(crate) use section::Section;
pub(crate) use table::*;
pub(crate) use value_type::{AnyDuration, Choice, Flag, Integer, PositiveDuration};
