//! The methods of [`Instances`], which does the I/O for a run's instances, that look up and store a
//! task's cached result. The files are read on another thread. An incarnation is one attempt.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use upkeep_core::{
    EnvLayers, InheritEnv, InstanceId, Kind, SecretValues, StartFailure, mentioned_variables,
};
use upkeep_files::{Attempt, Digest, RecordDir, TaskCache, TaskFiles};
use upkeep_model::Input;
use upkeep_model::task_cache::is_uncached_task;

use super::secrets::read_and_mask;
use super::tasks::TaskKind;
use super::{Context, Instances};
use crate::blocking;
use crate::launch_context::ContextError;
use crate::message::{CacheCheck, RunMessage};

impl Instances {
    /// Reads the task's secrets first, since a new value is a change. Its launch gets the same values.
    pub(super) fn check_cache(&mut self, cx: &mut Context, check: CacheCheck) {
        let reads = self.due_secret_reads(cx, &check.id, check.incarnation).unwrap_or_default();
        if reads.is_empty() {
            return self.look_up_result(cx, &check);
        }
        let (id, handles) = (check.id.clone(), self.handles.clone());
        self.tasks.spawn(&id, TaskKind::Cache, async move {
            let result = read_and_mask(&handles, &check.id, &reads).await;
            handles.sender.send(RunMessage::SecretsReadForCache(check, result)).await;
            None
        });
    }

    pub fn on_secrets_read_for_cache(
        &mut self,
        cx: &mut Context,
        check: CacheCheck,
        result: Result<SecretValues, StartFailure>,
    ) {
        let (id, incarnation) = (&check.id, check.incarnation);
        let is_current =
            cx.state().current(id).is_some_and(|current| current.number == incarnation);
        // If the model has repeated the check, the other read may have finished first.
        if !is_current || self.secrets.are_for(id, incarnation) {
            return;
        }
        match result {
            Ok(values) => {
                self.secrets.set(id, incarnation, values);
                self.look_up_result(cx, &check);
            }
            Err(failure) => cx.input(id, Input::LaunchFailed { incarnation, failure }),
        }
    }

    fn look_up_result(&mut self, cx: &mut Context, check: &CacheCheck) {
        let CacheCheck { ref id, incarnation, may_reuse } = *check;
        let checked = move |is_hit| Input::CacheChecked { incarnation, is_hit };
        // The launch meets the same error, and reports it.
        let (Ok(cache), Ok(settings)) = (self.task_cache(cx, id), self.settings_digest(cx, id))
        else {
            return cx.input(id, checked(false));
        };
        let attempt = Attempt {
            id: self.attempt_id(cx, id),
            settings,
            needs: cx.model.need_versions(id),
            may_reuse,
            is_for_services: cx.state().task_run.is_none(),
        };
        // After an error the task runs, and storing its result says what is wrong.
        self.use_cache(id, cache, move |cache| checked(cache.begin(&attempt).unwrap_or(false)));
    }

    pub(super) fn store_result(&mut self, cx: &mut Context, id: &InstanceId, incarnation: u64) {
        let stored = move |result| Input::ResultStored { incarnation, result };
        let (attempt, home) = (self.attempt_id(cx, id), self.handles.home.clone());
        match self.task_cache(cx, id) {
            Ok(cache) => self.use_cache(id, cache, move |cache| {
                upkeep_files::remove_unused_results(&home);
                stored(cache.finish(attempt).map_err(|error| error.to_string()))
            }),
            Err(error) => cx.input(id, stored(Err(error.to_string()))),
        }
    }

    /// Before a task without `inputs` is launched, ends the results of the tasks that need it.
    pub(super) fn outdate_results(
        &self,
        cx: &Context,
        id: &InstanceId,
    ) -> Result<(), ContextError> {
        let state = cx.state();
        let Some(project) = state.project.as_ref().filter(|_| is_uncached_task(state, id)) else {
            return Ok(());
        };
        let forgotten = RecordDir::of(&self.handles.home, &project.key, id.node()).forget();
        forgotten.map_err(|error| ContextError::Spec(error.to_string()))
    }

    fn use_cache(
        &mut self,
        id: &InstanceId,
        cache: TaskCache,
        work: impl FnOnce(&TaskCache) -> Input + Send + 'static,
    ) {
        let cancellation = SetOnDrop(cache.cancellation());
        self.tasks.spawn(id, TaskKind::Cache, async move {
            let _cancellation = cancellation;
            Some(blocking::run(move || work(&cache)).await)
        });
    }

    fn task_cache(&self, cx: &mut Context, id: &InstanceId) -> Result<TaskCache, ContextError> {
        let (state, home) = (cx.model.state(), &self.handles.home);
        let project = state.project.as_ref().ok_or_else(|| ContextError::Incomplete(id.clone()))?;
        let EnvLayers { specs, spec, .. } = cx.files.layers(state, id)?;
        Ok(TaskCache::new(home, &project.key, id.node(), TaskFiles::new(home, &specs.dir, &spec)))
    }

    /// The time tells apart two runs that had the same name, one after the other.
    fn attempt_id(&self, cx: &Context, id: &InstanceId) -> Digest {
        let current = cx.state().current(id).map(|current| (current.number, current.since));
        Digest::of(&(self.handles.dir.id(), current))
    }

    /// Covers how the task would be launched, apart from the variables that it merely inherits.
    fn settings_digest(
        &mut self,
        cx: &mut Context,
        id: &InstanceId,
    ) -> Result<Digest, ContextError> {
        let (layers, context) =
            (cx.files.layers(cx.model.state(), id)?, self.launch_context(cx, id)?);
        let task = cx.state().definition(id).ok_or_else(|| ContextError::Incomplete(id.clone()))?;
        let launch = context.launch_main(Kind::Task, &task.policy)?;
        let names = declared_variables(&layers).into_iter();
        let variables = BTreeMap::from_iter(names.map(|name| (name, launch.env.get(name))));
        let account = (&context.spec.user, &context.spec.group, launch.umask);
        Ok(Digest::of(&(&launch.argv, &launch.dir, variables, account, &task.policy.success_codes)))
    }
}

/// The variables that the config or `-e` sets, that `inherit_env` lists, or that `run` names.
fn declared_variables(layers: &EnvLayers) -> Vec<&OsStr> {
    let EnvLayers { specs, spec, .. } = layers;
    let assigned = specs.env.iter().chain(&spec.env).map(|assignment| OsStr::new(&assignment.name));
    let mut names = Vec::from_iter(assigned.chain(specs.overrides.iter().map(|(name, _)| name)));
    if let InheritEnv::Only(listed) = &spec.inherit_env {
        names.extend(listed.iter().map(OsStr::new));
    }
    // A list of words can hold a script too, as in `["bash", "-c", "make $TARGET"]`.
    names.extend(spec.run.texts().into_iter().flat_map(mentioned_variables).map(OsStr::new));
    names
}

/// Tells the thread that reads the files to give up, once nobody waits for its answer.
struct SetOnDrop(Arc<AtomicBool>);

impl Drop for SetOnDrop {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}
