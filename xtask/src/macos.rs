//! The `macos` lane: type-checks and lints upkeep and its tests for macOS. Nothing is linked or
//! run.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, iter};

use anyhow::{Context, Result};

use crate::support::{self, Report, command};

const TARGET: &str = "aarch64-apple-darwin";
/// A Rust version for which conda-forge has both the compiler and the target's standard library.
const RELEASE: &str = "1.96.0";

/// A fake C compiler. ring's C code needs Apple's headers, but a type check links nothing, so empty
/// object files are enough.
const STAND_IN_CC: &str = r#"#!/bin/sh
[ "$1" != "-?" ] || exit 1 # Only Microsoft's compiler takes this.
while [ $# -gt 1 ]; do
    if [ "$1" = -o ]; then : >"$2"; fi
    shift
done
"#;

pub fn run(report: &mut Report) -> Result<()> {
    // Use a separate target folder, because a different compiler would invalidate the usual one.
    let folder = support::target_folder()?.join("macos");
    fs::create_dir_all(&folder)?;
    let mut cargo = if has_target() { Command::new(env!("CARGO")) } else { conda_cargo(&folder)? };
    support::remove_cargo_variables(&mut cargo);
    cargo.current_dir(support::workspace()).env("CARGO_TARGET_DIR", &folder);
    if cfg!(not(target_os = "macos")) {
        cargo.env(format!("CC_{}", TARGET.replace('-', "_")), stand_in_cc(&folder)?);
    }
    cargo.args(["clippy", "--locked", "--workspace", "--all-targets", "--target", TARGET]);
    // xtask itself supports only Linux.
    cargo.args(["--exclude", "xtask", "--keep-going", "--", "-D", "warnings"]);
    report.check("every crate and test passes clippy for macOS", || command::run(&mut cargo));
    Ok(())
}

fn has_target() -> bool {
    let mut rustc = Command::new("rustc");
    command::output(rustc.args(["--print", "target-libdir", "--target", TARGET]))
        .is_ok_and(|folder| Path::new(folder.trim_end()).is_dir())
}

/// Installs conda-forge's toolchain under `folder`, unless it is already there.
fn conda_cargo(folder: &Path) -> Result<Command> {
    let prefix = folder.join(format!("rust-{RELEASE}"));
    let complete = prefix.join("complete");
    if !complete.exists() {
        // micromamba refuses a folder left by an interrupted installation.
        let _ = fs::remove_dir_all(&prefix);
        let mut micromamba = Command::new("micromamba");
        micromamba.args(["create", "--yes", "--quiet", "--channel", "conda-forge", "--prefix"]);
        micromamba.arg(&prefix);
        micromamba.args([format!("rust={RELEASE}"), format!("rust-std-{TARGET}={RELEASE}")]);
        command::run(&mut micromamba).with_context(|| {
            format!("this lane needs `rustup target add {TARGET}`, or else micromamba")
        })?;
        fs::write(complete, "")?;
    }
    let (bin, path) = (prefix.join("bin"), env::var_os("PATH").unwrap_or_default());
    // Run `cargo-clippy` directly, because `cargo clippy` may prefer the copy in `CARGO_HOME`.
    let mut cargo = Command::new(bin.join("cargo-clippy"));
    cargo.env("PATH", env::join_paths(iter::once(bin).chain(env::split_paths(&path)))?);
    cargo.env_remove("CARGO").env_remove("LD_LIBRARY_PATH");
    Ok(cargo)
}

fn stand_in_cc(folder: &Path) -> Result<PathBuf> {
    let path = folder.join("cc");
    fs::write(&path, STAND_IN_CC)?;
    fs::set_permissions(&path, fs::Permissions::from_mode(0o755))?;
    Ok(path)
}
