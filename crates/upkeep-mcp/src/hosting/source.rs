//! Children that this home's daemon starts and keeps.

use std::{cell::RefCell, future, io, rc::Rc, time::Duration};

use tokio::time;
use upkeep_client::{Client, Error, ErrorKind, InstanceId, NodeName, RunId};
use upkeep_client_core::hosting::{self, Child, ExitReport, Server};
use upkeep_core::{Environment, InstanceSlot};
use upkeep_os::async_io::{pipe_reader, pipe_writer};

use super::offers::Offers;
use crate::{
    child::{
        pipes::{self, STALL_TIMEOUT, StdoutReader, WriteError},
        process::{AsyncChildHandle, EXIT_RECORD_TIMEOUT, ExitWatcher, log_noise},
    },
    driver::{ChildFuture, ChildLink, ChildSource, StopMode},
    relay::ChildExit,
    runtime::{Activity, blocking},
};

/// How long a child that is being stopped keeps its stdin. If it exited on the end of that before
/// the daemon had read our order, its end would be an alarm.
const STDIN_DELAY: Duration = Duration::from_secs(1);

/// All that is known of a child's end until the daemon says more.
const ENDED: &str = "its process ended";

/// Is told the name of each child.
pub type OnSpawn = Box<dyn Fn(&InstanceId)>;

/// One seat of an `[mcp.NAME]`.
pub struct DaemonSource {
    pub client: Client,
    pub activity: Activity,
    pub offers: Rc<Offers>,
    pub run: RunId,
    pub node: NodeName,
    pub seat: RefCell<InstanceSlot>,
    /// What its children inherit, if not what the server was offered with.
    pub environment: Option<Environment>,
    pub on_spawn: Option<OnSpawn>,
}

impl ChildSource for DaemonSource {
    fn run_child(self: Rc<Self>, link: ChildLink) -> ChildFuture {
        Box::pin(async move {
            let _busy = self.activity.busy();
            let (server, child) = match self.spawn().await {
                Ok(spawned) => spawned,
                Err(why) => return ChildExit::new(why),
            };
            self.on_spawn.iter().for_each(|on_spawn| on_spawn(&child.instance));
            link.started(Some(server.idle_stop));
            self.tend(&link, child)
                .await
                .unwrap_or_else(|cause| ChildExit::new(format!("its pipes failed: {cause}")))
        })
    }
}

impl DaemonSource {
    async fn spawn(&self) -> Result<(Server, Child), String> {
        let key = (self.run.clone(), self.node.clone());
        let (server, child) = match self.try_spawn().await {
            Err(SpawnError::NotOffered(_)) if self.offers.request_offer(&key).await => {
                self.try_spawn().await
            }
            outcome => outcome,
        }
        .map_err(|(SpawnError::NotOffered(error) | SpawnError::Failed(error))| error.to_string())?;
        if let InstanceSlot::Dedicated { replaces } = &mut *self.seat.borrow_mut() {
            *replaces = Some(child.instance.clone());
        }
        Ok((server, child))
    }

    async fn try_spawn(&self) -> Result<(Server, Child), SpawnError> {
        let (client, run, node) = (self.client.clone(), self.run.clone(), self.node.clone());
        let (seat, environment) = (self.seat.borrow().clone(), self.environment.clone());
        blocking(move || {
            // The gateway is a node, so this works only through a service manager.
            client.start_daemon().map_err(SpawnError::NotOffered)?;
            let server =
                hosting::find_server(&client, &run, &node).map_err(SpawnError::NotOffered)?;
            match hosting::spawn_child(&client, &server, seat, environment) {
                Ok(child) => Ok((server, child)),
                Err(error) if error.kind() == ErrorKind::Refused => {
                    Err(SpawnError::NotOffered(error))
                }
                Err(error) => Err(SpawnError::Failed(error)),
            }
        })
        .await
    }

    /// Relays until the child's end is in the journal.
    async fn tend(&self, link: &ChildLink, child: Child) -> io::Result<ChildExit> {
        let Child { instance, pid, stdin, stdout, handle } = child;
        let stdin = pipe_writer(stdin)?;
        let mut stdout = StdoutReader::new(pipe_reader(stdout)?);
        let mut handle = AsyncChildHandle::new(handle)?;
        let watcher = ExitWatcher::of(pid)?;

        let turn = tokio::select! {
            biased;
            wish = link.stop_requested() => Turn::Wished(wish),
            () = watcher.exited() => Turn::Faded(ENDED),
            () = handle.parted() => Turn::Faded("it ended"),
            error = pipes::write_messages(link, &stdin) => match error {
                WriteError::Closed => Turn::Faded("it closed its stdin"),
                WriteError::Stalled => Turn::Stalled,
            },
            () = self.listen(link, &mut stdout, &instance) => Turn::Faded("it closed its stdout"),
        };
        match turn {
            Turn::Wished(wish) => handle.stop(wish),
            Turn::Stalled => {
                let seconds = STALL_TIMEOUT.as_secs();
                let why = format!("it read none of its input for {seconds}s, and was killed");
                link.lost(&ChildExit::new(&why));
                self.log(&instance, format!("[upkeep] {why}\n").into()).await;
                handle.stop(StopMode::Kill);
            }
            Turn::Faded(why) => {
                let noise = stdout.drain(link);
                link.exiting();
                let reason = time::timeout(EXIT_RECORD_TIMEOUT, handle.parted());
                if tokio::join!(reason, self.log(&instance, noise)).0.is_err() {
                    if !watcher.has_exited() {
                        link.lost(&ChildExit::new(why));
                        handle.stop(StopMode::Graceful);
                    } else {
                        // Its pipes closed because it ended, and the daemon has a crash to record.
                        link.lost(&ChildExit::new(ENDED));
                    }
                }
            }
        }
        let see_off = async {
            let close = async {
                time::sleep(STDIN_DELAY).await;
                drop(stdin);
            };
            tokio::join!(close, self.listen(link, &mut stdout, &instance));
            future::pending().await
        };
        let parting = tokio::select! {
            parting = handle.end() => parting,
            never = see_off => never,
        };
        let orphaned = || ChildExit::new("it ended while upkeep's daemon was away");
        Ok(parting.map_or_else(orphaned, |ExitReport { reason: why, was_requested, stderr }| {
            ChildExit { reason: why, was_requested, stderr }
        }))
    }

    async fn listen(&self, link: &ChildLink, stdout: &mut StdoutReader, instance: &InstanceId) {
        while let Some(noise) = stdout.next_noise(link).await {
            self.log(instance, noise).await;
        }
    }

    async fn log(&self, instance: &InstanceId, noise: Vec<u8>) {
        log_noise(&self.client, &self.run, instance, noise).await;
    }
}

/// Why there is no child.
enum SpawnError {
    /// Nothing was started, and a new offer may help.
    NotOffered(Error),
    Failed(Error),
}

/// What ends the relaying to a child.
enum Turn {
    Wished(StopMode),
    Stalled,
    /// It has ended or as good as, which showed in this way.
    Faded(&'static str),
}
