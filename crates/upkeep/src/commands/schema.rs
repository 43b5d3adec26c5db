//! `schema`.

use crate::{CommandResult, ExitStatus, GlobalArgs, output};

/// A link to `docs/reference/config.md`, so that the packaged crate has it too.
const REFERENCE: &str = include_str!("../../config.md");

pub fn run(global: &GlobalArgs) -> CommandResult {
    let schema = upkeep_config::schema(REFERENCE);
    output::result(global.json, &schema, format_args!("{schema:#}"))?;
    Ok(ExitStatus::Success)
}
