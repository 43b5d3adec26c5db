//! The forwarder: the process that sends nodes' output to journald, syslog or a command, as their
//! `log.forward` says. This crate is internal to upkeep and has no stable API.
//!
//! It is a client of the daemon and one of its services. It reads the log files as `upkeep logs`
//! does, so a destination that is slow or away holds up no service.
//!
//! - `job` works out from a project's state what is to be sent where.
//! - A `worker` thread follows the logs of one job, and stores how far they have been delivered.
//! - `clean` removes secrets and terminal codes from the lines.
//! - `destination` delivers one batch of lines, which `format` has put into the right form.

mod clean;
mod destination;
mod format;
mod job;
mod worker;

use std::collections::BTreeMap;
use std::time::Duration;

use upkeep_client_core::{Client, ClientExt, Principal, Result, Run, forwarder};
use upkeep_core::{Driver, RunId};
use upkeep_os::sd_notify::Notifier;
use upkeep_view::HomeView;

use self::job::Job;
use self::worker::{SharedProgress, Worker};

/// How often to look for workers that have ended, while some are about to.
const ENDING_POLL_INTERVAL: Duration = Duration::from_millis(200);

/// The workers of one project.
struct Project {
    run: Run,
    progress: SharedProgress,
    jobs: Vec<Job>,
    workers: Vec<Worker>,
    /// The jobs that take over once the present workers have ended, so that no line is sent twice.
    next_jobs: Option<Vec<Job>>,
}

impl Project {
    fn new(run: Run) -> Self {
        let progress = SharedProgress::load(&run);
        Self { run, progress, jobs: Vec::new(), workers: Vec::new(), next_jobs: None }
    }

    /// Compares the jobs with the project's state. They stay as they are if that cannot be read.
    fn update(&mut self) {
        let Ok(jobs) = job::all_of(&self.run, &self.jobs) else { return };
        if jobs != self.jobs || self.next_jobs.is_some() {
            self.workers.iter().for_each(Worker::stop);
            self.next_jobs = Some(jobs);
        }
    }

    /// Starts the next jobs if their turn has come.
    fn advance(&mut self) -> Result<()> {
        self.workers.retain(Worker::is_running);
        if let Some(jobs) = self.next_jobs.take_if(|_| self.workers.is_empty()) {
            let has_come_up = |job: &Job| !job.is_last && self.jobs.iter().any(|old| old.is_last);
            if jobs.iter().any(has_come_up) {
                self.progress.update(|progress| progress.lost_bytes = 0);
            }
            let start = |job: &Job| Worker::start(&self.run, job.clone(), self.progress.clone());
            self.workers = jobs.iter().map(start).collect::<Result<_>>()?;
            self.jobs = jobs;
        }
        Ok(())
    }

    fn has_ending_workers(&self) -> bool {
        let are_last = self.jobs.iter().any(|job| job.is_last);
        self.next_jobs.is_some() || are_last && !self.workers.is_empty()
    }

    fn is_idle(&self) -> bool {
        self.next_jobs.is_none() && self.workers.is_empty()
    }
}

/// Runs as the forwarder of `UPKEEP_HOME`, upkeep's state folder, until the daemon stops it.
pub fn main() -> Result<()> {
    upkeep_os::daemon::set_name(c"upkeep-forward");
    upkeep_os::daemon::raise_open_file_limit();
    let client = Client::from_env()?.on_behalf_of(Principal::Upkeep);
    let mut view = HomeView::open(&client);
    let mut projects = BTreeMap::new();
    update(&client, &mut projects, |_| true)?;
    Notifier::from_env().ready();
    loop {
        projects.values_mut().try_for_each(Project::advance)?;
        // With no daemon it stays, or the next daemon would report its absence as a crash.
        let has_daemon = || client.daemon().is_ok_and(|daemon| daemon.driver == Driver::Active);
        if projects.values().all(Project::is_idle) && has_daemon() {
            forwarder::stop_if(&client, || {
                update(&client, &mut projects, |_| true).is_ok()
                    && projects.values().all(Project::is_idle)
            })?;
        }
        let is_ending = projects.values().any(Project::has_ending_workers);
        let changes = view.wait(is_ending.then_some(ENDING_POLL_INTERVAL), &[])?;
        update(&client, &mut projects, |id| changes.runs.contains(id))?;
    }
}

fn update(
    client: &Client,
    projects: &mut BTreeMap<RunId, Project>,
    has_changed: impl Fn(&RunId) -> bool,
) -> Result<()> {
    let runs = client.runs()?;
    // A worker is told to stop when it is dropped.
    projects.retain(|id, _| runs.iter().any(|run| run.id() == id));
    for run in runs.into_iter().filter(|run| has_changed(run.id()) && run.is_standing()) {
        projects.entry(run.id().clone()).or_insert_with(|| Project::new(run)).update();
    }
    Ok(())
}
