//! One child's life: its pipes, and the daemon's word on it.
//!
//! Each step has a deadline, and none waits for a pipe or for the link. So the device hears of every
//! start and every end in time, whatever is wedged.

use std::{io, rc::Rc, time::Duration};

use tokio::{
    io::AsyncWriteExt,
    net::unix::pipe::{Receiver, Sender},
    sync::Notify,
    time,
};
use upkeep_client::{InstanceId, RunId};
use upkeep_client_core::hosting::{Child, Parting};
use upkeep_mcp::{
    child::{
        pipes::{Ear, Hearer},
        process::{Leash, REASON_PATIENCE, Vitals, log_noise},
    },
    driver::Wish,
    protocol::{Message, lines::Outline, spec::code},
    relay::Loss,
    runtime::{Queue, blocking},
};

use super::{
    driver::Driver,
    launch::{Launched, launch},
    machine::{ChildId, Input, Recipe, Spawned},
};

/// How long the daemon has to start a child, and to see a tree gone. A hub gives a respawn 10 s.
const SPAWN_PATIENCE: Duration = Duration::from_secs(6);
const END_PATIENCE: Duration = Duration::from_secs(3);

/// What the device has for a child.
pub struct Tray {
    messages: Queue<String>,
    doom: Notify,
}

impl Tray {
    pub fn new() -> Self {
        Self { messages: Queue::new(Rc::default()), doom: Notify::new() }
    }

    pub fn write(&self, text: String) {
        self.messages.push(text, 0);
    }

    pub fn kill(&self) {
        self.doom.notify_one();
    }
}

pub async fn live(driver: &Rc<Driver>, id: &ChildId, recipe: Recipe, tray: &Tray) {
    let Launched { run, child, secrets } = match spawn(driver, id, recipe).await {
        Ok(launched) => launched,
        Err(why) => return driver.act(Input::Spawned(id.clone(), Err(why))),
    };
    let may_be_quoted = secrets.is_some();
    let spawned = Spawned { pid: child.pid, secrets: secrets.unwrap_or_default() };
    driver.act(Input::Spawned(id.clone(), Ok(spawned)));

    let tender = Tender { driver, id, tray, run, instance: child.instance.clone() };
    let loss = tender.tend(child).await;
    let mut loss = loss.unwrap_or_else(|cause| Loss::new(format!("its pipes failed: {cause}")));
    loss.stderr.retain(|_| may_be_quoted);
    driver.act(Input::Ended(id.clone(), loss));
}

/// A child that comes too late is dropped, which stops it.
async fn spawn(driver: &Driver, id: &ChildId, recipe: Recipe) -> Result<Launched, String> {
    let (client, server) = (driver.client.clone(), id.server.clone());
    let replaces = driver.seats.borrow_mut().remove(&server);
    let launching = blocking(move || launch(&client, &server, recipe, replaces));
    let late = |_| format!("it was not started within {}s", SPAWN_PATIENCE.as_secs());
    time::timeout(SPAWN_PATIENCE, launching).await.map_err(late)?
}

struct Tender<'a> {
    driver: &'a Rc<Driver>,
    id: &'a ChildId,
    tray: &'a Tray,
    run: RunId,
    instance: InstanceId,
}

impl Tender<'_> {
    async fn tend(&self, child: Child) -> io::Result<Loss> {
        let mut stdin = Sender::from_owned_fd(child.stdin)?;
        let mut ear = Ear::new(Receiver::from_owned_fd(child.stdout)?);
        let mut leash = Leash::new(child.tether)?;
        let vitals = Vitals::of(child.pid)?;

        let faded = tokio::select! {
            biased;
            () = self.tray.doom.notified() => None,
            () = vitals.died() => Some("its process ended"),
            () = leash.parted() => Some("it ended"),
            () = self.feed(&mut stdin) => Some("it closed its stdin"),
            () = self.listen(&mut ear) => Some("it closed its stdout"),
        };
        if faded.is_some() {
            // Killed at once, a crash would be recorded as a stop.
            let noise = self.log(ear.drain(self));
            let reason = async { tokio::join!(noise, leash.parted()) };
            let _ = time::timeout(REASON_PATIENCE, reason).await;
        }
        leash.pull(Wish::Kill);
        Ok(match (time::timeout(END_PATIENCE, leash.end()).await, faded) {
            // How it came to be stopped says more.
            (Ok(Some(Parting { was_asked: true, stderr, .. })), Some(why)) => {
                Loss { stderr, ..Loss::new(why) }
            }
            (Ok(Some(Parting { why, was_asked, stderr })), _) => Loss { why, was_asked, stderr },
            (outcome, _) => {
                // The rest of its tree is for the daemon to find, when it is back.
                vitals.kill();
                if outcome.is_err() {
                    let (server, instance) = (self.id.server.clone(), self.instance.clone());
                    self.driver.seats.borrow_mut().insert(server, instance);
                }
                let why = faded.unwrap_or("it was killed");
                Loss::new(format!("{why}, and upkeep's daemon has not said that it is gone"))
            }
        })
    }

    /// Returns if its stdin is closed.
    async fn feed(&self, stdin: &mut Sender) {
        while let Some(text) = self.tray.messages.pop().await {
            // In valid JSON a line break can only be white space.
            let line = text.replace(['\n', '\r'], " ") + "\n";
            if stdin.write_all(line.as_bytes()).await.is_err() {
                return;
            }
            self.driver.act(Input::Written(self.id.clone()));
        }
    }

    async fn listen(&self, ear: &mut Ear) {
        while let Some(noise) = ear.listen(self).await {
            self.log(noise).await;
        }
    }

    async fn log(&self, noise: Vec<u8>) {
        log_noise(&self.driver.client, &self.run, &self.instance, noise).await;
    }
}

impl Hearer for Tender<'_> {
    fn hear(&self, message: Message) {
        self.driver.act(Input::Said(self.id.clone(), message));
    }

    fn mishear(&self, outline: &Outline, why: &str) {
        if let Some(id) = outline.id.as_ref().filter(|_| outline.is_response) {
            let why = format!("the server's answer was dropped: {why}");
            self.hear(Message::error(Some(id), code::INTERNAL, why));
        }
    }

    async fn room(&self) {
        self.driver.room().await;
    }
}
