//! `upkeep schema`: prints the JSON Schema of `upkeep.toml`.

use crate::{CommandResult, GlobalArgs};

pub const HELP: &str = "\
Examples:
  upkeep schema > upkeep.schema.json

Then start upkeep.toml with the line `#:schema ./upkeep.schema.json`.";

pub fn run(global: &GlobalArgs) -> CommandResult {
    let schema = upkeep_config::schema();
    global.succeed(&schema, format_args!("{schema:#}"))
}
