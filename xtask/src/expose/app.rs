//! A project whose release is a small app on Express or on uvicorn.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use upkeep_core::upgrade::{Status, UpgradeRecord};

use crate::mcp::kit::Kit;
use crate::support::{Upkeep, guard};

pub struct Server {
    pub name: &'static str,
    run: &'static str,
    file: &'static str,
    source: &'static str,
}

pub const EXPRESS: Server =
    Server { name: "Express", run: "node app.js", file: "app.js", source: include_str!("app.js") };

pub const UVICORN: Server = Server {
    name: "uvicorn",
    run: "uvicorn app:app --port $PORT --lifespan off --no-access-log",
    file: "app.py",
    source: include_str!("app.py"),
};

/// What is wrong with a version. The apps know these names.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fault {
    None,
    Exits,
    /// `/smoke` answers with 500.
    FailsVerify,
    /// `/healthz` and `/smoke` pass, and every page answers with 500.
    Answers500,
}

pub struct App {
    pub upkeep: Upkeep,
    pub folder: PathBuf,
    server: &'static Server,
}

impl App {
    /// Writes a config that ends with the table of the service `web`, and then `more`.
    pub fn new(
        binary: &Path,
        kit: &Kit,
        server: &'static Server,
        name: &str,
        more: &str,
    ) -> Result<Self> {
        let folder = guard::scratch()?.join(name);
        fs::create_dir_all(folder.join("build"))?;
        let web = format!("release = 'app'\nrun = '{}'\nready.http = '/healthz'", server.run);
        fs::write(
            folder.join("upkeep.toml"),
            format!("{}[service.web]\n{web}\n{more}", kit.env()),
        )?;
        Ok(Self { upkeep: Upkeep::new(binary.into(), &folder)?, folder, server })
    }

    /// Upgrades to a new version, which must be rolled back if it has a fault.
    pub fn upgrade(&self, version: &str, fault: Fault) -> Result<UpgradeRecord> {
        let source = self.server.source.replace("FAULT", &format!("{fault:?}"));
        fs::write(self.folder.join("build").join(self.server.file), source)?;
        let words = ["upgrade", "app", "build", "--version", version, "--json"];
        let output = self.upkeep.command(&words).output()?;
        let said = String::from_utf8_lossy(&output.stderr);
        let record: UpgradeRecord = serde_json::from_slice(&output.stdout)
            .with_context(|| format!("no record, and {}: {said}", output.status))?;
        let expected = if fault == Fault::None { Status::Success } else { Status::RolledBack };
        ensure!(record.status == expected, "{record:?}\n{said}");
        Ok(record)
    }

    /// Restarts `web`, and checks that none of its processes is the same afterwards.
    pub fn restart(&self) -> Result<()> {
        let pids = || -> Result<Vec<u32>> {
            let nodes = self.upkeep.status()?.nodes.into_iter();
            let replicas = nodes.filter(|node| node.name.node().as_str() == "web");
            replicas.map(|node| node.pid.context("web does not run")).collect()
        };
        let old = pids()?;
        self.upkeep.run(&["restart", "web"])?;
        ensure!(pids()?.iter().all(|pid| !old.contains(pid)), "a process was not replaced");
        Ok(())
    }
}
