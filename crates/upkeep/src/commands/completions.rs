//! `upkeep completions`: prints a shell completion script, and answers that script's requests. The
//! script calls upkeep for every completion, so it offers the project's current node names.

use std::collections::BTreeMap;
use std::env;

use clap::builder::PossibleValuesParser;
use clap::{Arg, Args, Command};
use clap_complete::env::Shells;
use clap_complete::{ArgValueCandidates, CompleteEnv, CompletionCandidate};
use serde_json::json;
use upkeep_client::Kind;

use crate::scope::{self, ProjectScope};
use crate::{CliError, CommandResult, GlobalArgs, output};

/// The script sets this environment variable to the name of its shell.
const COMPLETE_VAR: &str = "UPKEEP_COMPLETE";

/// The names to offer, each with its description if it has one.
type Names = BTreeMap<String, Option<String>>;

#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  source <(upkeep completions bash)      # in ~/.bashrc
  source <(upkeep completions zsh)       # in ~/.zshrc, after compinit
  upkeep completions fish | source       # in ~/.config/fish/config.fish")]
pub struct CompletionsArgs {
    /// The shell to print the script for
    #[arg(value_parser = PossibleValuesParser::new(["bash", "zsh", "fish", "elvish", "powershell"]))]
    shell: String,
}

impl CompletionsArgs {
    pub fn run(self, global: &GlobalArgs) -> CommandResult {
        let (shells, mut script) = (Shells::builtins(), Vec::new());
        let shell =
            shells.completer(&self.shell).ok_or_else(|| CliError::refused("unknown shell"))?;
        shell.write_registration(COMPLETE_VAR, "upkeep", "upkeep", "upkeep", &mut script)?;
        let script = String::from_utf8_lossy(&script);
        global.succeed(&json!({"shell": self.shell, "script": script}), script.trim_end())
    }
}

/// If the completion script started this process, prints the candidates and exits.
pub fn complete_if_requested(command: fn() -> Command) {
    let build_command = || {
        // The shell is waiting, so nothing may prompt the user.
        output::set_completing();
        with_name_candidates(command())
    };
    CompleteEnv::with_factory(build_command).var(COMPLETE_VAR).complete();
}

/// Chooses candidates by each argument's value name, so new commands get them automatically.
fn with_name_candidates(command: Command) -> Command {
    let add_candidates = |arg: Arg| {
        let names: fn() -> Option<Names> = match arg.get_value_names() {
            Some([name]) if name == "NAME" && arg.is_positional() => || node_names(|_| true),
            Some([name]) if name == "TASK" => {
                || node_names(|kind| matches!(kind, Kind::Task | Kind::Gate))
            }
            Some([name]) if name == "GATE" => || node_names(|kind| kind == Kind::Gate),
            Some([name]) if name == "RUN" => run_names,
            _ => return arg,
        };
        let candidate = |(name, description): (String, Option<String>)| {
            CompletionCandidate::new(name).help(description.map(Into::into))
        };
        let candidates = move || names().into_iter().flatten().map(candidate).collect();
        arg.add(ArgValueCandidates::new(candidates))
    };
    command.mut_args(add_candidates).mut_subcommands(with_name_candidates)
}

/// The services and tasks in the config, and those that were started from the command line.
fn node_names(is_offered: fn(Kind) -> bool) -> Option<Names> {
    let files = option_values("--file").into_iter().map(Into::into).collect();
    let run = option_values("--run").first().and_then(|run| run.parse().ok());
    let scope = ProjectScope::find(&GlobalArgs { files, run, json: false }).ok()?;
    let (plan, state) = (scope.plan().unwrap_or(None), scope.state().unwrap_or_default());
    let declared = plan.iter().flat_map(|plan| &plan.nodes).filter(|node| is_offered(node.kind));
    let running = state.instances().filter_map(|(id, _)| state.definition(id));
    let running = running.filter(|node| is_offered(node.kind));
    let mut names = Names::from_iter(running.map(|node| (node.name.to_string(), None)));
    names.extend(declared.map(|node| (node.name.to_string(), node.description.clone())));
    Some(names)
}

fn run_names() -> Option<Names> {
    let runs = scope::client().ok()?.runs().ok()?;
    Some(runs.iter().map(|run| (run.id().to_string(), None)).collect())
}

/// The values of an option on the line that is being completed.
fn option_values(option: &str) -> Vec<String> {
    let words: Vec<_> = env::args_os().filter_map(|word| word.into_string().ok()).collect();
    let words = words.iter().flat_map(|word| word.splitn(2, '=')).filter(|word| !word.is_empty());
    let words = Vec::from_iter(words);
    words.windows(2).filter(|pair| pair[0] == option).map(|pair| pair[1].into()).collect()
}
