//! Going on from where a dead keeper stopped.

use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use upkeep_os::process::Process;
use upkeep_os::random;
use upkeep_os::unix::notify_socket::NotifySocket;
use upkeep_store::log::Writer;

use super::{Keeper, Live, Main, output};
use crate::protocol::{Incarnation, Phase, RecoveryHint};
use crate::record::{self, Record, RecoveryInfo};
use crate::unix::tree::{PollTimer, ProcessTree};

/// How long the notify address may stay in use after its keeper's lock is free.
const REBIND_TIMEOUT: Duration = Duration::from_secs(1);

/// The folder's record, or failing that, what can be made of the journal's hint.
pub(super) fn load_record(
    dir: &Path,
    hint: Option<RecoveryHint>,
    notify: Option<&NotifySocket>,
) -> Record {
    let record_lost = match record::read(dir) {
        Ok(Some(record)) => return record.taken_over(),
        Ok(None) => false,
        Err(_) => true,
    };
    let mut record = Record::empty();
    record.state.record_lost = record_lost;
    if let Some(RecoveryHint { incarnation, identity, log }) =
        hint.filter(|hint| hint.identity.is_local())
    {
        let log_start = Writer::open(&dir.join(output::LOG), log).position();
        record.log = log;
        record.state.incarnation =
            Some(Incarnation::running(incarnation, Some(identity), log_start));
        record.recovery = Some(RecoveryInfo {
            mark: find_mark(dir, incarnation),
            leader: identity,
            uid: None,
            notify_address: notify.and_then(NotifySocket::bound_address),
            stop_request: None,
        });
    }
    record
}

/// A mark starts with its incarnation's number, and names its pipes. With no pipes, any mark that
/// matches nothing will do.
fn find_mark(dir: &Path, incarnation: u64) -> String {
    let prefix = format!("{incarnation}-");
    let mut marks = output::list_pipes(dir).unwrap_or_default().into_iter().map(|(mark, _)| mark);
    let found = marks.find(|mark| mark.starts_with(&prefix));
    found.unwrap_or_else(|| prefix + &random::token().unwrap_or_default())
}

/// A dying process lets go of its handles one by one, so the address may not be free just yet.
fn rebind(address: &str) -> Option<NotifySocket> {
    let (mut backoff, give_up) = (PollTimer::start(), Instant::now() + REBIND_TIMEOUT);
    loop {
        match NotifySocket::bind(address) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse && backoff.due < give_up => {
                std::thread::sleep(backoff.due.saturating_duration_since(Instant::now()));
                backoff = backoff.doubled();
            }
            bound => return bound.ok(),
        }
    }
}

impl Keeper {
    pub(super) fn take_over(&mut self, notify_spare: Option<NotifySocket>) -> io::Result<()> {
        let (Some(incarnation), Some(traces)) =
            (&mut self.record.state.incarnation, &self.record.recovery)
        else {
            return Ok(());
        };
        incarnation.best_effort = true;
        incarnation.ready_line.take_if(|line| !line.is_found);
        let main = match (&incarnation.phase, &incarnation.identity) {
            (Phase::Running, Some(identity)) => {
                Process::open(identity)?.map_or(Main::Gone, Main::Watched)
            }
            _ => Main::Gone,
        };
        let notify = traces.notify_address.as_ref().and_then(|address| {
            let spare =
                notify_spare.filter(|spare| spare.bound_address().as_ref() == Some(address));
            spare.or_else(|| rebind(address).filter(|new| new.allow_user(traces.uid).is_ok()))
        });
        let tree = ProcessTree::scanned(traces.leader, incarnation.identity, &traces.mark);
        self.live = Some(Live::new(main, tree, notify));
        self.read_notifications();
        self.observe();
        Ok(())
    }
}
