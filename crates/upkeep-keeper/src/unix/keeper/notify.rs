//! What a service says through `sd_notify`.

use upkeep_os::process::{Identity, Process};
use upkeep_os::unix::notify_socket::{NotifySocket, Sender};

use super::{Keeper, Main};
use crate::protocol::{MAX_STATUS, Notified};

/// The longest datagram, as in systemd.
const MAX_DATAGRAM: usize = 4096;

/// The most datagrams read at a time. It is above what a socket queues, so none that was sent
/// before an exit is missed, and it keeps a flood from holding up the loop.
const MAX_BATCH: usize = 1024;

impl Keeper {
    pub(super) fn read_notifications(&mut self) {
        let mut buffer = [0; MAX_DATAGRAM];
        for _ in 0..MAX_BATCH {
            let Some(Ok(datagram)) = self.notify_socket().map(|it| it.peek(&mut buffer)) else {
                return;
            };
            if let Some((message, _)) = datagram.filter(|(_, sender)| self.believes(*sender)) {
                self.hear(message);
            }
            // Recorded before it is taken, so that a new keeper finds it in one place or the other.
            self.save();
            self.notify_socket().into_iter().for_each(NotifySocket::discard);
        }
    }

    fn notify_socket(&self) -> Option<&NotifySocket> {
        self.live.as_ref()?.notify.as_ref()
    }

    fn believes(&mut self, sender: Sender) -> bool {
        let uid = self.record.recovery.as_ref().and_then(|traces| traces.uid);
        sender.is_owner() || Some(sender.uid) == uid || self.member(sender.pid).is_some()
    }

    fn member(&mut self, pid: u32) -> Option<Identity> {
        let identity = Identity::of(pid).ok()?;
        let members = self.live.as_mut()?.tree.members();
        members.iter().any(|member| identity.describes(member)).then_some(identity)
    }

    fn hear(&mut self, message: &[u8]) {
        let text = String::from_utf8_lossy(message);
        for (name, value) in text.split('\n').filter_map(|line| line.split_once('=')) {
            match (name, &mut self.record.state.incarnation) {
                ("MAINPID", _) => _ = self.hear_main(value),
                (_, Some(incarnation)) => note(&mut incarnation.notified, name, value),
                (_, None) => {}
            }
        }
    }

    fn hear_main(&mut self, pid: &str) -> Option<()> {
        let old = self.running_pid()?;
        self.change_main(pid.parse().ok().filter(|new| *new != old)?)
    }

    /// Makes another process the main one. `None` if it is not of the tree.
    pub(super) fn change_main(&mut self, pid: u32) -> Option<()> {
        let identity = self.member(pid)?;
        self.live.as_mut()?.main = Main::Watched(Process::open(&identity).ok()??);
        self.record.state.incarnation.as_mut()?.identity = Some(identity);
        Some(())
    }
}

fn note(notified: &mut Notified, name: &str, value: &str) {
    match (name, value) {
        ("READY", "1") => notified.ready = true,
        ("STOPPING", "1") => notified.stopping = true,
        ("WATCHDOG", "1") => notified.pings = notified.pings.saturating_add(1),
        ("STATUS", text) => notified.status = Some(printable(text)).filter(|text| !text.is_empty()),
        ("EXTEND_TIMEOUT_USEC", micros) => {
            if let Ok(micros) = micros.parse() {
                notified.extend_timeout_usec = Some(micros);
                notified.extensions = notified.extensions.saturating_add(1);
            }
        }
        _ => {}
    }
}

fn printable(text: &str) -> String {
    let mut length = 0;
    let fits = |character: &char| {
        length += character.len_utf8();
        length <= MAX_STATUS
    };
    text.chars().filter(|character| !character.is_control()).take_while(fits).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_status_is_cut_between_characters_and_cannot_drive_a_terminal() {
        assert_eq!(printable("\u{1b}[2Jup\r"), "[2Jup");
        assert_eq!(printable(&"€".repeat(1000)), "€".repeat(MAX_STATUS / 3));
    }
}
