//! `--project-env`: gives the project's variables to a command that is in no config.

use std::collections::BTreeSet;
use std::ffi::OsStr;

use clap::Args;
use upkeep_core::{Assignment, Plan, Template, port_variable, url_variable};

use super::ProjectScope;
use crate::CliError;

/// What upkeep sets for every process.
const BUILT_IN: [&str; 4] = ["UPKEEP_RUN", "UPKEEP_NODE", "UPKEEP_HOME", "UPKEEP_DATA"];

#[derive(Debug, Clone, Copy, Args)]
pub struct ProjectEnvArg {
    /// Give COMMAND the variables of the config's top-level `env` and `env_file`
    #[arg(long, requires = "command")]
    project_env: bool,
}

impl ProjectEnvArg {
    /// Adds the project's variables to the plan of one command. A variable is left out if it uses
    /// something that the command lacks, such as the port of a service that has never been started.
    pub fn apply(self, scope: &ProjectScope, plan: &mut Plan) -> Result<(), CliError> {
        let Some(config) = self.project_env.then(|| scope.plan()).transpose()?.flatten() else {
            return Ok(());
        };
        let (state, inherited) = (scope.state()?, scope.environment()?);
        let mut known = BTreeSet::from_iter(BUILT_IN.map(String::from));
        known.extend(state.ports().map(|(name, _)| port_variable(name)));
        known.extend(state.urls().keys().map(url_variable));
        known.extend(plan.nodes.iter().find_map(|node| node.port).map(|_| "PORT".into()));
        let can_expand = |assignment: &Assignment| {
            let value = |name: &str| known.contains(name).then_some(OsStr::new("1"));
            let expands =
                assignment.value.expand(|name| value(name).or(inherited.get(name))).is_ok();
            known.extend(expands.then(|| assignment.name.clone()));
            expands
        };
        plan.env = config.env;
        plan.env.retain(can_expand);
        // The command still runs here, while the paths in the variables start at the config's folder.
        let here = std::mem::replace(&mut plan.dir, config.dir);
        for node in &mut plan.nodes {
            node.spec.dir = Some(Template::literal(&here.to_string_lossy()));
            node.spec.inherit_env = config.inherit_env.clone();
        }
        Ok(())
    }
}
