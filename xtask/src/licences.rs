//! The `licences` lane: checks the dependencies against `deny.toml` with `cargo deny`.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::support::{self, Report, command, guard};

const PROGRAM: &str = "cargo-deny";

pub fn run(report: &mut Report) -> Result<()> {
    let mut program = PathBuf::from(PROGRAM);
    if command::output(Command::new(PROGRAM).arg("--version")).is_err() {
        let prefix = guard::scratch()?.join(PROGRAM);
        let mut fetch = Command::new("micromamba");
        fetch.args(["create", "--yes", "--channel", "conda-forge", PROGRAM, "--prefix"]);
        command::output(fetch.arg(&prefix))
            .context("this lane needs `cargo install cargo-deny`, or micromamba to fetch it")?;
        program = prefix.join("bin").join(PROGRAM);
    }
    report.check("each dependency has an allowed licence, and none is banned", || {
        let mut deny = Command::new(program);
        command::run(deny.current_dir(support::workspace()).args(["check", "licenses", "bans"]))
    });
    Ok(())
}
