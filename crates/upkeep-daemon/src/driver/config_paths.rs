//! Records where each applied config was, so that clients find its run through a repointed link.

use upkeep_protocol::Event;

use super::Driver;

impl Driver {
    pub(super) fn record_config_path(&self, events: &[Event]) {
        let file = self.state().project.as_ref().and_then(|project| project.file.as_ref());
        if let Some(file) = file.filter(|_| self.state().task_run.is_none())
            && events.iter().any(|event| event.kind == "plan-applied")
            && let Err(error) = upkeep_store::config_paths::record(&self.dir, file)
        {
            tracing::warn!("{error}");
        }
    }
}
