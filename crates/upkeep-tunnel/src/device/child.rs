//! One child's life: its pipes, and the daemon's word on it.
//!
//! Each step has a deadline, and none waits for a pipe or for the link. So the device hears of every
//! start and every end in time, whatever is wedged.

use std::{io, rc::Rc, time::Duration};

use tokio::{io::AsyncWriteExt, sync::Notify, time};
use upkeep_client::{InstanceId, RunId};
use upkeep_client_core::hosting::{Child, ExitReport};
use upkeep_mcp::{
    child::pipes::MessageSink, child::pipes::StdoutReader, child::process::AsyncChildHandle,
    child::process::EXIT_RECORD_TIMEOUT, child::process::ExitWatcher, child::process::log_noise,
    driver::StopMode, protocol::Message, protocol::lines::MessageHead, protocol::spec::code,
    relay::ChildExit, runtime::Queue, runtime::blocking,
};
use upkeep_os::{async_io::AsyncPipeWriter, async_io::pipe_reader, async_io::pipe_writer};

use super::{
    driver::DeviceDriver, launch::Launched, launch::launch, machine::ChildId, machine::Input,
    machine::LaunchSource, machine::Spawned,
};

/// How long the daemon has to start a child, and to see a tree gone. A hub gives a respawn 10 s.
const SPAWN_TIMEOUT: Duration = Duration::from_secs(6);
const EXIT_TIMEOUT: Duration = Duration::from_secs(3);

/// What the device has for a child.
pub struct DeviceInbox {
    messages: Queue<String>,
    killed: Notify,
}

impl DeviceInbox {
    pub fn new() -> Self {
        Self { messages: Queue::new(Rc::default()), killed: Notify::new() }
    }

    pub fn write(&self, text: String) {
        self.messages.push(text, 0);
    }

    pub fn kill(&self) {
        self.killed.notify_one();
    }
}

pub async fn run(
    driver: &Rc<DeviceDriver>,
    id: &ChildId,
    source: LaunchSource,
    inbox: &DeviceInbox,
) {
    let Launched { run, child, secrets } = match spawn(driver, id, source).await {
        Ok(launched) => launched,
        Err(why) => return driver.handle(Input::Spawned(id.clone(), Err(why))),
    };
    let may_be_quoted = secrets.is_some();
    let spawned = Spawned { pid: child.pid, secrets: secrets.unwrap_or_default() };
    driver.handle(Input::Spawned(id.clone(), Ok(spawned)));

    let task = ChildTask { driver, id, inbox, run, instance: child.instance.clone() };
    let exit = task.tend(child).await;
    let mut exit =
        exit.unwrap_or_else(|cause| ChildExit::new(format!("its pipes failed: {cause}")));
    exit.stderr.retain(|_| may_be_quoted);
    driver.handle(Input::Exited(id.clone(), exit));
}

/// A child that comes too late is dropped, which stops it.
async fn spawn(
    driver: &DeviceDriver,
    id: &ChildId,
    source: LaunchSource,
) -> Result<Launched, String> {
    let (client, server) = (driver.client.clone(), id.server.clone());
    let replaces = driver.exiting.borrow_mut().remove(&server);
    let launching = blocking(move || launch(&client, &server, source, replaces));
    let late = |_| format!("it was not started within {}s", SPAWN_TIMEOUT.as_secs());
    time::timeout(SPAWN_TIMEOUT, launching).await.map_err(late)?
}

struct ChildTask<'a> {
    driver: &'a Rc<DeviceDriver>,
    id: &'a ChildId,
    inbox: &'a DeviceInbox,
    run: RunId,
    instance: InstanceId,
}

impl ChildTask<'_> {
    async fn tend(&self, child: Child) -> io::Result<ChildExit> {
        let mut stdin = pipe_writer(child.stdin)?;
        let mut stdout = StdoutReader::new(pipe_reader(child.stdout)?);
        let mut handle = AsyncChildHandle::new(child.handle)?;
        let watcher = ExitWatcher::of(child.pid)?;

        let faded = tokio::select! {
            biased;
            () = self.inbox.killed.notified() => None,
            () = watcher.exited() => Some("its process ended"),
            () = handle.parted() => Some("it ended"),
            () = self.feed(&mut stdin) => Some("it closed its stdin"),
            () = self.listen(&mut stdout) => Some("it closed its stdout"),
        };
        if faded.is_some() {
            // Killed at once, a crash would be recorded as a stop.
            let noise = self.log(stdout.drain(self));
            let reason = async { tokio::join!(noise, handle.parted()) };
            let _ = time::timeout(EXIT_RECORD_TIMEOUT, reason).await;
        }
        handle.stop(StopMode::Kill);
        Ok(match (time::timeout(EXIT_TIMEOUT, handle.end()).await, faded) {
            // How it came to be stopped says more.
            (Ok(Some(ExitReport { was_requested: true, stderr, .. })), Some(why)) => {
                ChildExit { stderr, ..ChildExit::new(why) }
            }
            (Ok(Some(ExitReport { reason: why, was_requested, stderr })), _) => {
                ChildExit { reason: why, was_requested, stderr }
            }
            (outcome, _) => {
                // The rest of its tree is for the daemon to find, when it is back.
                watcher.kill();
                if outcome.is_err() {
                    let (server, instance) = (self.id.server.clone(), self.instance.clone());
                    self.driver.exiting.borrow_mut().insert(server, instance);
                }
                let why = faded.unwrap_or("it was killed");
                ChildExit::new(format!("{why}, and upkeep's daemon has not said that it is gone"))
            }
        })
    }

    /// Returns if its stdin is closed.
    async fn feed(&self, stdin: &mut AsyncPipeWriter) {
        while let Some(text) = self.inbox.messages.pop().await {
            // In valid JSON a line break can only be white space.
            let line = text.replace(['\n', '\r'], " ") + "\n";
            if stdin.write_all(line.as_bytes()).await.is_err() {
                return;
            }
            self.driver.handle(Input::Written(self.id.clone()));
        }
    }

    async fn listen(&self, stdout: &mut StdoutReader) {
        while let Some(noise) = stdout.next_noise(self).await {
            self.log(noise).await;
        }
    }

    async fn log(&self, noise: Vec<u8>) {
        log_noise(&self.driver.client, &self.run, &self.instance, noise).await;
    }
}

impl MessageSink for ChildTask<'_> {
    fn on_message(&self, message: Message) {
        self.driver.handle(Input::ChildMessage(self.id.clone(), message));
    }

    fn on_invalid(&self, head: &MessageHead, why: &str) {
        if let Some(id) = head.id.as_ref().filter(|_| head.is_response) {
            let why = format!("the server's answer was dropped: {why}");
            self.on_message(Message::error(Some(id), code::INTERNAL, why));
        }
    }

    async fn wait_for_room(&self) {
        self.driver.wait_for_room().await;
    }
}
