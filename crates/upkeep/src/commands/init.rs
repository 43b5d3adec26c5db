//! `upkeep init`: writes a starter `upkeep.toml`, or converts another tool's config to one.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::{env, fs};

use clap::Args;
use serde_json::json;
use upkeep_config::{FILE_NAME, LOCAL_FILE_NAME, ReadError, TODO_KEY};
use upkeep_import::{CLIENT_NAMES, Conversion, Format, usual_files};
use upkeep_os::fs::file_as_private_as;
use upkeep_text::style::{GOOD, paint};

use crate::scope::{self, discovery};
use crate::{CliError, CommandResult, ExitStatus, GlobalArgs, import, output};

const STARTER: &str = include_str!("starter.toml");

const MAX_GITIGNORE_BYTES: u64 = 1 << 20;

#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  upkeep init
  upkeep init ecosystem.config.js
  upkeep init .vscode/mcp.json --print")]
pub struct InitArgs {
    /// The file to convert: a Procfile, or a supervisord, pm2, process-compose or MCP client config
    #[arg(value_name = "FILE", conflicts_with_all = ["file", "run"])]
    source: Option<PathBuf>,
    /// Print the config instead of writing it
    #[arg(long)]
    print: bool,
    #[command(flatten)]
    pm2: scope::Pm2EnvArg,
}

impl InitArgs {
    pub fn run(self, global: &GlobalArgs) -> CommandResult {
        let here = scope::current_dir()?;
        let target = here.join(FILE_NAME);
        if !self.print && target.symlink_metadata().is_ok() {
            return Err(exists_error());
        }
        if global.files.len() > 1 {
            return Err(CliError::refused("`init` converts one file\nhelp: give `--file` once"));
        }
        let source = match self.source.or_else(|| global.files.first().cloned()) {
            Some(named) => Some(named),
            None => find_source(&here)?,
        };
        let pm2_env = self.pm2.pm2_env.as_deref();
        if source.is_none() && pm2_env.is_some() {
            return Err(CliError::refused(
                "`--pm2-env` is for pm2's configs, and there is none here\nhelp: name the file to convert",
            ));
        }
        let conversion = source.as_deref().map(|source| convert(source, &target, pm2_env));
        let conversion = conversion.transpose()?;
        let text = conversion.as_ref().map_or(STARTER, Conversion::text);
        let warnings = conversion.as_ref().map_or(&[][..], |imported| &imported.warnings);
        let mcp_clients = conversion.as_ref().and_then(|imported| imported.client_config.as_ref());
        let unfinished = conversion.as_ref().and_then(|imported| imported.unfinished.as_ref());
        if let Some(error) = unfinished {
            output::note(error.render(true));
        }
        import::print_warnings(warnings);
        if !self.print {
            write(&target, text, source.as_deref())?;
            match ignore_local_file(&here) {
                Ok(true) => output::note(format_args!("added {LOCAL_FILE_NAME} to .gitignore")),
                Ok(false) => {}
                Err(error) => {
                    output::warning(&format!("cannot add {LOCAL_FILE_NAME} to .gitignore: {error}"))
                }
            }
        }

        let source_name = source.as_deref().map(import::display_path);
        if global.json {
            output::json(&json!({
                "file": (!self.print).then(|| target.to_string_lossy()),
                "source": source.as_ref().map(|path| path.to_string_lossy()),
                "text": self.print.then_some(text),
                "problems": unfinished.map_or(&[][..], |error| error.problems()),
                "warnings": warnings,
                "client_config": mcp_clients,
            }))?;
        } else if self.print {
            output::file_text(text.trim_end())?;
        } else if unfinished.is_some() {
            output::line(format_args!(
                "wrote {FILE_NAME} as a draft, which does not run until you settle its `{TODO_KEY}`"
            ))?;
        } else {
            let what = match &source_name {
                Some(path) => format!("from {path}"),
                None => "with an example service; start it with `upkeep up`".into(),
            };
            output::line(format_args!("{} wrote {FILE_NAME} {what}", paint(GOOD, "✓")))?;
        }
        if let Some((entries, path)) = mcp_clients.zip(source_name).filter(|_| !global.json) {
            let when = if unfinished.is_some() { "When the draft is finished, in" } else { "In" };
            let advice =
                format!("{when} {path}, replace the entries of the same names with these:");
            let advice = format!("{advice}\n{entries:#}");
            if self.print { output::note(advice) } else { output::line(advice)? }
        }
        if let (Some(source), Ok(client)) = (source.filter(|_| !self.print), scope::client()) {
            // If the source is running, the new config would start everything a second time.
            discovery::warn_if_up(&source, &client);
        }
        Ok(ExitStatus::success_if(unfinished.is_none()))
    }
}

