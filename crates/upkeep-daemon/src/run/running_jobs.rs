//! Which scheduled tasks are running in which run, so that no other run starts a second copy.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use upkeep_core::{NodeName, RunId};
use upkeep_model::{Run, RunningCopy};

/// All drivers share it, since a command advances its run before the loop has looked at the others.
#[derive(Clone, Default)]
pub(crate) struct RunningJobs(Rc<RefCell<Shared>>);

#[derive(Default)]
struct Shared {
    /// Only the runs in which any is running.
    runs: BTreeMap<RunId, Jobs>,
    has_changed: bool,
}

#[derive(PartialEq)]
struct Jobs {
    project_key: String,
    tasks: BTreeSet<NodeName>,
    is_confirmed: bool,
}

impl RunningJobs {
    /// Takes note of what a run is running.
    pub fn publish(&self, run: &RunId, model: &Run) {
        let tasks = model.running_scheduled_tasks();
        let jobs = model.state().project.as_ref().filter(|_| !tasks.is_empty()).map(|project| {
            Jobs { project_key: project.key.clone(), tasks, is_confirmed: model.is_recovered() }
        });
        let mut shared = self.0.borrow_mut();
        if shared.runs.get(run) != jobs.as_ref() {
            shared.has_changed = true;
            shared.runs.remove(run);
            shared.runs.extend(jobs.map(|jobs| (run.clone(), jobs)));
        }
    }

    /// Tells a run what the other runs of its project are running.
    pub fn inform(&self, run: &RunId, model: &mut Run) {
        let key = model.state().project.as_ref().map(|project| &project.key);
        let mut copies = BTreeMap::new();
        for (other, jobs) in &self.0.borrow().runs {
            if other != run && Some(&jobs.project_key) == key {
                let copy = RunningCopy { run: other.clone(), is_confirmed: jobs.is_confirmed };
                copies.extend(jobs.tasks.iter().map(|task| (task.clone(), copy.clone())));
            }
        }
        model.set_running_copies(copies);
    }

    /// Whether anything has changed since the last call, so that the runs must be told again.
    pub fn take_changed(&self) -> bool {
        std::mem::take(&mut self.0.borrow_mut().has_changed)
    }
}
