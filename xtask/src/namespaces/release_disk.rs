//! Makes a release's disk run out of space or inodes in the middle of an upgrade.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::Value;

use super::Sandbox;
use crate::support::{Report, command, eventually};

const CONFIG: &str = r#"
    [service.api]
    release = "app"
    run = ["./api"]
    ready = { output = "serving" }

    [release.app]
    settle = "200ms"
"#;

const SERVE: &str = "echo serving; exec sleep 100000";
const USE_ALL_SPACE: &str = "cat /dev/zero > ../../../filler/bytes";
const USE_ALL_INODES: &str = "n=0; while touch ../../../filler/$n; do n=$((n + 1)); done";

pub(super) fn run(sandbox: &Sandbox, report: &mut Report) -> Result<()> {
    let disk = sandbox.project.join("releases");
    fs::create_dir(&disk)?;
    mount(&disk, "size=8m,nr_inodes=64")?;
    sandbox.write("upkeep.toml", CONFIG)?;
    upgrade(sandbox, 0, "1", SERVE)?;

    report.check("with the disk full, the record says how the upgrade ended", || {
        upgrade(sandbox, 0, "2", &format!("{USE_ALL_SPACE}; {SERVE}"))?;
        agrees(sandbox, "SUCCESS", "2")
    });
    report.check("with the disk full, a version that fails is rolled back", || {
        upgrade(sandbox, 0, "3", SERVE)?;
        upgrade(sandbox, 4, "4", &format!("{USE_ALL_SPACE}; exit 3"))?;
        agrees(sandbox, "ROLLED_BACK", "3")
    });
    report.check("out of inodes, a version that fails is rolled back, and stays so", || {
        upgrade(sandbox, 4, "5", &format!("{USE_ALL_INODES}; exit 3"))?;
        agrees(sandbox, "ROLLED_BACK", "3")?;
        sandbox.exits(0, &["restart", "api"])?;
        agrees(sandbox, "ROLLED_BACK", "3")
    });
    report.check("a folder that took no writes is put right once it does", || {
        // A mount with a file open for writing cannot be remounted read-only, so bind a read-only
        // mount over it.
        let cover = "cd /; mount --bind \"$R\" \"$R\"; mount -o remount,bind,ro \"$R\"";
        upgrade(sandbox, 9, "6", &format!("R='{}'; {cover}; exit 3", disk.display()))?;
        command::run(Command::new("umount").arg("--lazy").arg(&disk))?;
        eventually(|| agrees(sandbox, "ROLLBACK_CRITICAL_FAILED", "3"))?;
        sandbox.exits(0, &["restart", "api"])?;
        agrees(sandbox, "ROLLBACK_CRITICAL_FAILED", "3")
    });
    Ok(())
}

fn mount(dir: &Path, limits: &str) -> Result<()> {
    command::run(Command::new("mount").args(["-t", "tmpfs", "-o", limits, "tmpfs"]).arg(dir))
}

/// Frees the disk, upgrades to a version that runs `script`, and expects exit code `code`.
fn upgrade(sandbox: &Sandbox, code: i32, version: &str, script: &str) -> Result<()> {
    let (filler, source) = (sandbox.project.join("releases/filler"), sandbox.project.join("build"));
    if filler.exists() {
        fs::remove_dir_all(&filler)?;
    }
    fs::create_dir(filler)?;
    fs::create_dir_all(&source)?;
    fs::write(source.join("api"), format!("#!/bin/sh\n{script}\n"))?;
    fs::set_permissions(source.join("api"), Permissions::from_mode(0o755))?;
    sandbox.exits(code, &["upgrade", "app", "build", "--version", version]).map(drop)
}

/// Checks that the upgrade record, the `current` link and `upkeep status` agree.
fn agrees(sandbox: &Sandbox, status: &str, version: &str) -> Result<()> {
    let folder = sandbox.project.join("releases/app");
    let record: Value = serde_json::from_slice(&fs::read(folder.join("last-upgrade.json"))?)?;
    ensure!(record["status"] == status, "the record is {record}");
    let link = fs::read_link(folder.join("current"))?;
    ensure!(link.ends_with(version), "`current` names {}", link.display());
    let said: Value = serde_json::from_str(&sandbox.upkeep.run(&["status", "--json"])?)?;
    ensure!(said["releases"][0]["current"] == version, "`status` says {said}");
    let running = &said["nodes"][0]["version"];
    ensure!(running.is_null() || running == version, "`status` says {said}");
    Ok(())
}
