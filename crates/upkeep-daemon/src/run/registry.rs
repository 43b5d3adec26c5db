//! The runs that the daemon has loaded, each with the driver that does its I/O. A run is loaded
//! when it first needs the daemon, and a task run is unloaded when it finishes.
//!
//! A project's services are in its *standing run*, and the proxies in a run of their own. A *task
//! run* is one `upkeep run`, and *leases* the services that it needs, which keeps them up.

use std::cell::RefCell;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use tokio::sync::mpsc;
use upkeep_core::alert::HomeAlarm;
use upkeep_core::{Requester, RunId, RunState, SideFileCache};
use upkeep_keeper::discovery::running_instances;
use upkeep_model::cross_run::{self, RunningTasks};
use upkeep_model::daemon_policy::OtherAddresses;
use upkeep_model::{Now, proxies};
use upkeep_store::daemon_state::recovery::RunningRecord;
use upkeep_store::side_files::SideFileDir;
use upkeep_store::{FileError, Home, RunDir, alerts, journal, pending_alarms, projects};

use super::driver::RunDriver;
use crate::error::RequestError;
use crate::handles::RunHandles;
use crate::keeper;
use crate::keeper::spawner::Spawner;
use crate::message::{Message, RunSender};
use crate::options::Options;
use crate::proxy::ProxySupervisor;

pub(crate) struct Runs {
    drivers: BTreeMap<RunId, RunDriver>,
    /// Shared with the drivers, because a command advances its own run before any other.
    running_tasks: Rc<RefCell<RunningTasks>>,
    /// Who sent the current command.
    pub requester: Option<Requester>,
    pub proxies: ProxySupervisor,
    pub home: Home,
    /// Whether to start the services that were meant to run before a reboot.
    is_boot: bool,
    spawner: Spawner,
    sender: mpsc::Sender<Message>,
}

impl Runs {
    pub fn new(options: &Options, spawner: Spawner, sender: mpsc::Sender<Message>) -> Self {
        let (drivers, running_tasks, requester) = Default::default();
        let (home, is_boot) = (options.home.clone(), options.boots);
        let proxies = ProxySupervisor::new(home.clone(), sender.clone());
        Self { drivers, running_tasks, requester, proxies, home, is_boot, spawner, sender }
    }

    pub fn get(&self, run: &RunId) -> Option<&RunDriver> {
        self.drivers.get(run)
    }

