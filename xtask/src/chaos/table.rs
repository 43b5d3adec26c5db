//! Identifies the chaos lane's processes from `/proc`, without asking upkeep, and compares them
//! with `status`.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use upkeep_core::{Driver, State, Status};
use upkeep_os::process::{Identity, Snapshot};

use super::service;
use crate::support::{guard, procfs};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Role {
    Daemon,
    Template,
    JobRunner,
    Watchdog,
    Keeper(String),
    Service(String),
    /// A service's child, with its parent's PID.
    Child(u32),
}

#[derive(Debug, Clone)]
pub struct Row {
    pub role: Role,
    pub identity: Identity,
}

/// A snapshot of the lane's processes, without CLI commands and probes.
pub struct Table(pub Vec<Row>);

impl Role {
    pub fn is_upkeep(&self) -> bool {
        !matches!(self, Self::Service(_) | Self::Child(_))
    }

    fn of(process: &Snapshot) -> Option<Self> {
        match process.name.as_str() {
            "upkeep-template" => Some(Self::Template),
            // Version 0.1.0 calls a job runner `upkeep-errand`.
            "upkeep-job" | "upkeep-errand" => Some(Self::JobRunner),
            "upkeep-watchdog" => Some(Self::Watchdog),
            "upkeep-keeper" => {
                let lock =
                    procfs::open_files(process.pid).find(|path| path.ends_with("keeper.lock"));
                let name = || Some(lock?.parent()?.file_name()?.to_str()?.to_owned());
                Some(Self::Keeper(name().unwrap_or_default()))
            }
            service::CHILD => Some(Self::Child(process.parent)),
            _ => match procfs::arguments(process.pid).as_slice() {
                [_, first, second, ..] if first == "daemon" && second == "run" => {
                    Some(Self::Daemon)
                }
                // Before it execs, a service's child has the same arguments, but is not a session
                // leader.
                [_, first, name, ..]
                    if first == service::COMMAND && process.session == process.pid =>
                {
                    Some(Self::Service(name.clone()))
                }
                _ => None,
            },
        }
    }
}

impl Row {
    pub fn of(process: &Snapshot) -> Option<Self> {
        let identity =
            Identity::of(process.pid).ok().filter(|identity| identity.describes(process))?;
        Some(Self { role: Role::of(process)?, identity })
    }

    pub fn pid(&self) -> u32 {
        self.identity.pid()
    }
}

impl Table {
    pub fn read() -> Self {
        Self(guard::processes().iter().filter_map(Row::of).collect())
    }

    pub fn all(&self, wanted: impl Fn(&Role) -> bool) -> Vec<Row> {
        self.0.iter().filter(|row| wanted(&row.role)).cloned().collect()
    }

    pub fn one(&self, role: &Role) -> Result<Row> {
        match self.all(|other| other == role).as_slice() {
            [row] => Ok(row.clone()),
            rows => bail!("there are {} of {role:?}: {rows:?}", rows.len()),
        }
    }

    /// Checks that each service has exactly the process that `status` reports, if any.
    pub fn agrees_with(&self, status: &Status) -> Result<()> {
        for node in &status.nodes {
            let role = Role::Service(node.name.to_string());
            let pids: Vec<_> = self.all(|other| *other == role).iter().map(Row::pid).collect();
            ensure!(pids == node.pid.as_slice(), "its processes are {pids:?}, but {node:?}");
            ensure!(node.pid.is_some() || node.state != State::Running, "no process, but {node:?}");
        }
        Ok(())
    }

    /// Checks that upkeep has fully recovered: every expected process exists, and no other.
    pub fn check_recovered(&self, status: &Status) -> Result<()> {
        ensure!(status.driver == Some(Driver::Active), "the daemon is {:?}", status.driver);
        self.agrees_with(status)?;
        self.one(&Role::Template)?;
        let spares: BTreeSet<PathBuf> =
            procfs::open_files(self.one(&Role::Daemon)?.pid()).collect();
        for node in &status.nodes {
            let name = node.name.to_string();
            ensure!(node.state == State::Running, "not running: {node:?}");
            let keeper = self.one(&Role::Keeper(name.clone()))?.pid();
            ensure!(node.keeper_pid == Some(keeper), "its keeper is {keeper}, but {node:?}");
            let main = self.one(&Role::Service(name.clone()))?;
            ensure!(service::printed(&name, main.identity) > 0, "{name} has printed nothing");
            let stdout = fs::read_link(format!("/proc/{}/fd/1", main.pid()))?;
            ensure!(spares.contains(&stdout), "the daemon holds no spare of {name}'s pipes");
        }
        for Row { role, identity } in &self.0 {
            let is_orphan = match role {
                Role::Child(parent) => !status.nodes.iter().any(|node| node.pid == Some(*parent)),
                Role::Keeper(name) => name.is_empty(),
                _ => false,
            };
            ensure!(!is_orphan, "an orphan: {role:?} with pid {}", identity.pid());
        }
        Ok(())
    }
}
