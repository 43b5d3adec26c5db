//! Having the template make keepers and errands, and replacing it when it dies.

use std::{
    io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::net::UnixStream,
    },
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    sync::Mutex,
};
use upkeep_keeper::{Hint, Template};
use upkeep_os::{daemon::own_executable, process::Snapshot};
use upkeep_store::Home;

use crate::mail::Task;

/// The least time between replacements, so that a template that cannot live costs little.
const RENEWAL_PAUSE: Duration = Duration::from_millis(100);

#[derive(Debug, Clone)]
pub(crate) struct Forge {
    template: Arc<Mutex<Template>>,
    home: Arc<Home>,
}

impl Forge {
    /// Also gives the task that watches over the template.
    pub fn start(home: &Home) -> io::Result<(Self, Task)> {
        let child_ended = signal(SignalKind::child())?;
        let template = Arc::new(Mutex::new(start_template(home)?));
        let forge = Self { template, home: Arc::new(home.clone()) };
        Ok((forge.clone(), Task::spawn(forge.tend(child_ended))))
    }

    pub async fn keeper(
        &self,
        dir: PathBuf,
        spares: Vec<Arc<OwnedFd>>,
        hint: Option<Hint>,
    ) -> io::Result<UnixStream> {
        self.order(move |it| it.keeper(&dir, &Vec::from_iter(spares.iter().map(AsFd::as_fd)), hint))
            .await
    }

    pub async fn errand(&self) -> io::Result<UnixStream> {
        self.order(Template::errand).await
    }

    /// A frozen template blocks its caller for a while, so it is called from another thread.
    async fn order(
        &self,
        order: impl Fn(&mut Template) -> io::Result<UnixStream> + Send + 'static,
    ) -> io::Result<UnixStream> {
        let mut template = Arc::clone(&self.template).lock_owned().await;
        let home = Arc::clone(&self.home);
        let attempt = move || {
            order(&mut template).or_else(|_| {
                *template = start_template(&home)?;
                order(&mut template)
            })
        };
        tokio::task::spawn_blocking(attempt).await?
    }

    /// The template is the daemon's only child, so the end of any child is its end.
    async fn tend(self, mut child_ended: Signal) {
        while child_ended.recv().await.is_some() {
            let mut template = self.template.lock().await;
            let pid = template.pid();
            if !Snapshot::of(pid).is_some_and(|process| process.alive) {
                tracing::warn!("the keeper template (pid {pid}) has died; starting another");
                match start_template(&self.home) {
                    Ok(new) => *template = new,
                    Err(error) => tracing::error!("cannot start the keeper template: {error}"),
                }
            }
            drop(template);
            tokio::time::sleep(RENEWAL_PAUSE).await;
        }
    }
}

fn start_template(home: &Home) -> io::Result<Template> {
    Template::start_for_daemon(own_executable(), home)
}