    pub fn get_mut(&mut self, run: &RunId) -> Option<&mut RunDriver> {
        self.drivers.get_mut(run)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &RunDriver> {
        self.drivers.values()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut RunDriver> {
        self.drivers.values_mut()
    }

    pub fn check_exists(&self, run: &RunId) -> Result<(), RequestError> {
        let exists = self.drivers.contains_key(run) || self.home.run(run).path().is_dir();
        let missing = || RequestError::Refused(format!("there is no run named `{run}`"));
        exists.then_some(()).ok_or_else(missing)
    }

    /// The driver of a run, which is loaded if necessary, and created if it does not exist.
    pub fn load(&mut self, now: Now, run: &RunId) -> Result<&mut RunDriver, FileError> {
        let driver = match self.drivers.entry(run.clone()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let handles = RunHandles {
                    home: self.home.clone(),
                    dir: self.home.run(run),
                    spawner: self.spawner.clone(),
                    proxies: self.proxies.handle.clone(),
                    sender: RunSender { run: run.clone(), sender: self.sender.clone() },
                };
                let running_tasks = Rc::clone(&self.running_tasks);
                entry.insert(RunDriver::adopt(now, handles, self.is_boot, running_tasks)?)
            }
        };
        driver.model.set_requester(self.requester.clone());
        Ok(driver)
    }

    pub fn load_existing(&mut self, now: Now, run: &RunId) -> Result<&mut RunDriver, RequestError> {
        self.check_exists(run)?;
        Ok(self.load(now, run)?)
    }

    /// Loads every run that needs a daemon, and records in each that the last daemon `crashed`.
    pub fn adopt_all(&mut self, mut clock: impl FnMut() -> Now, crashed: Option<RunningRecord>) {
        let runs = projects::runs(&self.home).inspect_err(|error| tracing::error!("{error}"));
        for run in runs.unwrap_or_default() {
            let now = clock();
            if needs_daemon(&self.home.run(&run))
                && let Some(driver) = self.load_or_log(now, &run)
            {
                if let Some(RunningRecord { identity, hung, .. }) = &crashed {
                    driver.model.record_daemon_crash(now, identity.pid(), *hung);
                }
                tracing::info!("supervising {run}");
            }
        }
    }

    fn load_or_log(&mut self, now: Now, run: &RunId) -> Option<&mut RunDriver> {
        let log = |error: &FileError| tracing::error!("cannot load the run {run}: {error}");
        self.load(now, run).inspect_err(log).ok()
    }

    /// Records the alarms that other processes have stored in the home, and `unstored`.
    pub fn raise_home_alarms(&mut self, now: Now, unstored: Option<HomeAlarm>) {
        let warn = |error: &FileError| tracing::warn!("{error}");
        let stored = pending_alarms::read_all(&self.home).into_iter();
        for alarm in stored.filter_map(|alarm| alarm.inspect_err(warn).ok()).chain(unstored) {
            for run in alarm.runs() {
                if self.check_exists(run).is_ok() {
                    self.load_or_log(now, run);
                }
            }
            for driver in self.iter_mut() {
                driver.model.raise_home_alarm(now, &alarm);
                driver.advance(now);
            }
            // Removed last, so that a crash repeats the alarm and does not lose it.
            let _ = pending_alarms::remove(&self.home, &alarm).inspect_err(warn);
        }
    }

    pub fn end_command(&mut self) {
        self.requester = None;
        for driver in self.iter_mut() {
            driver.files.end_command();
            driver.model.set_requester(None);
        }
    }

    /// Advances every run, and repeats that until no run affects another any more.
    pub fn advance(&mut self, now: Now, is_in_command: bool) {
        loop {
            let mut task_runs = Vec::new();
            for (run, driver) in &mut self.drivers {
                match driver.state().task_run.is_some() {
                    true => task_runs.push(run.clone()),
                    false => driver.advance(now),
                }
            }
            task_runs.into_iter().for_each(|run| self.advance_task_run(now, run));
            let have_tasks_changed = self.running_tasks.borrow_mut().take_changed();
            // A command that creates a task run takes its leases first. They must not be ended for
            // lack of a run before that command is over.
            let have_leases_ended = !is_in_command && self.end_leases(now);
            if !have_leases_ended && !have_tasks_changed {
                break;
            }
        }
        self.report_proxy_crashes(now);
        self.advance_proxies(now);
    }

    /// The proxies' run has no alerts, so each run behind a proxy gets an alarm of its own.
    fn report_proxy_crashes(&mut self, now: Now) {
        let found = self.iter().map(RunDriver::state).find(|state| proxies::is_proxy_run(state));
        let Some(state) = found else { return };
        let routes = self.iter().flat_map(|driver| &driver.routes);
        let addresses = BTreeSet::from_iter(routes.map(|route| route.endpoint.listen));
        let crashes = Vec::from_iter(
            addresses.into_iter().filter_map(|at| proxies::Crash::ongoing(state, at)),
        );
        for crash in crashes {
            for driver in self.iter_mut() {
                if driver.model.record_proxy_crash(now, crash) {
                    driver.advance(now);
                }
            }
        }
    }

    /// Stops and forgets the proxies that no route needs, and publishes the routes for the others.
    fn advance_proxies(&mut self, now: Now) {
        let mut routes = proxies::Routes::new();
        for route in self.iter().flat_map(|driver| &driver.routes) {
            routes.entry(route.endpoint.listen).or_default().push(route.clone());
        }
        let has_lost_routes = self.iter().any(|driver| proxies::has_lost_routes(&driver.model));
        let has_proxies = |driver: &&mut RunDriver| proxies::is_proxy_run(driver.state());
        let Some(driver) = self.drivers.values_mut().find(has_proxies) else {
            return self.proxies.update(now, &RunState::default(), routes);
        };
        let mut unneeded = proxies::to_stop(driver.state(), &routes);
        // A proxy may still serve routes that a journal has lost, until this daemon replaces them.
        unneeded.retain(|id| !has_lost_routes || self.proxies.has_had_routes(id));
        if !unneeded.is_empty() {
            if let Err(error) = driver.model.stop(now, &unneeded) {
                tracing::error!("cannot stop a proxy: {error}");
            }
            driver.advance(now);
        }
        driver.model.remove_unused_proxies(now, &routes);
        if driver.model.has_effects() {
            driver.advance(now);
        }
        self.proxies.update(now, driver.state(), routes);
    }

    pub fn is_proxy_run(&self, run: &RunId) -> bool {
        self.get(run).is_some_and(|driver| proxies::is_proxy_run(driver.state()))
    }

    fn advance_task_run(&mut self, now: Now, run: RunId) {
        // Taken out of the map, so that it can be changed while its project's standing run is read.
        let Some(mut driver) = self.drivers.remove(&run) else { return };
        let project = driver.state().project.as_ref();
        let standing =
            project.and_then(|project| cross_run::standing_run(&self.drivers, &project.key));
        driver.model.sync_leases(now, standing.map(|(_, model)| model));
        driver.advance(now);
        self.drivers.insert(run, driver);
    }

    /// Ends the leases of finished task runs, and returns whether there were any.
    fn end_leases(&mut self, now: Now) -> bool {
        let ended = cross_run::ended_leases(&self.drivers);
        for (standing, task_run) in &ended {
            if let Some(driver) = self.drivers.get_mut(standing) {
                driver.model.end_leases(now, task_run);
            }
        }
        !ended.is_empty()
    }

    /// Unloads the finished task runs, of which there may be thousands. An edit reloads its run.
    pub fn unload_finished(&mut self) -> Vec<RunId> {
        let is_finished = |_: &RunId, driver: &mut RunDriver| {
            let task_run = driver.state().task_run.as_ref();
            task_run.is_some_and(|task_run| task_run.ended.is_some()) && !driver.has_work()
        };
        self.drivers.extract_if(.., is_finished).map(|(run, _)| run).collect()
    }

    /// Writes the deleted files of each run again, except for runs that were deleted on purpose.
    pub fn restore_files(&mut self, now: Now, is_in_command: bool) {
        self.drivers.retain(|_, driver| is_in_command || !driver.was_deleted_while_down());
        self.iter_mut().for_each(|driver| driver.restore_files(now));
    }

    pub fn is_in_use(&self, run: &RunId) -> bool {
        self.get(run).is_some_and(RunDriver::is_in_use)
    }

    /// Moves a run's folder to the trash, and unloads the run.
    pub fn remove(&mut self, run: &RunId) -> Result<(), FileError> {
        projects::release(&self.home, run).map(|()| drop(self.drivers.remove(run)))
    }

    pub fn next_run_awaiting_leases(&self) -> Option<RunId> {
        cross_run::next_run_awaiting_leases(&self.drivers)
    }

    pub fn is_shutting_down(&self) -> bool {
        let has_work = |run: &RunDriver| run.has_work() && !proxies::is_proxy_run(run.state());
        cross_run::is_shutting_down(&self.drivers, has_work)
    }

    /// The ports and endpoints that a plan for `run` must stay clear of.
    pub fn addresses_except(&self, run: &RunId) -> OtherAddresses {
        let others = self.iter().filter(|driver| driver.id() != run);
        OtherAddresses::of(others.map(|driver| (driver.id(), driver.state())))
    }

    pub fn standing_run(&self, project_key: &str) -> Option<RunId> {
        cross_run::standing_run(&self.drivers, project_key).map(|(run, _)| run.clone())
    }

    /// The state of a project's standing run, which is read from disk if the run is not loaded.
    pub fn standing_state(&self, project_key: &str) -> Option<RunState> {
        if let Some((_, model)) = cross_run::standing_run(&self.drivers, project_key) {
            return Some(model.state().clone());
        }
        let run = projects::find(&self.home, project_key).ok()??;
        journal::load(&self.home.run(&run)).ok().map(|(state, _)| state)
    }

    /// A run's state, and its side files, which hold commands and variables. Both are empty if the
    /// run is unreadable.
    pub fn state_with_files(&self, run: &RunId) -> (RunState, SideFileCache) {
        let dir = self.home.run(run);
        let state = match self.get(run) {
            Some(driver) => driver.state().clone(),
            None => journal::load(&dir).map(|(state, _)| state).unwrap_or_default(),
        };
        let files = SideFileDir::of(&dir).load(&state);
        (state, files)
    }
}

/// Whether a run has anything to supervise, deliver or clean up. An unreadable run may have.
fn needs_daemon(dir: &RunDir) -> bool {
    let Ok((state, _)) = journal::load(dir) else { return true };
    let has_keeper = || state.instances().any(|(id, _)| keeper::is_alive(dir, id));
    // A journal that was lost or restored from a backup may lack some running instances.
    let has_unrecorded_process = || state.task_run.is_none() && !running_instances(dir).is_empty();
    let has_alert_work =
        || alerts::any_undelivered(dir, &state) || state.alerts.to_restore.is_some();
    let has_files = || SideFileDir::of(dir).stored().is_ok_and(|files| !files.is_empty());
    // A task run that is over counts its side files as deleted, but some may still be on disk.
    let has_files_to_delete = || state.has_deleted_files() && has_files();
    !state.is_down()
        || has_keeper()
        || has_unrecorded_process()
        || has_alert_work()
        || has_files_to_delete()
}
