//! Having the template make keepers and errands, and replacing it when it dies.

use std::{io, path::PathBuf, sync::Arc, time::Duration};

use tokio::sync::Mutex;
use upkeep_keeper::{ForkServer, RecoveryHint};
use upkeep_os::{
    async_io::SignalReceiver,
    daemon::own_executable,
    handle::{AsHandle, OwnedHandle},
    process::Snapshot,
    shortage::is_shortage,
    signal::Signal,
    socket::LocalStream,
};
use upkeep_store::Home;

use crate::{blocking, task::AbortOnDrop};

/// The least time between replacements, so that a template that cannot live costs little.
const RESTART_DELAY: Duration = Duration::from_millis(100);

#[derive(Debug, Clone)]
pub(crate) struct Spawner {
    /// `None` while none can be started. Each order then tries again.
    template: Arc<Mutex<Option<ForkServer>>>,
    home: Arc<Home>,
}

impl Spawner {
    /// Also gives the task that watches over the template.
    pub fn start(home: &Home) -> io::Result<(Self, AbortOnDrop)> {
        let child_ended = SignalReceiver::new(Signal::CHLD)?;
        let template = Arc::new(Mutex::new(try_start_template(home)));
        let forge = Self { template, home: Arc::new(home.clone()) };
        Ok((forge.clone(), AbortOnDrop::spawn(forge.supervise(child_ended))))
    }

    pub async fn spawn_keeper(
        &self,
        dir: PathBuf,
        spares: Vec<Arc<OwnedHandle>>,
        hint: Option<RecoveryHint>,
    ) -> io::Result<LocalStream> {
        self.request(move |it| {
            it.fork_keeper(&dir, &Vec::from_iter(spares.iter().map(AsHandle::as_handle)), hint)
        })
        .await
    }

    pub async fn spawn_job_runner(&self) -> io::Result<LocalStream> {
        self.request(ForkServer::fork_job_runner).await
    }

    /// A frozen template blocks its caller for a while, so it is called from another thread.
    async fn request(
        &self,
        order: impl Fn(&mut ForkServer) -> io::Result<LocalStream> + Send + 'static,
    ) -> io::Result<LocalStream> {
        let mut template = Arc::clone(&self.template).lock_owned().await;
        let home = Arc::clone(&self.home);
        blocking::run(move || match template.as_mut().map(&order) {
            Some(Ok(link)) => Ok(link),
            // Another template would be refused a process too.
            Some(Err(error)) if is_shortage(&error) => Err(error),
            Some(Err(_)) | None => order(template.insert(start_template(&home)?)),
        })
        .await
    }

    /// The template is the daemon's only child, so the end of any child is its end.
    async fn supervise(self, mut child_ended: SignalReceiver) {
        while child_ended.recv().await.is_some() {
            let mut template = self.template.lock().await;
            let is_dead = |pid: &u32| !Snapshot::of(*pid).is_some_and(|process| process.alive);
            if let Some(pid) = template.as_ref().map(ForkServer::pid).filter(is_dead) {
                tracing::warn!("the keeper template (pid {pid}) has died; starting another");
                // Reaped first, since it counts against the limit on processes until then.
                *template = None;
                *template = try_start_template(&self.home);
            }
            drop(template);
            tokio::time::sleep(RESTART_DELAY).await;
        }
    }
}

fn start_template(home: &Home) -> io::Result<ForkServer> {
    ForkServer::start_for_daemon(own_executable(), home)
}

fn try_start_template(home: &Home) -> Option<ForkServer> {
    start_template(home)
        .inspect_err(|error| tracing::error!("cannot start the keeper template: {error}"))
        .ok()
}
