//! Putting the daemon under a service manager, and taking it out again. Services run throughout.

use std::{fmt::Display, fs, path::Path};

use upkeep_manager::{Fault, Installation, Scope};
use upkeep_os::{
    account::{self, Account},
    lock::Lock,
    privilege, process,
};
use upkeep_store::installation;

use super::{launcher::await_managed, wake};
use crate::{Client, DaemonStatus, Error};

/// What an install has come to.
#[derive(Debug)]
pub struct Installed {
    /// The daemon that the manager has started.
    pub daemon: DaemonStatus,
    /// Why services that ran already are not the manager's, and will be ended with their session.
    pub unclaimed: Option<String>,
}

impl Client {
    /// How the daemon is installed, if it is.
    #[doc(hidden)]
    pub fn installation(&self) -> Result<Option<Installation>, Error> {
        installation::read(&self.home).map_err(|error| {
            Error::failed(format!("{error}\nhelp: `upkeep daemon install` writes it anew"))
        })
    }

    /// The installation, with all that is wrong with it as seen from the binary at `this`.
    #[doc(hidden)]
    pub fn inspect_installation(
        &self,
        this: &Path,
    ) -> Result<Option<(Installation, Vec<Fault>)>, Error> {
        Ok(self.installation()?.map(|it| {
            let faults = it.faults(this);
            (it, faults)
        }))
    }

    /// Makes `wanted` true. If a first install fails, it is undone.
    #[doc(hidden)]
    pub fn install(&self, wanted: &Installation) -> Result<Installed, Error> {
        let owner = Owner::of(wanted, "install")?;
        let before = owner.does(|| Ok(self.installation().unwrap_or(None)))?;
        check(wanted, before.as_ref(), &owner)?;
        let turn = owner.does(|| self.take_turn())?;
        let had_daemon = owner.does(|| self.daemon())?.running;
        self.hand_over(wanted, before.as_ref(), &owner).inspect_err(|_| {
            if before.is_none() {
                // The first error is the one worth reporting.
                let _ = wanted.disable();
                let _ = self.remove(wanted, &owner);
                drop(turn);
                if had_daemon && owner.is_us {
                    let _ = wake(self);
                }
            }
        })
    }

    /// Undoes an install. A daemon that ran is replaced by one that runs on demand.
    #[doc(hidden)]
    pub fn uninstall(&self, installed: &Installation) -> Result<(), Error> {
        let owner = Owner::of(installed, "uninstall")?;
        let units = installed.units();
        refuse_if_displaced(installed)?;
        let reached = installed.reach();
        if reached.is_err() && units.iter().all(|unit| !unit.path.exists()) {
            return owner.does(|| Ok(installation::remove(&self.home)?));
        }
        reached.map_err(|cause| unreachable(installed, cause))?;

        let turn = owner.does(|| self.take_turn())?;
        let had_daemon = owner.does(|| self.daemon())?.running;
        // A manager that has lost the unit would end all that the daemon started.
        units.iter().filter(|unit| !unit.path.exists()).try_for_each(installation::write_unit)?;
        installed.disable().map_err(Error::failed)?;
        self.remove(installed, &owner)?;
        drop(turn);
        if had_daemon && owner.is_us {
            wake(self)?;
        }
        Ok(())
    }

    /// Keeps other commands from starting a daemon meanwhile.
    pub(super) fn take_turn(&self) -> Result<Lock, Error> {
        self.home.create()?;
        let path = self.home.start_lock();
        Lock::acquire(&path)
            .map_err(|cause| Error::failed(format!("cannot lock {}: {cause}", path.display())))
    }

