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
use upkeep_mcp::runtime::{Activity, BusyGuard, Timer, blocking};
use upkeep_store::{FileError, Home};

use super::{
    child::{self, DeviceInbox},
    dial::Dialer,
    machine::{ChildId, Device, Effect, Input, LinkId, Now},
    settings,
    status::TunnelStatus,
};
use crate::wire::{
    frame::{Hello, VERSION},
    socket::{self, CloseReason, DroppedFrames, FrameSender, LinkError},
};

pub struct DeviceDriver {
    pub client: Client,
    /// The instances whose end the daemon has yet to see, by server. Each holds up its successor.
    pub exiting: RefCell<BTreeMap<String, InstanceId>>,
    device: RefCell<Device>,
    link: RefCell<Option<(Rc<FrameSender>, JoinHandle<()>)>>,
    children: RefCell<BTreeMap<ChildId, Rc<DeviceInbox>>>,
    timer: Timer,
    updated: Notify,
    _busy: BusyGuard,
}

fn now() -> Now {
    Now { monotonic: Instant::now(), wall: SystemTime::now() }
}

impl DeviceDriver {
    /// Writes the login and the hub's values to `tunnel.json`.
    pub fn save(&self, home: &Home) -> Result<(), FileError> {
        settings::write(home, self.device.borrow().settings())
    }

    /// It goes on until it is told to [leave](Self::leave).
    pub fn start(client: Client, activity: &Activity, settings: settings::Settings) -> Rc<Self> {
        let hello = Hello {
            protocol_version: VERSION,
            device_id: settings.login.device.clone(),
            label: settings.login.device.clone(),
            hostname: upkeep_os::daemon::host_name(),
            os: env::consts::OS.into(),
            client_version: env!("CARGO_PKG_VERSION").into(),
            ..Hello::default()
        };
        let device = Device::new(settings, hello, fastrand::u64(..), now()).into();
        let (exiting, link, children, timer, updated) = Default::default();
        let driver = Rc::new(Self {
            _busy: activity.busy(),
            client,
            exiting,
            device,
            link,
            children,
            timer,
            updated,
        });
        driver.handle(Input::Tick);
        driver
    }

    pub fn status(&self) -> TunnelStatus {
        self.device.borrow().status()
    }

    /// Returns once the children are gone, and the hub has been told or has had its chance.
    pub async fn shut_down(self: Rc<Self>) {
        self.handle(Input::ShutDown);
        self.wait_until(Device::has_shut_down).await;
        self.timer.cancel();
        if let Some((sender, mut task)) = self.link.take() {
            sender.close(CloseReason::Normal("logged out"));
            // One that is still dialling has nothing to say.
            let _ = time::timeout(socket::CLOSE_TIMEOUT, &mut task).await;
            task.abort();
        }
    }

    /// Waits until the link, if there is one, is not far behind.
    pub async fn wait_for_room(&self) {
        let sender = self.link.borrow().as_ref().map(|(sender, _)| sender.clone());
        if let Some(sender) = sender {
            sender.wait_for_room().await;
        }
    }

    pub fn handle(self: &Rc<Self>, input: Input) {
        let effects = self.device.borrow_mut().handle(now(), input);
        effects.into_iter().for_each(|effect| self.apply(effect));
        self.device.borrow().deadline().into_iter().for_each(|deadline| self.set_timer(deadline));
        self.updated.notify_waiters();
    }

    async fn wait_until(&self, holds: impl Fn(&Device) -> bool) {
        while !holds(&self.device.borrow()) {
            self.updated.notified().await;
        }
    }

    fn apply(self: &Rc<Self>, effect: Effect) {
        let inbox = |id| self.children.borrow().get(&id).cloned();
        match effect {
            Effect::Dial(id) => {
                let sender = FrameSender::new();
                let task = task::spawn_local(self.clone().run_link(id, sender.clone()));
                self.link.replace(Some((sender, task)));
            }
            Effect::Send(frame) => self.link.borrow().iter().for_each(|(it, _)| it.send(&frame)),
            Effect::Disconnect => {
                if let Some((sender, task)) = self.link.take() {
                    sender.abort(CloseReason::Normal("reconnecting"));
                    task.abort();
                }
            }
            Effect::Spawn(id, source) => {
                let (driver, inbox) = (self.clone(), Rc::new(DeviceInbox::new()));
                self.children.borrow_mut().insert(id.clone(), inbox.clone());
                task::spawn_local(async move {
                    child::run(&driver, &id, source, &inbox).await;
                    driver.children.borrow_mut().remove(&id);
                });
            }
            Effect::Write(id, text) => {
                if let Some(inbox) = inbox(id) {
                    inbox.write(text);
                }
            }
            Effect::Kill(id) => inbox(id).into_iter().for_each(|it| it.kill()),
            Effect::SaveSettings => {
                let home = Home::at(self.client.home());
                if let Err(error) = self.save(&home) {
                    eprintln!("tunnel: the hub's values last only until a restart: {error}");
                }
            }
            Effect::Revoked(reason) => {
                let runs = self.device.borrow().settings().login.offers.values().cloned().collect();
                let (client, alarm) =
                    (self.client.clone(), HomeAlarm::TunnelRevoked { reason, runs });
                task::spawn_local(blocking(move || raise_alarm(&client, alarm)));
            }
            Effect::Log(line) => eprintln!("tunnel: {line}"),
        }
    }

    async fn run_link(self: Rc<Self>, id: LinkId, sender: Rc<FrameSender>) {
        let login = self.device.borrow().settings().login.clone();
        let link = async {
            let dialer = blocking(move || Dialer::new(&login)).await.map_err(LinkError::Other)?;
            let (socket, mut drops) = (dialer.dial().await?, DroppedFrames::default());
            self.handle(Input::Opened(id));
            let carried = socket::run(socket, &sender, async |frame| {
                if let Some(line) = frame.as_ref().err().and_then(|error| drops.note(*error)) {
                    eprintln!("tunnel: {line}");
                }
                self.handle(Input::Received(id, frame.unwrap_or_default()));
                self.wait_until(|device| !device.is_behind()).await;
            });
            Ok(carried.await)
        };
        let (Ok(error) | Err(error)) = link.await;
        self.handle(Input::Closed(id, error));
    }

    fn set_timer(self: &Rc<Self>, deadline: Instant) {
        let driver = self.clone();
        self.timer.set(deadline, move || driver.handle(Input::Tick));
    }
}