fn find_source(dir: &Path) -> Result<Option<PathBuf>, CliError> {
    let mut mcp = discovery::existing_files(dir, &CLIENT_NAMES);
    mcp.retain(|file| !upkeep_import::has_no_stdio_servers(file));
    let file = discovery::choose([usual_files(dir), mcp].concat())?;
    if let Some(file) = &file {
        // Reading a JavaScript config executes it, so the user must name such a file.
        import::reject_js_config(file)?;
    }
    Ok(file)
}

fn convert(source: &Path, target: &Path, pm2_env: Option<&str>) -> Result<Conversion, CliError> {
    let Some(format) = Format::detect(source) else {
        let why =
            if source.exists() { "its format is not recognised" } else { "it does not exist" };
        return Err(CliError::refused(format!(
            "cannot convert {}: {why}\n\
             help: name a Procfile, or a supervisord, pm2, process-compose or MCP client config",
            import::display_path(source)
        )));
    };
    let environment = env::vars_os().collect();
    Ok(upkeep_import::convert_to_draft(source, format, target, &environment, pm2_env)?)
}

/// The new file may contain the source's secrets, so it is no more readable than the source.
fn write(target: &Path, text: &str, source: Option<&Path>) -> Result<(), CliError> {
    let source = source.and_then(|path| fs::metadata(path).ok());
    let cannot = |error| CliError::failed(format!("cannot write {}: {error}", target.display()));
    let opened = file_as_private_as(source.as_ref()).write(true).create_new(true).open(target);
    let mut file = opened.map_err(|error| match error.kind() {
        io::ErrorKind::AlreadyExists => exists_error(),
        _ => cannot(error),
    })?;
    file.write_all(text.as_bytes()).map_err(|error| {
        // A partial file could pass for a whole config, and would make the next `init` fail.
        let _ = fs::remove_file(target);
        cannot(error)
    })
}

/// Keeps a developer's own overrides out of git. Returns whether that took a new line in the
/// `.gitignore` of `dir`, which is created only in a repository.
fn ignore_local_file(dir: &Path) -> Result<bool, ReadError> {
    let path = dir.join(".gitignore");
    let is_in_repository = || dir.ancestors().any(|dir| dir.join(".git").exists());
    let old = match upkeep_config::read_file(&path, MAX_GITIGNORE_BYTES) {
        Err(ReadError::Missing) if is_in_repository() => Vec::new(),
        Err(ReadError::Missing) => return Ok(false),
        read => read?,
    };
    // A line with `!` says that the file is meant to be tracked.
    let names_it = |line: &str| line.trim().trim_start_matches(['!', '/']) == LOCAL_FILE_NAME;
    if String::from_utf8_lossy(&old).lines().any(names_it) {
        return Ok(false);
    }
    let separator = if old.last().is_none_or(|last| *last == b'\n') { "" } else { "\n" };
    let mut file = fs::File::options().append(true).create(true).open(path)?;
    file.write_all(format!("{separator}{LOCAL_FILE_NAME}\n").as_bytes())?;
    Ok(true)
}

fn exists_error() -> CliError {
    CliError::refused(format!(
        "{FILE_NAME} already exists, and `init` never overwrites it\n\
         help: `upkeep init --print` shows what it would write"
    ))
}
