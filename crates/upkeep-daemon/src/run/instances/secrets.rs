//! The methods of [`Instances`], which does the I/O for a run's instances, that read secrets: the
//! variables that come from a file or a command. An incarnation is one process of an instance.
//!
//! Secrets are read once for each incarnation, and its probes and stop command get the same values.
//! Its keeper, the parent process, holds a copy for the next daemon. Only if both copies are lost
//! are the secrets of a running process read again.

use std::time::Duration;

use upkeep_core::{EnvLayers, InstanceId, Probe, SecretRead, SecretValues, Spec, StartFailure};
use upkeep_model::{Input, ProbeKind};
use upkeep_os::shortage::is_shortage;
use upkeep_store::secrets::mask_read_values;

use super::launch::{is_stopping, stopped_before_launch};
use super::{Context, Instances, spawn_request};
use crate::handles::RunHandles;
use crate::launch_context::{ContextError, LaunchContext};
use crate::message::{PendingLaunch, RunMessage};
use crate::{blocking, secrets};

/// The least time between a failed read for an instance's probes and the next.
const REREAD_PAUSE: Duration = Duration::from_secs(2);

impl Instances {
    /// The layers of the instance's variables, with the secrets that are held for it.
    pub(super) fn layers(
        &self,
        cx: &mut Context,
        id: &InstanceId,
    ) -> Result<EnvLayers, ContextError> {
        let layers = cx.files.layers(cx.model.state(), id)?;
        Ok(EnvLayers { secrets: self.secrets.values(id), ..layers })
    }

    /// The reads that must be done before this incarnation's variables are known.
    pub(super) fn due_secret_reads(
        &self,
        cx: &mut Context,
        id: &InstanceId,
        incarnation: u64,
    ) -> Result<Vec<SecretRead>, ContextError> {
        let needs_read = declares_secrets(cx, id)
            && !self.secrets.are_for(id, incarnation)
            && !is_stopping(cx.state(), id);
        if needs_read { Ok(self.layers(cx, id)?.secret_reads()?) } else { Ok(Vec::new()) }
    }

    /// Begins to read the secrets of `launch`, or returns the launch if it need not wait for any.
    pub(super) fn read_secrets(
        &mut self,
        cx: &mut Context,
        launch: PendingLaunch,
    ) -> Option<PendingLaunch> {
        let (id, incarnation) = (launch.id.clone(), launch.incarnation);
        let reads = match self.due_secret_reads(cx, &id, incarnation) {
            Ok(reads) if reads.is_empty() => return Some(launch),
            Ok(reads) => reads,
            Err(error) => {
                self.finish_launch(cx, launch, Err(error.into()));
                return None;
            }
        };
        let timeout = reads.iter().map(|read| read.source.timeout).sum();
        cx.input(&id, Input::ReadingSecrets { incarnation, timeout });
        let (handles, cancelled) = (self.handles.clone(), self.tasks.cancelled(&id));
        tokio::task::spawn_local(async move {
            let result = tokio::select! {
                result = read_and_mask(&handles, &id, &reads) => result,
                () = cancelled => Err(stopped_before_launch()),
            };
            handles.sender.send(RunMessage::SecretsRead(launch, result)).await;
        });
        None
    }

    /// Goes on with the launch, or has the model decide whether the last values may be used.
    pub fn on_secrets_read(
        &mut self,
        cx: &mut Context,
        launch: PendingLaunch,
        result: Result<SecretValues, StartFailure>,
    ) {
        let (id, incarnation) = (&launch.id, launch.incarnation);
        if !self.is_current(cx, &launch) {
            return;
        }
        match result {
            // The model repeated the launch, and the other read has finished first.
            _ if self.secrets.are_for(id, incarnation) => {}
            Ok(values) => self.secrets.set(id, incarnation, values),
            Err(failure) => {
                let has_last_values = self.layers(cx, id).is_ok_and(|all| !all.lacks_secrets());
                return cx.input(id, Input::SecretUnread { incarnation, failure, has_last_values });
            }
        }
        self.launch(cx, launch);
    }

    pub(super) fn reuse_secrets(&mut self, cx: &mut Context, id: &InstanceId, incarnation: u64) {
        self.secrets.set(id, incarnation, self.secrets.values(id));
        if let Some(connection) = self.keepers.connection(id).map(|connection| connection.number) {
            self.launch(cx, PendingLaunch { id: id.clone(), incarnation, connection });
        }
    }