    fn hand_over(
        &self,
        wanted: &Installation,
        before: Option<&Installation>,
        owner: &Owner,
    ) -> Result<Installed, Error> {
        let units = wanted.units();
        let is_written = units
            .iter()
            .all(|unit| fs::read(&unit.path).is_ok_and(|text| text == unit.text.as_bytes()));
        units.iter().try_for_each(installation::write_unit)?;
        wanted.enable().map_err(Error::failed)?;
        let running = owner.does(|| {
            installation::write(&self.home, wanted)?;
            self.daemon()
        })?;
        let is_current = running.version.as_deref() == Some(env!("CARGO_PKG_VERSION"));
        if !(is_written && is_current && before == Some(wanted) && running.manager.is_some()) {
            owner.does(|| self.end_daemon(None))?;
            // The manager would take a start for done while it has yet to see that one end.
            let _ = wanted.stop();
        }

        let did_not_start = |cause: &dyn Display| {
            Error::failed(format!(
                "{} did not start the daemon: {cause}\nhelp: see `upkeep daemon logs`",
                wanted.manager
            ))
        };
        wanted.start().map_err(|cause| did_not_start(&cause))?;
        let (daemon, pids) = owner.does(|| {
            await_managed(&self.home)?.ok_or_else(|| did_not_start(&"none answers"))?;
            Ok((self.daemon()?, self.kept_processes()))
        })?;
        let claim = if pids.is_empty() { Ok(()) } else { wanted.claim(&pids) };
        Ok(Installed { daemon, unclaimed: claim.err().map(|error| error.to_string()) })
    }

    /// Every keeper and what it keeps, parents first, so that no child is born outside meanwhile.
    fn kept_processes(&self) -> Vec<u32> {
        let runs = self.runs().unwrap_or_default();
        let nodes = runs.iter().filter_map(|run| run.status().ok()).flat_map(|status| status.nodes);
        let roots = nodes.flat_map(|node| [node.keeper_pid, node.pid]).flatten();
        let all = roots.flat_map(|pid| [pid].into_iter().chain(process::descendants(pid)));
        let mut seen = std::collections::BTreeSet::new();
        all.filter(|pid| seen.insert(*pid) && privilege::may_signal(*pid)).collect()
    }

    fn remove(&self, installed: &Installation, owner: &Owner) -> Result<(), Error> {
        installed.units().iter().try_for_each(installation::remove_unit)?;
        owner.does(|| Ok(installation::remove(&self.home)?))?;
        installed.forget().map_err(Error::failed)
    }
}

/// Every refusal, before anything has changed.
fn check(wanted: &Installation, before: Option<&Installation>, owner: &Owner) -> Result<(), Error> {
    let paths = |it: &Installation| Vec::from_iter(it.units().into_iter().map(|unit| unit.path));
    if let Some(before) = before.filter(|before| paths(before) != paths(wanted)) {
        return Err(Error::refused(format!(
            "this home's daemon is installed already, as {}\nhelp: run `{}` first; services keep running",
            paths(before)[0].display(),
            before.command("uninstall")
        )));
    }
    refuse_if_displaced(wanted)?;
    if !owner.does(|| Ok(wanted.can_run()))? {
        return Err(Error::refused(format!(
            "{} cannot run {}\nhelp: copy it to /usr/local/bin, and install from there",
            wanted.user, wanted.program
        )));
    }
    wanted.reach().map_err(|cause| unreachable(wanted, cause))
}

fn refuse_if_displaced(it: &Installation) -> Result<(), Error> {
    match it.units().iter().find(|unit| it.is_displaced(unit)) {
        Some(unit) => Err(Error::refused(format!(
            "upkeep did not write {} for this home\nhelp: move it out of the way",
            unit.path.display()
        ))),
        None => Ok(()),
    }
}

fn unreachable(it: &Installation, cause: impl Display) -> Error {
    let fault = Fault::Unreachable { cause: cause.to_string() };
    Error::refused(format!("{fault}\nhelp: {}", it.remedy(&fault)))
}

/// The user whose home it is. Root does nothing there with its own rights.
struct Owner {
    account: Account,
    is_us: bool,
}

impl Owner {
    /// Refuses a caller who may not change the installation.
    fn of(it: &Installation, verb: &str) -> Result<Self, Error> {
        let us = account::resolve(None, None).map_err(Error::failed)?;
        let is_us = us.uid == it.uid;
        let (needed, is_allowed) = match it.scope {
            Scope::System => ("root".into(), account::is_root()),
            Scope::User { .. } => (it.user.to_string(), is_us),
        };
        if !is_allowed {
            return Err(Error::refused(format!(
                "only {needed} can {verb} this daemon\nhelp: run `{}`",
                it.command(verb)
            )));
        }
        let account =
            if is_us { us } else { account::find(&it.uid.to_string()).map_err(Error::refused)? };
        Ok(Self { account, is_us })
    }

    fn does<T>(&self, work: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
        let failed = |cause| Error::failed(format!("cannot act as {}: {cause}", self.account.name));
        privilege::act_as(&self.account, work).map_err(failed)?
    }
}
