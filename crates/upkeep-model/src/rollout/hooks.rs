//! The `before_stop` and `after_ready` commands that this daemon has started for a node's rollout.

use std::collections::BTreeMap;

use upkeep_core::InstanceId;

use crate::Hook;

/// A hook, and the incarnation that it runs for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct HookRun {
    pub incarnation: u64,
    pub hook: Hook,
}

#[derive(Debug)]
pub(super) struct StartedHook {
    pub run: HookRun,
    /// `None` while the command is running.
    pub result: Option<Result<(), String>>,
}

#[derive(Debug, Default)]
pub(super) struct StartedHooks(BTreeMap<InstanceId, StartedHook>);

impl StartedHooks {
    pub fn get(&self, id: &InstanceId) -> Option<&StartedHook> {
        self.0.get(id)
    }

    pub fn insert(&mut self, id: InstanceId, run: HookRun) {
        self.0.insert(id, StartedHook { run, result: None });
    }

    /// Ignores the result of a hook that is no longer awaited.
    pub fn set_result(&mut self, id: &InstanceId, run: HookRun, result: Result<(), String>) {
        if let Some(started) = self.0.get_mut(id).filter(|started| started.run == run) {
            started.result = Some(result);
        }
    }

    /// Forgets each hook that is no longer the one that is due for its instance.
    pub fn retain_due(&mut self, due_hook: impl Fn(&InstanceId) -> Option<HookRun>) {
        self.0.retain(|id, started| due_hook(id) == Some(started.run));
    }
}
