//! `upkeep check` and `schema`: report the config's errors, or print its JSON Schema for an editor.

use std::path::Path;

use console::Alignment;
use serde_json::json;
use upkeep_client::Kind;
use upkeep_config::{Origin, Origins};
use upkeep_import::Format;
use upkeep_text::style::{GOOD, paint};
use upkeep_text::{count, join, single_line};

use crate::render::table;
use crate::scope::{Pm2EnvArg, ProjectScope, Purpose, certificates};
use crate::{CliError, CommandResult, GlobalArgs, output};

const NOUNS: [(Kind, &str); 4] = [
    (Kind::Service, "service"),
    (Kind::Task, "task"),
    (Kind::Gate, "gate"),
    (Kind::Mcp, "MCP server"),
];

pub fn run(pm2: Pm2EnvArg, global: &GlobalArgs) -> CommandResult {
    let mut scope = ProjectScope::find_for(Purpose::Check, global)?;
    scope.pm2_env = pm2.pm2_env;
    let checked = scope.required_plan().and_then(|plan| {
        certificates::check(&plan)?;
        Ok(plan)
    });
    let plan = checked.inspect_err(|failure| {
        if let CliError::Config(error) = failure {
            let report = json!({
                "problems": error.problems(),
                "omitted": error.omitted(),
                "warnings": error.warnings(),
            });
            let _ = global.print_json(&report);
        }
    })?;
    let mut described = upkeep_config::describe(&plan);
    described["warnings"] = json!(scope.warnings());
    let origins = origins(&scope)?;
    (described["files"], described["origins"]) = (json!(origins.files), json!(origins.values));
    if origins.files.len() > 1 && !global.json {
        output::line(format_args!("{}\n", origins_table(&origins.values, &plan.dir)))?;
    }
    let counted = |(kind, noun)| {
        let number = plan.nodes.iter().filter(|node| node.kind == kind).count();
        (number > 0 || matches!(kind, Kind::Service | Kind::Task)).then(|| count(number, noun))
    };
    let (mark, name, counts) = (paint(GOOD, "✓"), &plan.project.name, NOUNS.map(counted));
    global.succeed(&described, format_args!("{mark} {name} is valid: {}", join(counts, ", ")))
}

/// Another tool's config has no origins, because its lines are not those of the converted text.
fn origins(scope: &ProjectScope) -> Result<Origins, CliError> {
    match scope.file.as_deref().filter(|file| Format::detect(file).is_none()) {
        Some(file) => Ok(upkeep_config::origins(file, &scope.project.overrides)?),
        None => Ok(Origins::default()),
    }
}

/// Files are named from the project's folder, since many of them are called `upkeep.toml`.
fn origins_table(origins: &[Origin], project_dir: &Path) -> String {
    let row = |Origin { key, file, line }: &Origin| {
        let file = Path::new(file);
        let file = file.strip_prefix(project_dir).unwrap_or(file).display();
        [single_line(key), single_line(&format!("{file}:{line}"))]
    };
    let columns = [("KEY", Alignment::Left), ("FROM", Alignment::Left)];
    table::layout(columns, origins.iter().map(row).collect())
}

pub const SCHEMA_HELP: &str = "\
Examples:
  upkeep schema > upkeep.schema.json

Then start upkeep.toml with the line `#:schema ./upkeep.schema.json`.";

pub fn schema(global: &GlobalArgs) -> CommandResult {
    let schema = upkeep_config::schema();
    global.succeed(&schema, format_args!("{schema:#}"))
}
