//! Keeping a lookout for each wanted service that has `restart_on_change`.

use std::{collections::BTreeMap, error::Error, future, time::Duration};

use upkeep_core::{Event, FileId, NodeName, NodeState};
use upkeep_model::Now;

use super::{RunDriver, instances::spawn_request::unknown};
use crate::{
    file_watch::{FileWatcher, Globs, WatchEvent},
    message::{AbortOnDrop, RunMessage, RunSender},
};

/// How soon a lookout that got no thread or no descriptor is tried again.
const RETRY_DELAY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Lookouts {
    /// Each with the spec that it was made from. `None` is one whose spec could not be read.
    posted: BTreeMap<NodeName, (FileId, Option<AbortOnDrop>)>,
    is_current: bool,
}

impl Lookouts {
    pub fn is_any_posted(&self) -> bool {
        self.posted.values().any(|(_, lookout)| lookout.is_some())
    }

    /// Only what concerns the whole run changes who is wanted.
    pub fn hear(&mut self, events: &[Event]) {
        self.is_current &= events.iter().all(|event| event.node.is_some());
    }
}

impl RunDriver {
    pub(crate) fn post_lookouts(&mut self, now: Now) {
        if std::mem::replace(&mut self.lookouts.is_current, true) {
            return;
        }
        let state = self.model.state();
        let watches = |node: &&NodeState| {
            node.definition.policy.watches_files
                && !state.halted
                && node.declared_instances().any(|(_, instance)| instance.wanted)
        };
        let definitions = state.nodes.values().filter(watches).map(|node| &node.definition);
        let due: Vec<_> = definitions.map(|it| (it.name.clone(), it.spec)).collect();
        let mut before = std::mem::take(&mut self.lookouts.posted);
        for (node, spec) in due {
            let lookout = match before.remove(&node) {
                Some((old, lookout)) if old == spec => lookout,
                _ => self
                    .lookout(&node, spec)
                    .inspect_err(|error| self.model.files_unwatched(now, &node, error.to_string()))
                    .ok(),
            };
            self.lookouts.posted.insert(node, (spec, lookout));
        }
    }

    pub(crate) fn on_sight(&mut self, now: Now, node: &NodeName, sight: WatchEvent) {
        match sight {
            _ if !self.lookouts.posted.contains_key(node) => {}
            WatchEvent::Changed(change) => self.model.files_changed(now, node, change),
            WatchEvent::Failed(reason) => self.model.files_unwatched(now, node, reason),
        }
    }

    fn lookout(&mut self, node: &NodeName, spec: FileId) -> Result<AbortOnDrop, Box<dyn Error>> {
        let recipes = self.files.recipes(spec)?;
        let spec = recipes.nodes.get(node).ok_or_else(|| unknown(&node.clone().into()))?;
        let globs = Globs {
            base: recipes.dir.clone(),
            patterns: spec.watched.clone(),
            home: self.home.path().into(),
        };
        Ok(AbortOnDrop::spawn(watch_files(globs, node.clone(), self.postbox.clone())))
    }
}

/// Starts a lookout, and holds it until this is dropped. Only the first failure is reported.
async fn watch_files(globs: Globs, node: NodeName, postbox: RunSender) {
    let mut is_reported = false;
    loop {
        let (name, sender) = (node.clone(), postbox.clone());
        let tell = move |sight| sender.blocking_send(RunMessage::Files(name.clone(), sight));
        match FileWatcher::start(globs.clone(), tell) {
            Ok(_lookout) => return future::pending().await,
            Err(_) if is_reported => {}
            Err(error) => {
                let reason = format!("cannot start watching files, and will try again: {error}");
                postbox.send(RunMessage::Files(node.clone(), WatchEvent::Failed(reason))).await;
                is_reported = true;
            }
        }
        tokio::time::sleep(RETRY_DELAY).await;
    }
}
