//! Carrying out what a device decides.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    env,
    rc::Rc,
    time::{Instant, SystemTime},
};

use tokio::{
    sync::Notify,
    task::{self, JoinHandle},
    time,
};
use upkeep_client::{Client, InstanceId};
use upkeep_client_core::daemon::raise_alarm;
use upkeep_core::alert::HomeAlarm;
use upkeep_mcp::runtime::{Activity, Busy, Timer, blocking};
use upkeep_store::{FileError, Home};

use super::{
    child::{self, Tray},
    dial::Dialler,
    machine::{ChildId, Device, Effect, Input, LinkId, Now},
    settings,
    status::Status,
};
use crate::wire::{
    frame::{Hello, VERSION},
    socket::{self, Closure, Drops, Farewell, Outbox},
};

pub struct Driver {
    pub client: Client,
    /// The instances whose end the daemon has yet to see, by server. Each holds up its successor.
    pub seats: RefCell<BTreeMap<String, InstanceId>>,
    device: RefCell<Device>,
    link: RefCell<Option<(Rc<Outbox>, JoinHandle<()>)>>,
    children: RefCell<BTreeMap<ChildId, Rc<Tray>>>,
    timer: Timer,
    acted: Notify,
    _busy: Busy,
}

fn now() -> Now {
    Now { steady: Instant::now(), wall: SystemTime::now() }
}

impl Driver {
    /// Writes the login and the hub's values to `tunnel.json`.
    pub fn save(&self, home: &Home) -> Result<(), FileError> {
        settings::write(home, self.device.borrow().stored())
    }

    /// It goes on until it is told to [leave](Self::leave).
    pub fn start(client: Client, activity: &Activity, stored: settings::Tunnel) -> Rc<Self> {
        let hello = Hello {
            protocol_version: VERSION,
            device_id: stored.login.device.clone(),
            label: stored.login.device.clone(),
            hostname: upkeep_os::daemon::host_name(),
            os: env::consts::OS.into(),
            client_version: env!("CARGO_PKG_VERSION").into(),
            ..Hello::default()
        };
        let device = Device::new(stored, hello, fastrand::u64(..), now()).into();
        let (seats, link, children, timer, acted) = Default::default();
        let driver = Rc::new(Self {
            _busy: activity.busy(),
            client,
            seats,
            device,
            link,
            children,
            timer,
            acted,
        });
        driver.act(Input::Tick);
        driver
    }

    pub fn status(&self) -> Status {
        self.device.borrow().status()
    }

    /// Returns once the children are gone, and the hub has been told or has had its chance.
    pub async fn leave(self: Rc<Self>) {
        self.act(Input::Leave);
        self.until(Device::has_left).await;
        self.timer.cancel();
        if let Some((outbox, mut task)) = self.link.take() {
            outbox.close(Farewell::Normal("logged out"));
            // One that is still dialling has nothing to say.
            let _ = time::timeout(socket::FAREWELL_PATIENCE, &mut task).await;
            task.abort();
        }
    }

    /// Waits until the link, if there is one, is not far behind.
    pub async fn room(&self) {
        let outbox = self.link.borrow().as_ref().map(|(outbox, _)| outbox.clone());
        if let Some(outbox) = outbox {
            outbox.room().await;
        }
    }

    pub fn act(self: &Rc<Self>, input: Input) {
        let effects = self.device.borrow_mut().handle(now(), input);
        effects.into_iter().for_each(|effect| self.carry_out(effect));
        self.device.borrow().deadline().into_iter().for_each(|deadline| self.arm(deadline));
        self.acted.notify_waiters();
    }

    async fn until(&self, holds: impl Fn(&Device) -> bool) {
        while !holds(&self.device.borrow()) {
            self.acted.notified().await;
        }
    }

    fn carry_out(self: &Rc<Self>, effect: Effect) {
        let tray = |id| self.children.borrow().get(&id).cloned();
        match effect {
            Effect::Dial(id) => {
                let outbox = Outbox::new();
                let task = task::spawn_local(self.clone().run_link(id, outbox.clone()));
                self.link.replace(Some((outbox, task)));
            }
            Effect::Send(frame) => self.link.borrow().iter().for_each(|(it, _)| it.send(&frame)),
            Effect::HangUp => {
                if let Some((outbox, task)) = self.link.take() {
                    outbox.abandon(Farewell::Normal("reconnecting"));
                    task.abort();
                }
            }
            Effect::Spawn(id, recipe) => {
                let (driver, tray) = (self.clone(), Rc::new(Tray::new()));
                self.children.borrow_mut().insert(id.clone(), tray.clone());
                task::spawn_local(async move {
                    child::live(&driver, &id, recipe, &tray).await;
                    driver.children.borrow_mut().remove(&id);
                });
            }
            Effect::Write(id, text) => {
                if let Some(tray) = tray(id) {
                    tray.write(text);
                }
            }
            Effect::Kill(id) => tray(id).into_iter().for_each(|it| it.kill()),
            Effect::Store => {
                let home = Home::at(self.client.home());
                if let Err(error) = self.save(&home) {
                    eprintln!("tunnel: the hub's values last only until a restart: {error}");
                }
            }
            Effect::Revoked(reason) => {
                let runs = self.device.borrow().stored().login.offers.values().cloned().collect();
                let (client, alarm) =
                    (self.client.clone(), HomeAlarm::TunnelRevoked { reason, runs });
                task::spawn_local(blocking(move || raise_alarm(&client, alarm)));
            }
            Effect::Log(line) => eprintln!("tunnel: {line}"),
        }
    }

    async fn run_link(self: Rc<Self>, id: LinkId, outbox: Rc<Outbox>) {
        let login = self.device.borrow().stored().login.clone();
        let link = async {
            let dialler = blocking(move || Dialler::new(&login)).await.map_err(Closure::Other)?;
            let (socket, mut drops) = (dialler.dial().await?, Drops::default());
            self.act(Input::Opened(id));
            let carried = socket::carry(socket, &outbox, async |heard| {
                if let Some(line) = heard.as_ref().err().and_then(|flaw| drops.note(*flaw)) {
                    eprintln!("tunnel: {line}");
                }
                self.act(Input::Heard(id, heard.unwrap_or_default()));
                self.until(|device| !device.is_behind()).await;
            });
            Ok(carried.await)
        };
        let (Ok(closure) | Err(closure)) = link.await;
        self.act(Input::Closed(id, closure));
    }

    fn arm(self: &Rc<Self>, deadline: Instant) {
        let driver = self.clone();
        self.timer.set(deadline, move || driver.act(Input::Tick));
    }
}
