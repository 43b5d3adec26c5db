//! The flags that every command accepts, and printing a result in the form that `--json` selects.

use std::fmt::Display;
use std::path::PathBuf;
use std::{env, io};

use clap::Args;
use serde::Serialize;
use upkeep_client::RunId;

use crate::error::{CommandResult, ExitStatus};
use crate::output;

#[derive(Debug, Clone, Args)]
#[command(next_help_heading = "Global options")]
pub struct GlobalArgs {
    /// Use this config: an upkeep.toml, a Procfile, or a supervisord, pm2 or process-compose file;
    /// repeat it to merge other files over an upkeep.toml
    #[arg(id = "file", long = "file", global = true, value_name = "FILE", conflicts_with = "run")]
    pub files: Vec<PathBuf>,
    /// Use this project or task run instead of the current project; `upkeep runs` lists them
    #[arg(long, global = true, value_name = "RUN")]
    pub run: Option<RunId>,
    /// Print results as JSON
    #[arg(long, global = true)]
    pub json: bool,
}

impl GlobalArgs {
    /// Adds the `--file` values from before the subcommand. clap drops those if there are any after
    /// it, which would make an override the project.
    pub fn with_all_files(self) -> Self {
        let files = files_on_command_line();
        let extends_parsed = !self.files.is_empty() && files.ends_with(&self.files);
        if extends_parsed { Self { files, ..self } } else { self }
    }

    pub fn names_project(&self) -> bool {
        !self.files.is_empty() || self.run.is_some()
    }

    /// The config and the files to merge over it: those of `--file`, or else of `UPKEEP_FILE`.
    pub fn config_files(&self) -> Vec<PathBuf> {
        if self.names_project() {
            return self.files.clone();
        }
        let listed = env::var_os("UPKEEP_FILE").unwrap_or_default();
        env::split_paths(&listed).filter(|path| !path.as_os_str().is_empty()).collect()
    }

    pub fn print(&self, value: &impl Serialize, text: impl Display) -> io::Result<()> {
        if self.json { output::json(value) } else { output::line(text) }
    }

    /// As [`Self::print`], for a text that is too costly to build unless it is printed.
    pub fn print_with(&self, value: &impl Serialize, text: impl Fn() -> String) -> io::Result<()> {
        if self.json { output::json(value) } else { output::line(text()) }
    }

    pub fn print_json(&self, value: &impl Serialize) -> io::Result<()> {
        if self.json { output::json(value) } else { Ok(()) }
    }

    pub fn succeed(&self, value: &impl Serialize, text: impl Display) -> CommandResult {
        self.print(value, text)?;
        Ok(ExitStatus::SUCCESS)
    }
}

/// The value of each `--file` on this process's command line, in order.
fn files_on_command_line() -> Vec<PathBuf> {
    let mut words = env::args_os().take_while(|word| word != "--");
    let mut files = Vec::new();
    while let Some(word) = words.next() {
        if word == "--file" {
            files.extend(words.next().map(PathBuf::from));
        } else if let Some(file) = word.to_str().and_then(|word| word.strip_prefix("--file=")) {
            files.push(file.into());
        }
    }
    files
}
