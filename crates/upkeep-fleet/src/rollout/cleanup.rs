//! Deletes the artifacts that no rollout, catch-up or rollback can still need, from the object
//! store and from the fleet's folder.

use std::collections::BTreeMap;
use std::fs::{self, DirEntry};
use std::time::Duration;

use upkeep_fleet_model::history::History;
use upkeep_fleet_model::rollout::Rollout;

use crate::nats::NatsError;
use crate::operator::Fleet;

/// A younger artifact may belong to a rollout that another command is about to start.
const MIN_ARTIFACT_AGE: Duration = Duration::from_secs(60 * 60);

/// A younger work file may belong to a download that is still going on.
const MIN_WORK_FILE_AGE: Duration = Duration::from_secs(24 * 60 * 60);

/// How the names of temporary files and folders begin.
const WORK_FILE_PREFIX: &str = ".tmp";

pub(super) async fn remove_old_artifacts(fleet: &Fleet) -> Result<(), NatsError> {
    fleet.remove_unfinished_uploads(MIN_ARTIFACT_AGE).await?;
    // The age of each artifact's youngest copy, by its hash.
    let mut ages = BTreeMap::from_iter(fleet.stored_artifacts().await?);
    for entry in fs::read_dir(fleet.folder.artifacts_dir()).into_iter().flatten().flatten() {
        let (name, age) = (entry.file_name().to_string_lossy().into_owned(), age_of(&entry));
        if !name.starts_with(WORK_FILE_PREFIX) {
            ages.entry(name).and_modify(|stored| *stored = age.min(*stored)).or_insert(age);
        } else if age > MIN_WORK_FILE_AGE {
            let _ = fs::remove_dir_all(entry.path()).or_else(|_| fs::remove_file(entry.path()));
        }
    }
    // A name from the store is a server's word, and becomes part of a path.
    ages.retain(|name, age| is_sha256(name) && *age > MIN_ARTIFACT_AGE);
    if ages.is_empty() {
        return Ok(());
    }

    // A rollout writes its history before it finishes, so the histories are read second.
    let rollouts = fleet.list::<Rollout>().await?;
    let histories = fleet.list::<History>().await?;
    let in_rollouts = rollouts.values().filter_map(Rollout::needed_artifact);
    for needed in in_rollouts.chain(histories.values().flat_map(History::artifacts)) {
        ages.remove(&needed.sha256);
    }
    for sha256 in ages.keys() {
        fleet.remove_artifact(sha256).await?;
    }
    Ok(())
}

/// Zero if the age is not known.
fn age_of(entry: &DirEntry) -> Duration {
    let modified = entry.metadata().and_then(|metadata| metadata.modified());
    modified.ok().and_then(|time| time.elapsed().ok()).unwrap_or_default()
}

fn is_sha256(name: &str) -> bool {
    name.len() == 64 && name.bytes().all(|byte| byte.is_ascii_hexdigit())
}
