//! Children that this home's daemon starts and keeps.

use std::{cell::RefCell, future, io, rc::Rc, time::Duration};

use tokio::{
    net::unix::pipe::{Receiver, Sender},
    time,
};
use upkeep_client::{Client, Error, ErrorKind, InstanceId, NodeName, RunId, hosting::InstanceSlot};
use upkeep_client_core::{
    hosting, hosting::Child, hosting::Parting, hosting::Seat, hosting::Server,
};
use upkeep_core::Environment;

use super::offers::Offers;
use crate::{
    child::{
        pipes::{self, Blockage, Ear, READING_PATIENCE},
        process::{Leash, REASON_PATIENCE, Vitals, log_noise},
    },
    driver::{Life, Link, Source, Wish},
    relay::Loss,
    runtime::{Activity, blocking},
};

/// How long a child that is being stopped keeps its stdin. If it exited on the end of that before
/// the daemon had read our order, its end would be an alarm.
const STDIN_DELAY: Duration = Duration::from_secs(1);

/// All that is known of a child's end until the daemon says more.
const ENDED: &str = "its process ended";

/// Is told the name of each child.
pub type Herald = Box<dyn Fn(&InstanceId)>;

/// One seat of an `[mcp.NAME]`.
pub struct Hosted {
    pub client: Client,
    pub activity: Activity,
    pub offers: Rc<Offers>,
    pub run: RunId,
    pub node: NodeName,
    pub seat: RefCell<InstanceSlot>,
    /// What its children inherit, if not what the server was offered with.
    pub environment: Option<Environment>,
    pub herald: Option<Herald>,
}

impl Source for Hosted {
    fn host(self: Rc<Self>, link: Link) -> Life {
        Box::pin(async move {
            let _busy = self.activity.busy();
            let (server, child) = match self.spawn().await {
                Ok(spawned) => spawned,
                Err(why) => return Loss::new(why),
            };
            self.herald.iter().for_each(|herald| herald(&child.instance));
            link.started(Some(server.idle_stop));
            self.tend(&link, child)
                .await
                .unwrap_or_else(|cause| Loss::new(format!("its pipes failed: {cause}")))
        })
    }
}

impl Hosted {
    async fn spawn(&self) -> Result<(Server, Child), String> {
        let key = (self.run.clone(), self.node.clone());
        let (server, child) = match self.try_spawn().await {
            Err(Setback::Unprepared(_)) if self.offers.call_for_offer(&key).await => {
                self.try_spawn().await
            }
            outcome => outcome,
        }
        .map_err(|(Setback::Unprepared(error) | Setback::Failed(error))| error.to_string())?;
        if let InstanceSlot::Dedicated { replaces } = &mut *self.seat.borrow_mut() {
            *replaces = Some(child.instance.clone());
        }
        Ok((server, child))
    }

    async fn try_spawn(&self) -> Result<(Server, Child), Setback> {
        let (client, run, node) = (self.client.clone(), self.run.clone(), self.node.clone());
        let (seat, environment) = (self.seat.borrow().clone(), self.environment.clone());
        blocking(move || {
            // The gateway is a node, so this works only through a service manager.
            client.start_daemon().map_err(Setback::Unprepared)?;
            let server = hosting::find_server(&client, &run, &node).map_err(Setback::Unprepared)?;
            match hosting::spawn_child(&client, &server, seat, environment) {
                Ok(child) => Ok((server, child)),
                Err(error) if error.kind() == ErrorKind::Refused => Err(Setback::Unprepared(error)),
                Err(error) => Err(Setback::Failed(error)),
            }
        })
        .await
    }

    /// Relays until the child's end is in the journal.
    async fn tend(&self, link: &Link, child: Child) -> io::Result<Loss> {
        let Child { instance, pid, stdin, stdout, tether } = child;
        let stdin = Sender::from_owned_fd(stdin)?;
        let mut ear = Ear::new(Receiver::from_owned_fd(stdout)?);
        let mut leash = Leash::new(tether)?;
        let vitals = Vitals::of(pid)?;

        let turn = tokio::select! {
            biased;
            wish = link.wish() => Turn::Wished(wish),
            () = vitals.died() => Turn::Faded(ENDED),
            () = leash.parted() => Turn::Faded("it ended"),
            blockage = pipes::feed(link, &stdin) => match blockage {
                Blockage::Closed => Turn::Faded("it closed its stdin"),
                Blockage::Stalled => Turn::Stalled,
            },
            () = self.listen(link, &mut ear, &instance) => Turn::Faded("it closed its stdout"),
        };
        match turn {
            Turn::Wished(wish) => leash.pull(wish),
            Turn::Stalled => {
                let seconds = READING_PATIENCE.as_secs();
                let why = format!("it read none of its input for {seconds}s, and was killed");
                link.lost(&Loss::new(&why));
                self.log(&instance, format!("[upkeep] {why}\n").into()).await;
                leash.pull(Wish::Kill);
            }
            Turn::Faded(why) => {
                let noise = ear.drain(link);
                link.faded();
                let reason = time::timeout(REASON_PATIENCE, leash.parted());
                if tokio::join!(reason, self.log(&instance, noise)).0.is_err() {
                    if !vitals.has_died() {
                        link.lost(&Loss::new(why));
                        leash.pull(Wish::Stop);
                    } else {
                        // Its pipes closed because it ended, and the daemon has a crash to record.
                        link.lost(&Loss::new(ENDED));
                    }
                }
            }
        }
        let see_off = async {
            let close = async {
                time::sleep(STDIN_DELAY).await;
                drop(stdin);
            };
            tokio::join!(close, self.listen(link, &mut ear, &instance));
            future::pending().await
        };
        let parting = tokio::select! {
            parting = leash.end() => parting,
            never = see_off => never,
        };
        let orphaned = || Loss::new("it ended while upkeep's daemon was away");
        Ok(parting.map_or_else(orphaned, |Parting { why, was_asked, stderr }| Loss {
            why,
            was_asked,
            stderr,
        }))
    }

    async fn listen(&self, link: &Link, ear: &mut Ear, instance: &InstanceId) {
        while let Some(noise) = ear.listen(link).await {
            self.log(instance, noise).await;
        }
    }

    async fn log(&self, instance: &InstanceId, noise: Vec<u8>) {
        log_noise(&self.client, &self.run, instance, noise).await;
    }
}

/// Why there is no child.
enum Setback {
    /// Nothing was started, and a new offer may help.
    Unprepared(Error),
    Failed(Error),
}

/// What ends the relaying to a child.
enum Turn {
    Wished(Wish),
    Stalled,
    /// It has ended or as good as, which showed in this way.
    Faded(&'static str),
}
