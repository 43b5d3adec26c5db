//! The `upkeep` command line that a call of one of `upkeep mcp control`'s tools becomes. A *gate*
//! is a step that needs a person's approval.

use std::fmt::Display;
use std::time::Duration;

use upkeep_client::{InstanceId, RunId};

/// An `upkeep` command line, and how to read its output.
#[derive(Debug)]
pub struct ToolCommand {
    pub args: Vec<String>,
    /// Whether the command names no run, and so needs the flags that select the project.
    pub uses_project: bool,
    /// Whether the command opens a gate, or runs a program of the agent's choice, which might.
    /// Commands from the config are the user's, so they are never restricted.
    pub can_open_gates: bool,
    pub output: OutputFormat,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OutputFormat {
    Record,
    /// Log lines, of which this many are kept, and then a record with a cursor.
    Lines(usize),
    /// The events of `watch`, and then a record that says why it returned.
    Frames,
    /// Whatever the agent's own program prints, for at most this long.
    Program(Duration),
}

pub type CommandResult = Result<ToolCommand, String>;

/// The agent's text enters the command line only as a flag's value, as a validated name, or after
/// `--`. So the agent cannot inject a flag.
impl ToolCommand {
    pub fn new(command: &str) -> Self {
        let args = vec![command.into()];
        Self { args, uses_project: true, can_open_gates: false, output: OutputFormat::Record }
    }

    pub fn flag(mut self, name: &str, value: Option<impl Display>) -> Self {
        self.args.extend(value.map(|value| format!("--{name}={value}")));
        self
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.args.extend(args.into_iter().map(Into::into));
        self
    }

    pub fn names(self, names: impl IntoIterator<Item = String>) -> CommandResult {
        let check = |name: String| {
            name.parse::<InstanceId>()
                .map(|id| id.to_string())
                .map_err(|why| format!("{name:.64?} is not a name: {why}"))
        };
        Ok(self.args(names.into_iter().map(check).collect::<Result<Vec<_>, _>>()?))
    }

    pub fn command(self, command: Vec<String>) -> Self {
        self.args((!command.is_empty()).then_some("--")).args(command)
    }

    /// Adds a command of the agent's, if there is one, which gets the project's variables.
    pub fn in_project_env(self, command: Vec<String>) -> Self {
        self.args((!command.is_empty()).then_some("--project-env")).command(command)
    }

    pub fn can_open_gates(self, can_open_gates: bool) -> Self {
        Self { can_open_gates, ..self }
    }

    pub fn run_flag(self, run: Option<String>) -> Self {
        Self { uses_project: run.is_none(), ..self.flag("run", run) }
    }

    /// Adds a run as a positional argument.
    pub fn run_arg(self, run: &str) -> CommandResult {
        let run: RunId = run.parse().map_err(|why| format!("{run:.64?} is not a run: {why}"))?;
        Ok(Self { uses_project: false, ..self.args([run.as_str()]) })
    }
}
