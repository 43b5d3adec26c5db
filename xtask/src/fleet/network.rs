//! A network of machines, each a network namespace with one link to a bridge.
//!
//! The bridge is in this process's own namespace, which is also the operators' machine.

use std::fs::{self, File};
use std::net::Ipv4Addr;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::thread;

use anyhow::{Result, ensure};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::support::{command, eventually};

const BRIDGE: &str = "bridge0";

pub struct Network {
    last_number: u8,
}

impl Network {
    /// Refuses a namespace that has an address, so that the real machine's is never changed.
    pub fn create() -> Result<Self> {
        let addresses = command::output(Command::new("ip").args(["-oneline", "address"]))?;
        ensure!(addresses.is_empty(), "this is not a new network namespace");
        ip("link set lo up")?;
        ip(&format!("link add {BRIDGE} up type bridge"))?;
        ip(&format!("address add {}/24 dev {BRIDGE}", address(1)))?;
        Ok(Self { last_number: 1 })
    }

    pub fn add_machine(&mut self) -> Result<Machine> {
        self.last_number += 1;
        let holder = Command::new("unshare").args(["--net", "sleep", "infinity"]).spawn()?;
        let machine = Machine { number: self.last_number, holder };
        eventually(|| {
            let [own, its] = ["/proc/self/ns/net".into(), machine.namespace()].map(fs::read_link);
            ensure!(own? != its?, "the machine has no namespace yet");
            Ok(())
        })?;
        let (link, pid) = (machine.link(), machine.holder.id());
        ip(&format!("link add {link} up type veth peer name eth0 netns {pid}"))?;
        machine.inside(|| {
            ip("link set lo up")?;
            ip(&format!("address add {}/24 dev eth0", machine.address()))?;
            ip("link set eth0 up")
        })?;
        machine.reconnect()?;
        Ok(machine)
    }
}

pub struct Machine {
    number: u8,
    /// A process that only keeps the namespace in existence.
    holder: Child,
}

impl Machine {
    pub fn address(&self) -> Ipv4Addr {
        address(self.number)
    }

    /// The words that, before a command, run it on this machine.
    pub fn launcher(&self) -> Vec<String> {
        vec!["nsenter".into(), format!("--net={}", self.namespace().display())]
    }

    /// Calls `work` on this machine. The threads and processes that it starts stay there.
    pub fn inside<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        let namespace = File::open(self.namespace())?;
        let enter_and_work = || {
            move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))?;
            work()
        };
        let outcome = thread::scope(|scope| scope.spawn(enter_and_work).join());
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    /// Drops every packet to and from the machine. Its link stays up, so it is told nothing.
    pub fn partition(&self) -> Result<()> {
        ip(&format!("link set {} nomaster", self.link()))
    }

    pub fn reconnect(&self) -> Result<()> {
        ip(&format!("link set {} master {BRIDGE}", self.link()))
    }

    fn namespace(&self) -> PathBuf {
        format!("/proc/{}/ns/net", self.holder.id()).into()
    }

    /// The name of the bridge's end of the machine's link.
    fn link(&self) -> String {
        format!("machine{}", self.number)
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        let _ = self.holder.kill().and_then(|()| self.holder.wait());
    }
}

/// From the range that is reserved for documentation.
fn address(number: u8) -> Ipv4Addr {
    Ipv4Addr::new(192, 0, 2, number)
}

fn ip(words: &str) -> Result<()> {
    command::output(Command::new("ip").args(words.split(' '))).map(drop)
}
