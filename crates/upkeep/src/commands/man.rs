//! `upkeep man`: generates man pages from the command-line definitions.

use std::path::PathBuf;
use std::{fs, io};

use clap::{Args, Command};
use serde_json::json;
use upkeep_text::count;

use crate::help::examples;
use crate::{CliError, CommandResult, GlobalArgs, output};

#[derive(Debug, Args)]
#[command(after_help = examples(&["man | man -l -", "man --dir ~/.local/share/man/man1"]))]
pub struct ManArgs {
    /// Write upkeep.1, upkeep-up.1 and the other pages to this folder
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
}

impl ManArgs {
    pub fn run(self, command: Command, global: &GlobalArgs) -> CommandResult {
        let mut command = command.disable_help_subcommand(true);
        command.build();
        let Some(dir) = self.dir else {
            let (_, text) = page(&command)?;
            return global.succeed(&json!({"page": text}), text.trim_end());
        };
        let write_error =
            |error| CliError::failed(format!("cannot write to {}: {error}", dir.display()));
        fs::create_dir_all(&dir).map_err(write_error)?;
        let (mut pending, mut files) = (vec![&command], Vec::new());
        while let Some(command) = pending.pop() {
            pending.extend(command.get_subcommands().filter(|child| !child.is_hide_set()));
            let (name, text) = page(command)?;
            fs::write(dir.join(&name), text).map_err(write_error)?;
            files.push(name);
        }
        files.sort();
        let dir = output::verbatim(dir.display());
        let summary = format!("wrote {} to {dir}", count(files.len(), "page"));
        global.succeed(&json!({"files": files}), summary)
    }
}

/// Returns the file name and the roff source of a command's page.
fn page(command: &Command) -> io::Result<(String, String)> {
    // clap_mangen's own synopsis lists every flag, and omits their values.
    let usage = command.clone().render_usage().to_string().replacen("Usage:", "", 1);
    let page = clap_mangen::Man::new(command.clone().override_usage(usage))
        .source(concat!("upkeep ", env!("CARGO_PKG_VERSION")));
    let mut text = Vec::new();
    page.render(&mut text)?;
    // The help ends with examples and tables, so turn off line filling there.
    let text = String::from_utf8_lossy(&text).replace(".SH EXTRA\n", ".SH NOTES\n.nf\n");
    Ok((page.get_filename(), text))
}
