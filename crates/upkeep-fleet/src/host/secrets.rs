//! Masks the values of a run's variables in what a host tells its fleet, which may quote a
//! process's output. The servers can read all of that, and must not learn the host's secrets.

use std::cell::LazyCell;

use upkeep_core::Status;
use upkeep_store::secrets::{self, Secrets};
use upkeep_store::{FileError, RunDir};

/// As for an alert, a private file that cannot be read must not hold back an alarm.
pub(crate) fn secrets_of(run: &RunDir) -> Secrets {
    collect(run).0
}

/// Fails if a private file cannot be read, so that some secrets may be missing.
pub(crate) fn all_secrets_of(run: &RunDir) -> Result<Secrets, FileError> {
    let (secrets, collected) = collect(run);
    collected.map(|()| secrets)
}

fn collect(run: &RunDir) -> (Secrets, Result<(), FileError>) {
    let (mut secrets, collected) = secrets::of_run(run);
    let instances = run.instances().unwrap_or_default();
    let names = instances.iter().map(|instance| instance.node().as_str());
    // Names are shown elsewhere, so masking one would reveal that a secret has that value.
    secrets.allow(&names.chain([run.id().as_str()]).collect());
    (secrets, collected)
}

/// Masks the free texts in the status of `run`. Names and versions stay: the fleet compares them.
pub(crate) fn mask_status(status: &mut Status, run: &RunDir) {
    let mut texts = vec![&mut status.unrecorded, &mut status.impaired];
    for node in &mut status.nodes {
        texts.extend([&mut node.reason, &mut node.status_text]);
        if let Some(instance) = &mut node.instance {
            texts.extend([&mut instance.id, &mut instance.name, &mut instance.version]);
        }
    }
    for release in &mut status.releases {
        let upgrades = release.last_upgrade.iter_mut().chain(&mut release.needs_attention);
        texts.extend(upgrades.map(|upgrade| &mut upgrade.detail));
    }
    for alert in &mut status.alerts {
        texts.extend([&mut alert.error, &mut alert.rejection, &mut alert.heartbeat_error]);
    }
    let prompts = status.waiting.iter_mut().map(|decision| &mut decision.prompt);
    let secrets = LazyCell::new(|| secrets_of(run));
    for text in texts.into_iter().flatten().chain(prompts) {
        *text = secrets.scrub(text);
    }
}
