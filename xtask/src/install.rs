//! The `install` lane: installs the committed source with `cargo install`, and runs the example
//! outside the checkout.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::example;
use crate::support::{self, Report, Upkeep, command, guard};

const VERSION: &str = env!("CARGO_PKG_VERSION");

pub fn run(report: &mut Report) -> Result<()> {
    let scratch = guard::scratch()?;
    let url = format!("file://{}", scratch.join("clone").display());
    let mut clone = Command::new("git");
    command::output(clone.arg("clone").arg(support::workspace()).arg(scratch.join("clone")))?;
    command::run(
        Command::new("cp").arg("-R").arg(scratch.join("clone/examples/shop")).arg(&scratch),
    )?;

    println!("from git");
    try_out(report, "git", cargo("install")?.args(["--locked", "--git", &url, "upkeep"]))?;

    println!("from packages");
    let mut package = cargo("package")?;
    command::output(
        package.args(["--workspace", "--no-verify"]).current_dir(scratch.join("clone")),
    )?;
    let mut install = cargo("install")?;
    for entry in fs::read_dir(scratch.join("clone/crates"))? {
        let name = entry?.file_name().to_string_lossy().into_owned();
        let archive = support::target_folder()?.join(format!("package/{name}-{VERSION}.crate"));
        let folder = scratch.join(format!("{name}-{VERSION}"));
        match name.as_str() {
            "upkeep-testkit" => continue,
            "upkeep" => install.arg("--path").arg(&folder),
            // The unpacked packages stand in for the registry.
            _ => install.arg("--config").arg(format!("patch.crates-io.{name}.path={folder:?}")),
        };
        command::run(Command::new("tar").arg("-xzf").arg(archive).current_dir(&scratch))?;
    }
    try_out(report, "packages", &mut install)
}

/// A cargo command that shares the checkout's target folder, so most dependencies are not rebuilt.
fn cargo(verb: &str) -> Result<Command> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo
        .arg(verb)
        .arg("--target-dir")
        .arg(support::target_folder()?)
        .current_dir(guard::scratch()?);
    support::remove_cargo_variables(&mut cargo);
    Ok(cargo)
}

fn try_out(report: &mut Report, name: &str, install: &mut Command) -> Result<()> {
    let root = guard::scratch()?.join(name);
    command::output(install.arg("--debug").arg("--root").arg(&root))?;
    report.check("only `upkeep` is installed", || {
        let programs = names_in(&root.join("bin"))?;
        ensure!(programs == ["upkeep"], "{programs:?}");
        Ok(())
    });
    let shop = guard::scratch()?.join("shop");
    example::check(report, &Upkeep::new(root.join("bin/upkeep"), &shop)?, &shop)?;
    Ok(fs::remove_dir_all(guard::scratch()?.join("home"))?)
}

fn names_in(folder: &Path) -> Result<Vec<String>> {
    let entries = fs::read_dir(folder)?.flatten();
    Ok(entries.map(|entry| entry.file_name().to_string_lossy().into()).collect())
}
