//! The `deploy` lane: upgrades gunicorn under load, behind a socket that upkeep holds.
//!
//! The lane runs in its own namespaces, so that the release's folder can be a small tmpfs.

mod load;

use std::fs::{self, File};
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use upkeep_core::upgrade::{Reason, Status, UpgradeRecord};

use crate::support::{Binary, Profile, Report, Upkeep, command, guard};
use crate::{namespaces, stack};

const GUNICORN: &str = "gunicorn==27.0.1";

const CONFIG: &str = r#"
[service.web]
release = "app"
run = ["./serve"]
env = { PYTHONDONTWRITEBYTECODE = "1" }
listen = PORT
ready = { http = "/" }

[release.app]
settle = "2s"
"#;

/// Each request takes 10 ms, so some are in flight whenever a worker is told to stop.
const APP: &str = r#"
import time

def app(environ, respond):
    time.sleep(0.01)
    respond("200 OK", [])
    return [b"VERSION"]
"#;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    binary: Binary,
    /// The lane is already running in its own namespaces
    #[arg(long, hide = true)]
    inside: bool,
}

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let binary = options.binary.get(Profile::Debug)?;
    if !options.inside {
        let mut inside = namespaces::in_new_namespaces()?;
        inside.args(["deploy", "--inside", "--binary"]).arg(binary);
        report.check("all of it", || command::run(&mut inside));
        return Ok(());
    }
    let app = Project::set_up(binary)?;
    app.upgrade("1", Fault::None, Status::Success)?;

    report.check("a good upgrade fails no request", || {
        load::during(app.port, &["1", "2"], || {
            app.upgrade("2", Fault::None, Status::Success).map(drop)
        })
    });
    for (promise, version, fault) in [
        ("a program that exits at start is rolled back, and fails no request", "3", Fault::Exits),
        ("nor does an app that gunicorn's workers cannot import", "4", Fault::DoesNotImport),
    ] {
        report.check(promise, || {
            load::during(app.port, &["2"], || {
                app.upgrade(version, fault, Status::RolledBack).map(drop)
            })
        });
    }
    report.check("a release that outgrows the disk fails, and the service keeps its PID", || {
        app.lacks_room(Fault::IsLarge)
    });
    let filler = app.project.join("releases/filler");
    report.check("so does any release on a disk that is full", || {
        let filled = io::copy(&mut io::repeat(0), &mut File::create(&filler)?);
        ensure!(
            filled.is_err_and(|error| error.kind() == io::ErrorKind::StorageFull),
            "it is not full"
        );
        app.lacks_room(Fault::None)
    });
    report.check("with room again, the same upgrade works", || {
        fs::remove_file(&filler)?;
        load::during(app.port, &["2", "5"], || {
            app.upgrade("5", Fault::None, Status::Success).map(drop)
        })
    });
    app.upkeep.run(&["down"]).map(drop)
}

/// What is wrong with a version.
#[derive(Clone, Copy, PartialEq)]
enum Fault {
    None,
    Exits,
    DoesNotImport,
    /// Each file fits on the disk, but all of them together do not.
    IsLarge,
}

struct Project {
    upkeep: Upkeep,
    project: PathBuf,
    port: u16,
}

impl Project {
    fn set_up(binary: PathBuf) -> Result<Self> {
        let project = guard::scratch()?.join("app");
        namespaces::mount_tmpfs(&project.join("releases"))?;
        fs::write(project.join("requirements.txt"), GUNICORN)?;
        stack::install_python_packages(&project)?;
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
        fs::write(project.join("upkeep.toml"), CONFIG.replace("PORT", &port.to_string()))?;
        Ok(Self { upkeep: Upkeep::new(binary, &project)?, project, port })
    }

    /// Packs a version as most projects do, in one top-level folder.
    fn pack(&self, version: &str, fault: Fault) -> Result<String> {
        let name = format!("app-{version}");
        let folder = self.project.join(&name);
        fs::create_dir_all(&folder)?;
        let gunicorn = self.project.join(".venv/bin/gunicorn");
        let serve = match fault {
            Fault::Exits => "echo no such setting >&2; exit 1".into(),
            _ => format!("exec '{}' --workers 2 --no-control-socket app:app", gunicorn.display()),
        };
        fs::write(folder.join("serve"), format!("#!/bin/sh\n{serve}\n"))?;
        fs::set_permissions(folder.join("serve"), fs::Permissions::from_mode(0o755))?;
        let app = if fault == Fault::DoesNotImport { "import no_such_module" } else { APP };
        fs::write(folder.join("app.py"), app.replace("VERSION", version))?;
        for part in (0..8).filter(|_| fault == Fault::IsLarge) {
            fs::write(folder.join(format!("ballast-{part}")), vec![0; 1 << 20])?;
        }
        let archive = format!("{name}.tar.gz");
        command::run(
            Command::new("tar").args(["-czf", &archive, &name]).current_dir(&self.project),
        )?;
        fs::remove_dir_all(folder)?;
        Ok(archive)
    }

    fn upgrade(&self, version: &str, fault: Fault, expected: Status) -> Result<UpgradeRecord> {
        let archive = self.pack(version, fault)?;
        let words = ["upgrade", "app", &archive, "--version", version, "--json"];
        let output = self.upkeep.command(&words).output()?;
        let said = String::from_utf8_lossy(&output.stderr);
        let record: UpgradeRecord = serde_json::from_slice(&output.stdout)
            .with_context(|| format!("no record, and {}: {said}", output.status))?;
        ensure!(record.status == expected, "{record:?}\n{said}");
        ensure!(output.status.code() == expected.exit_code().map(i32::from), "{}", output.status);
        Ok(record)
    }

    fn lacks_room(&self, fault: Fault) -> Result<()> {
        let pid = self.upkeep.node("web")?.pid.context("web does not run")?;
        load::during(self.port, &["2"], || {
            let record = self.upgrade("5", fault, Status::Failed)?;
            ensure!(record.reason == Some(Reason::DiskSpace), "{record:?}");
            let shown = self.upkeep.run(&["upgrade", "app", "--status", "--json"])?;
            ensure!(
                serde_json::from_str::<UpgradeRecord>(&shown)? == record,
                "--status says {shown}"
            );
            Ok(())
        })?;
        ensure!(self.upkeep.node("web")?.pid == Some(pid), "web was replaced");
        ensure!(!self.project.join("releases/app/versions/5").exists(), "a part of it is left");
        Ok(())
    }
}
