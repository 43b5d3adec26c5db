//! Supplies a relay with processes of an `[mcp.NAME]`, which this home's daemon starts.

use std::cell::RefCell;
use std::rc::Rc;

use upkeep_client::{Client, Error, ErrorKind, InstanceId};
use upkeep_client_core::hosting::{self, Child, Server};
use upkeep_core::{Environment, InstanceSlot};

use super::offers::{Offers, ServerKey};
use crate::child::{self, ChildProcess, EXITED, Interruption, STALL_TIMEOUT};
use crate::driver::{ChildFuture, ChildLink, ChildSource, StopMode};
use crate::relay::ChildExit;
use crate::runtime::{Activity, blocking};

pub type OnSpawn = Box<dyn Fn(&InstanceId)>;

pub struct DaemonSource {
    pub client: Client,
    pub activity: Activity,
    pub offers: Rc<Offers>,
    pub server: ServerKey,
    pub slot: RefCell<InstanceSlot>,
    /// What the children inherit, in place of the environment that the server was offered with.
    pub environment: Option<Environment>,
    pub on_spawn: Option<OnSpawn>,
}

enum SpawnError {
    /// Nothing was started, and offering the server again may help.
    NotOffered(Error),
    Failed(Error),
}

impl ChildSource for DaemonSource {
    fn run_child(self: Rc<Self>, link: ChildLink) -> ChildFuture {
        Box::pin(async move {
            let _busy = self.activity.busy();
            match self.start(&link).await {
                Ok(process) => supervise(&link, process).await,
                Err(exit) => exit,
            }
        })
    }
}

impl DaemonSource {
    async fn start(&self, link: &ChildLink) -> Result<ChildProcess, ChildExit> {
        let mut spawned = self.spawn().await;
        if matches!(spawned, Err(SpawnError::NotOffered(_)))
            && self.offers.request_offer(&self.server).await
        {
            spawned = self.spawn().await;
        }
        let (server, child) =
            spawned.map_err(|(SpawnError::NotOffered(error) | SpawnError::Failed(error))| {
                ChildExit::new(error)
            })?;
        if let InstanceSlot::Dedicated { replaces } = &mut *self.slot.borrow_mut() {
            *replaces = Some(child.instance.clone());
        }
        self.on_spawn.iter().for_each(|on_spawn| on_spawn(&child.instance));
        link.started(Some(server.idle_stop));
        ChildProcess::new(self.client.clone(), server.run, child)
    }

    async fn spawn(&self) -> Result<(Server, Child), SpawnError> {
        let (client, (run, node)) = (self.client.clone(), self.server.clone());
        let (slot, environment) = (self.slot.borrow().clone(), self.environment.clone());
        blocking(move || {
            // The gateway is one of the daemon's services, so this works only through a service manager.
            client.start_daemon().map_err(SpawnError::NotOffered)?;
            let server =
                hosting::find_server(&client, &run, &node).map_err(SpawnError::NotOffered)?;
            match hosting::spawn_child(&client, &server, slot, environment) {
                Ok(child) => Ok((server, child)),
                Err(error) if error.kind() == ErrorKind::Refused => {
                    Err(SpawnError::NotOffered(error))
                }
                Err(error) => Err(SpawnError::Failed(error)),
            }
        })
        .await
    }
}

/// Relays messages until the daemon has recorded the child's exit.
async fn supervise(link: &ChildLink, mut process: ChildProcess) -> ChildExit {
    let stop = link.stop_requested();
    match process.run(link, async |stdin| child::write_messages(link, stdin).await, stop).await {
        Interruption::Stop(mode) => process.stop(mode),
        Interruption::Stalled => {
            let seconds = STALL_TIMEOUT.as_secs();
            let reason = format!("it read none of its input for {seconds}s, and was killed");
            link.lost(&ChildExit::new(&reason));
            process.log(&reason).await;
            process.stop(StopMode::Kill);
        }
        Interruption::Exiting(sign) => {
            link.exiting();
            match (process.wait_briefly().await, process.watcher.has_exited()) {
                (true, _) => {}
                // The child is not stopped, since the daemon has a crash to record.
                (false, true) => link.lost(&ChildExit::new(EXITED)),
                (false, false) => {
                    link.lost(&ChildExit::new(sign));
                    process.stop(StopMode::Graceful);
                }
            }
        }
    }
    let exit = process.finish(link).await;
    exit.unwrap_or_else(|| ChildExit::new("it ended while upkeep's daemon was not running"))
}
