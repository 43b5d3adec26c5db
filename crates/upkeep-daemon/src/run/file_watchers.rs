//! Keeps a file watcher running for each service that has `restart_on_change` and is *wanted*:
//! started and not stopped since. The globs are in its spec, a settings file read by `SideFiles`.

use std::collections::BTreeMap;
use std::error::Error;
use std::time::Duration;
use std::{future, mem};

use upkeep_core::{DEFAULT_WATCH_DELAY, Event, FileId, NodeName};
use upkeep_files::Globs;
use upkeep_model::{Now, Run, observe};

use super::side_files::SideFiles;
use crate::file_watch::{FileWatcher, WatchEvent};
use crate::handles::RunHandles;
use crate::launch_context::ContextError;
use crate::message::{RunMessage, RunSender};
use crate::task::AbortOnDrop;

/// The pause before retrying a watcher that could get no thread or file descriptor.
const RETRY_DELAY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct FileWatchers {
    /// Each node's spec file and watcher. There is no watcher if the spec could not be read.
    watchers: BTreeMap<NodeName, (FileId, Option<AbortOnDrop>)>,
    is_up_to_date: bool,
}

impl FileWatchers {
    pub fn is_watching(&self) -> bool {
        self.watchers.values().any(|(_, watcher)| watcher.is_some())
    }

    /// Only events about the whole run can change which nodes are wanted.
    pub fn on_events(&mut self, events: &[Event]) {
        self.is_up_to_date &= events.iter().all(|event| event.node.is_some());
    }

    pub fn update(
        &mut self,
        now: Now,
        model: &mut Run,
        files: &mut SideFiles,
        handles: &RunHandles,
    ) {
        if mem::replace(&mut self.is_up_to_date, true) {
            return;
        }
        let watched =
            observe::watched_nodes(model.state()).map(|node| (node.name.clone(), node.spec));
        let mut old = mem::take(&mut self.watchers);
        for (node, spec) in Vec::from_iter(watched) {
            let watcher = match old.remove(&node) {
                Some((old_spec, watcher)) if old_spec == spec => watcher,
                _ => start(&node, spec, files, handles)
                    .inspect_err(|error| model.files_unwatched(now, &node, error.to_string()))
                    .ok(),
            };
            self.watchers.insert(node, (spec, watcher));
        }
    }

    pub fn on_event(&self, now: Now, model: &mut Run, node: &NodeName, event: WatchEvent) {
        match event {
            _ if !self.watchers.contains_key(node) => {}
            WatchEvent::Changed(change) => model.files_changed(now, node, change),
            WatchEvent::Failed(reason) => model.files_unwatched(now, node, reason),
        }
    }
}

fn start(
    node: &NodeName,
    spec_file: FileId,
    files: &mut SideFiles,
    handles: &RunHandles,
) -> Result<AbortOnDrop, Box<dyn Error>> {
    let specs = files.specs(spec_file)?;
    let spec =
        specs.nodes.get(node).ok_or_else(|| ContextError::Incomplete(node.clone().into()))?;
    let home = handles.home.path().into();
    let (patterns, includes_gitignored) = (spec.watched.clone(), spec.watches_gitignored);
    let globs = Globs { base: spec.base_dir(&specs.dir), patterns, includes_gitignored, home };
    let delay = spec.watch_delay.unwrap_or(DEFAULT_WATCH_DELAY);
    Ok(AbortOnDrop::spawn(watch(globs, delay, node.clone(), handles.sender.clone())))
}

/// Runs a watcher until this future is dropped. Only the first failure to start it is reported.
async fn watch(globs: Globs, delay: Duration, node: NodeName, sender: RunSender) {
    let mut is_reported = false;
    loop {
        let (name, events) = (node.clone(), sender.clone());
        let on_event = move |event| events.blocking_send(RunMessage::Files(name.clone(), event));
        match FileWatcher::start(globs.clone(), delay, on_event) {
            Ok(_watcher) => return future::pending().await,
            Err(_) if is_reported => {}
            Err(error) => {
                let reason = format!("cannot start watching files, and will try again: {error}");
                sender.send(RunMessage::Files(node.clone(), WatchEvent::Failed(reason))).await;
                is_reported = true;
            }
        }
        tokio::time::sleep(RETRY_DELAY).await;
    }
}
