//! `init`.

use std::{
    env,
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use clap::Args;
use serde_json::json;
use upkeep_config::FILE_NAME;
use upkeep_import::{CLIENT_NAMES, Conversion, Format, USUAL_NAMES};

use crate::{
    cli::Global,
    failure::{Code, Failure, Outcome},
    foreign, output,
    render::style::{GOOD, paint},
    scope,
};

const STARTER: &str = include_str!("starter.toml");

#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  upkeep init
  upkeep init ecosystem.config.js
  upkeep init .vscode/mcp.json --print")]
pub struct Init {
    /// A Procfile, or the config of supervisord, pm2, process-compose or an MCP client
    #[arg(value_name = "FILE", conflicts_with_all = ["file", "run"])]
    source: Option<PathBuf>,
    /// Print the result, and write no file
    #[arg(long)]
    print: bool,
}

impl Init {
    pub fn run(self, global: &Global) -> Outcome {
        let here = scope::current_dir()?;
        let target = here.join(FILE_NAME);
        if !self.print && target.symlink_metadata().is_ok() {
            return Err(exists());
        }
        let source = match self.source.or_else(|| global.file.clone()) {
            Some(named) => Some(named),
            None => find(&here)?,
        };
        let conversion = source.as_deref().map(|source| convert(source, &target)).transpose()?;
        let text = conversion.as_ref().map_or(STARTER, Conversion::text);
        let warnings = conversion.as_ref().map_or(&[][..], |it| &it.warnings);
        let clients = conversion.as_ref().and_then(|it| it.client_config.as_ref());
        foreign::warn(warnings);
        if !self.print {
            write(&target, text, source.as_deref())?;
        }

        let shown = source.as_deref().map(foreign::shown);
        if global.json {
            output::json(&json!({
                "file": (!self.print).then(|| target.to_string_lossy()),
                "source": source.as_ref().map(|it| it.to_string_lossy()),
                "text": self.print.then_some(text),
                "warnings": warnings,
                "client_config": clients,
            }))?;
        } else if self.print {
            output::file_text(text.trim_end())?;
        } else {
            let what = shown.as_ref().map_or("as a starter".into(), |it| format!("from {it}"));
            output::line(format_args!("{} wrote {FILE_NAME} {what}", paint(GOOD, "✓")))?;
        }
        if let (Some(clients), Some(shown), false) = (clients, &shown, global.json) {
            let advice =
                format!("In {shown}, put these in place of the entries of the same names:");
            let advice = format!("{advice}\n{clients:#}");
            if self.print { output::note(advice) } else { output::line(advice)? }
        }
        if let (Some(source), Ok(client), false) = (&source, scope::client(), self.print) {
            foreign::warn_if_up(source, &client);
        }
        Ok(Code::Success)
    }
}

fn find(dir: &Path) -> Result<Option<PathBuf>, Failure> {
    let mut clients = foreign::present(dir, &CLIENT_NAMES);
    clients.retain(|file| !upkeep_import::lacks_processes(file));
    let file = foreign::choose([foreign::present(dir, &USUAL_NAMES), clients].concat())?;
    if let Some((file, format)) = file.as_deref().and_then(|it| Some((it, Format::of(it)?))) {
        foreign::refuse_program(file, format)?;
    }
    Ok(file)
}

fn convert(source: &Path, target: &Path) -> Result<Conversion, Failure> {
    let Some(format) = Format::of(source) else {
        let why = if source.exists() {
            "it is no config that upkeep converts"
        } else {
            "it does not exist"
        };
        return Err(Failure::refused(format!(
            "cannot convert {}: {why}\n\
             help: name a Procfile, or the config of supervisord, pm2, process-compose or an MCP client",
            foreign::shown(source)
        )));
    };
    let environment = env::vars_os().collect();
    let mut conversion = upkeep_import::convert(source, format, target, &environment)?;
    let local = conversion.vet(&environment)?;
    conversion.warnings.extend(local);
    Ok(conversion)
}

/// The file may hold the secrets of its source, so nobody can read it who could not read that.
fn write(target: &Path, text: &str, source: Option<&Path>) -> Result<(), Failure> {
    let mode =
        source.and_then(|it| fs::metadata(it).ok()).map_or(0o666, |it| it.mode() & 0o666 | 0o600);
    let cannot = |error| Failure::failed(format!("cannot write {}: {error}", target.display()));
    let mut file = match File::options().write(true).create_new(true).mode(mode).open(target) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => return Err(exists()),
        opened => opened.map_err(cannot)?,
    };
    file.write_all(text.as_bytes()).map_err(|error| {
        // Half a config would be taken for the whole, and would block the next try.
        let _ = fs::remove_file(target);
        cannot(error)
    })
}

fn exists() -> Failure {
    Failure::refused(format!(
        "{FILE_NAME} exists already, and `init` overwrites nothing\n\
         help: `upkeep init --print` shows what it would write"
    ))
}
