//! `upkeep schema`: prints the JSON Schema of `upkeep.toml`.

use crate::{CommandResult, GlobalArgs};

pub const HELP: &str = "\
Examples:
  upkeep schema > upkeep.schema.json

Then start upkeep.toml with the line `#:schema ./upkeep.schema.json`.";

/// A link to `docs/reference/config.md`, so that the packaged crate has it too.
const REFERENCE: &str = include_str!("../../config.md");

pub fn run(global: &GlobalArgs) -> CommandResult {
    let schema = upkeep_config::schema(REFERENCE);
    global.succeed(&schema, format_args!("{schema:#}"))
}
