//! The values that a host masks in what it tells its fleet, which may quote a process's output.

use upkeep_store::RunDir;
use upkeep_store::secrets::{self, Secrets};

pub(crate) fn secrets_of(run: &RunDir) -> Secrets {
    // As for an alert, a private file that cannot be read must not hold back an alarm.
    let (mut secrets, _) = secrets::of_run(run);
    let instances = run.instances().unwrap_or_default();
    let names = instances.iter().map(|instance| instance.node().as_str());
    // Names are shown elsewhere, so masking one would reveal that a secret has that value.
    secrets.allow(&names.chain([run.id().as_str()]).collect());
    secrets
}
