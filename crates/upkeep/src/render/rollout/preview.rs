//! Shows what a rollout would do: the order of its hosts, and each plan that the hosts have.

use upkeep_fleet::rollout::Preview;
use upkeep_fleet_model::order::HostPlan;
use upkeep_text::style::{BAD, BOLD, WARN, paint};

use super::{group, indented, names};
use crate::render::changes;

pub fn text(preview: &Preview) -> String {
    let batches = group(preview.hosts.iter().map(|host| (host.batch, &host.name)));
    let mut lines = Vec::from_iter(batches.into_iter().map(|(number, hosts)| match number {
        0 => format!("canary: {}", names(hosts)),
        _ => format!("batch {number}: {}", names(hosts)),
    }));
    if !preview.skipped.is_empty() {
        lines.push(format!(
            "{}: {}",
            paint(WARN, "skipped, as unreachable"),
            names(&preview.skipped)
        ));
    }
    let plans = group(preview.hosts.iter().map(|host| (plan(&host.plan), &host.name)));
    lines.extend(
        plans.into_iter().map(|(plan, hosts)| format!("\n{}{plan}", paint(BOLD, names(hosts)))),
    );
    lines.join("\n")
}

/// What follows the names of the hosts that have this plan.
fn plan(plan: &HostPlan) -> String {
    match plan {
        HostPlan { error: Some(error), .. } => format!(" {}{}", paint(BAD, "✗"), indented(error)),
        HostPlan { changes: planned, .. } => {
            indented(&changes::dry_run(&planned.clone().unwrap_or_default()))
        }
    }
}
