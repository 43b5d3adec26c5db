//! `schema`.

use crate::{
    cli::Global,
    failure::{Code, Outcome},
    output,
};

/// A link to `docs/reference/config.md`, so that the packaged crate has it too.
const REFERENCE: &str = include_str!("../../config.md");

pub fn run(global: &Global) -> Outcome {
    let schema = upkeep_config::schema(REFERENCE);
    output::result(global.json, &schema, format_args!("{schema:#}"))?;
    Ok(Code::Success)
}
