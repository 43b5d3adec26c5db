//! `upkeep check`: loads the config and reports its errors, without starting anything.

use serde_json::json;
use upkeep_client::Kind;
use upkeep_text::count;
use upkeep_text::style::{GOOD, paint};

use crate::scope::{ProjectScope, Purpose};
use crate::{CliError, CommandResult, ExitStatus, GlobalArgs, output};

pub fn run(global: &GlobalArgs) -> CommandResult {
    let scope = ProjectScope::find_for(Purpose::Check, global)?;
    let plan = scope.required_plan().inspect_err(|failure| {
        if let CliError::Config(error) = failure {
            let report = json!({"problems": error.problems(), "omitted": error.omitted()});
            let _ = global.print_json(&report);
        }
    })?;
    if global.json {
        let mut described = upkeep_config::describe(&plan);
        described["warnings"] = json!(scope.warnings());
        output::json(&described)?;
    } else {
        let of_kind = |kind| plan.nodes.iter().filter(|node| node.kind == kind).count();
        let (services, tasks) =
            (count(of_kind(Kind::Service), "service"), count(of_kind(Kind::Task), "task"));
        let others = [(of_kind(Kind::Gate), "gate"), (of_kind(Kind::Mcp), "MCP server")];
        let others = others.into_iter().filter(|(number, _)| *number > 0);
        let others: String =
            others.map(|(number, noun)| format!(", {}", count(number, noun))).collect();
        let (mark, name) = (paint(GOOD, "✓"), &plan.project.name);
        output::line(format_args!("{mark} {name} is valid: {services}, {tasks}{others}"))?;
    }
    Ok(ExitStatus::Success)
}
