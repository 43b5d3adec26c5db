//! Starting an incarnation: make its channels, record its identity, then open its gate.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use upkeep_os::account::Account;
use upkeep_os::handle::AsHandle;
use upkeep_os::unix::fifo;
use upkeep_os::unix::notify_socket::NotifySocket;
use upkeep_os::{
    launch::{LaunchError, LaunchStep},
    unix::gated::{ChildFds, GateOutcome},
};
use upkeep_os::{pipe, random, unix::reaper};

use super::pidfile::PidfileReader;
use super::{Keeper, Live, Main};
use crate::MARK_VARIABLE;
use crate::protocol::{
    BackupHandle, Incarnation, KeeperState, Phase, ReadyLine, RelayPipes, Spawn,
};
use crate::record::RecoveryInfo;
use crate::unix::tree::ProcessTree;

/// How often a launch is tried when its process keeps being killed before it can run.
const MAX_ATTEMPTS: usize = 5;

impl Keeper {
    pub(super) fn spawn(&mut self, mut spawn: Spawn) {
        if self
            .incarnation()
            .is_some_and(|it| it.phase.is_alive() || it.number >= spawn.incarnation)
        {
            return;
        }
        self.record.log = spawn.log;
        self.output.set_retention(spawn.log);
        let fresh = Incarnation {
            ready_line: spawn.ready_pattern.as_deref().map(ReadyLine::searching),
            ..Incarnation::running(spawn.incarnation, None, self.output.position())
        };
        self.output.set_ready_pattern(spawn.ready_pattern.take());
        let pidfile = spawn.pidfile.take().map(PidfileReader::before_launch);
        match self.launch(&mut spawn, &fresh) {
            Ok(live) => {
                self.record
                    .state
                    .incarnation
                    .iter_mut()
                    .for_each(|it| it.awaits_pidfile = pidfile.is_some());
                self.live = Some(Live { pidfile, ..live });
                self.follow_pidfile();
                self.open_terminal_socket();
            }
            Err(error) => {
                self.output.end_incarnation();
                let (phase, log_end) = (Phase::Unlaunchable { error }, Some(fresh.log_start));
                self.record.clear();
                self.record.state.incarnation = Some(Incarnation { phase, log_end, ..fresh });
            }
        }
    }

    fn launch(&mut self, spawn: &mut Spawn, fresh: &Incarnation) -> Result<Live, LaunchError> {
        let channels = |error| LaunchError::new(LaunchStep::Channels, error);
        let mark = format!("{}-{}", spawn.incarnation, random::token().map_err(channels)?);
        let uid = spawn.launch.account.as_ref().map(|account| account.uid);
        let notify = spawn.notify.then(|| bind_notify(uid)).transpose().map_err(channels)?;
        let (notify_address, notify) = notify.unzip();
        let launch = &mut spawn.launch;
        launch.env.insert(MARK_VARIABLE.into(), mark.clone().into());
        launch
            .env
            .extend(notify_address.iter().map(|address| ("NOTIFY_SOCKET".into(), address.into())));

        let account = launch.account.as_ref();
        let mut stdio = self.output.create(&mark, spawn.stdin, account).map_err(channels)?;
        if let Some(relay) = &spawn.relay {
            [stdio[0], stdio[1]] = join(relay, account).map_err(channels)?;
        }
        let stdio = stdio.each_ref().map(AsFd::as_fd);
        if let Some(link) = &mut self.link {
            // Before the process can say anything. If they do not fit now, they follow the state.
            let _ = link.send_backups(fresh.number, &super::spares(&self.output, notify.as_ref()));
        }
        // With a master of its own it would outlive both its keeper and its daemon, and then hang
        // on a terminal that nobody can read.
        let spares = self.output.backups().filter(|(kind, _)| *kind != BackupHandle::Terminal);
        let spares: Vec<_> = spares.map(|(_, reader)| reader).collect();
        for _ in 0..MAX_ATTEMPTS {
            let stamp = Some(self.file.stamp(self.lock.as_handle()));
            let gated = launch.spawn_gated(ChildFds {
                stdio,
                backups: &spares,
                listener: self.held.as_ref().map(|held| held.socket.as_fd()),
                stamp,
                dies_with_parent: false,
            })?;
            let leader = gated.identity();
            let (tree, best_effort) =
                (ProcessTree::of_child(leader, &mark), !reaper::ADOPTS_ORPHANS);
            let incarnation = Incarnation { identity: Some(leader), best_effort, ..fresh.clone() };
            self.record.at_gate = 1;
            self.record.state = KeeperState { incarnation: Some(incarnation), record_lost: false };
            self.record.recovery = Some(RecoveryInfo {
                mark: mark.clone(),
                leader,
                uid,
                notify_address: notify_address.clone(),
                stop_request: None,
            });
            self.file
                .save(&self.record)
                .map_err(|error| LaunchError::new(LaunchStep::Record, error))?;
            if gated.open()? == GateOutcome::Running {
                self.record.at_gate = 0;
                return Ok(Live::new(Main::Child, tree, notify));
            }
        }
        Err(LaunchError::new(LaunchStep::Spawn, io::ErrorKind::Interrupted))
    }
}

/// The keeper holds neither end afterwards, so each side sees it when the other has gone.
fn join(relay: &RelayPipes, account: Option<&Account>) -> io::Result<[OwnedFd; 2]> {
    let ends = [pipe::open_reader(&relay.input)?, pipe::open_nonblocking_writer(&relay.output)?];
    for end in &ends {
        fifo::set_blocking(end)?;
        fifo::chown(end, account)?;
    }
    Ok(ends)
}

fn bind_notify(uid: Option<u32>) -> io::Result<(String, NotifySocket)> {
    // Any user can list addresses, so this one must not give the mark away.
    let address = NotifySocket::address(&random::token()?);
    let socket = NotifySocket::bind(&address)?;
    socket.allow_user(uid)?;
    Ok((address, socket))
}