    /// Fails if the probe may need a secret whose value is lost, and begins to read it again.
    pub(super) fn require_probe_secrets(
        &mut self,
        cx: &mut Context,
        id: &InstanceId,
        kind: ProbeKind,
    ) -> Result<(), ContextError> {
        let may_use_secrets = cx.read_spec(id, |spec| probe_uses_variables(spec, kind));
        if may_use_secrets != Some(true) || !declares_secrets(cx, id) {
            return Ok(());
        }
        let layers = self.layers(cx, id)?;
        if !layers.lacks_secrets() {
            return Ok(());
        }
        let reads = layers.secret_reads()?;
        if self.secrets.begin_reread(id) {
            let (handles, id) = (self.handles.clone(), id.clone());
            tokio::task::spawn_local(async move {
                let result = read_and_mask(&handles, &id, &reads).await;
                if result.is_err() {
                    tokio::time::sleep(REREAD_PAUSE).await;
                }
                handles.sender.send(RunMessage::SecretsReread(id, result)).await;
            });
        }
        let cause = self.secrets.reread_error(id).unwrap_or("its secrets are being read again");
        Err(ContextError::Spec(cause.into()))
    }

    pub fn on_secrets_reread(
        &mut self,
        id: &InstanceId,
        result: Result<SecretValues, StartFailure>,
    ) {
        self.secrets.end_reread(id, result.map_err(|failure| failure.message));
    }

    /// The context for one of the instance's own commands, such as `stop.run`. With `needs_secrets`,
    /// values that are lost are read again first.
    pub(super) fn command_context(
        &mut self,
        cx: &mut Context,
        id: &InstanceId,
        needs_secrets: bool,
    ) -> impl Future<Output = Result<LaunchContext, ContextError>> + use<> {
        let parts = (self.layers(cx, id))
            .and_then(|layers| Ok((self.accounts.account_of(&layers.spec)?, layers)));
        let (handles, id) = (self.handles.clone(), id.clone());
        async move {
            let (account, mut layers) = parts?;
            if needs_secrets && layers.lacks_secrets() {
                let values = read_and_mask(&handles, &id, &layers.secret_reads()?).await;
                layers.secrets = values.map_err(|failure| ContextError::Spec(failure.message))?;
            }
            LaunchContext::with_account(layers, account)
        }
    }
}

/// Whether the node or its project has any secret. This is far cheaper than building the layers.
fn declares_secrets(cx: &mut Context, id: &InstanceId) -> bool {
    let file = cx.state().definition(id).map(|definition| definition.spec);
    let Some(specs) = file.and_then(|file| cx.files.specs(file).ok()) else { return false };
    let of_node = specs.nodes.get(id.node()).into_iter().flat_map(|spec| &spec.env);
    specs.env.iter().chain(of_node).any(|assignment| assignment.secret.is_some())
}

fn probe_uses_variables(spec: &Spec, kind: ProbeKind) -> bool {
    let probe = match kind {
        ProbeKind::Ready => spec.ready.as_ref(),
        ProbeKind::Health => spec.health.as_ref().or(spec.ready.as_ref()),
        ProbeKind::Control | ProbeKind::PortConflict => None,
    };
    match probe {
        Some(Probe::Exec(_)) => true,
        Some(Probe::Http { headers, .. }) => !headers.is_empty(),
        _ => false,
    }
}

/// No process may get a value before alerts and reports can mask it.
pub(super) async fn read_and_mask(
    handles: &RunHandles,
    id: &InstanceId,
    reads: &[SecretRead],
) -> Result<SecretValues, StartFailure> {
    let values = secrets::read(reads, &handles.spawner).await;
    let values = values.map_err(|error| error.into_start_failure(id))?;
    let (dir, id) = (handles.dir.clone(), id.clone());
    let masked = blocking::run(move || mask_read_values(&dir, &id, &values).map(|()| values)).await;
    masked.map_err(|error| {
        let message = format!("its secrets could not be masked: {error}");
        if is_shortage(&error.cause) {
            StartFailure::resource_shortage(message)
        } else {
            spawn_request::failure(message)
        }
    })
}
