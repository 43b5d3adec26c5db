//! Checks upkeep's journal and logs against the services' own records and the list of kills.

use std::collections::{HashMap, HashSet};

use upkeep_core::{Event, EventData, Exit};
use upkeep_os::process::Identity;

use super::kills::KillLog;
use super::service::ProcessRecord;

const KILLED: Exit = Exit { code: None, signal: Some(9) };

/// The violations found, one line of text each, and some totals.
#[derive(Debug, Default)]
pub struct Findings {
    pub duplicates: Vec<String>,
    pub unreported: Vec<String>,
    pub false_alarms: Vec<String>,
    /// Lost lines of services whose keeper was never killed.
    pub lost: Vec<String>,
    /// Lost lines of services whose keeper was killed.
    pub lost_with_keeper: Vec<String>,
    /// Lines that are repeated, torn or out of order.
    pub garbled: Vec<String>,

    pub crashes: u32,
    pub unknown_exits: u32,
    pub lines: u64,
    /// Lines lost in the pipes of [`KillLog::lost_pipes`] services, which is expected.
    pub discarded: u64,
}

impl Findings {
    /// `events` is the journal after `down`.
    pub fn audit_journal(
        &mut self,
        events: &[Event],
        records: &[ProcessRecord],
        kill_log: &KillLog,
    ) {
        let mut processes = HashMap::<u64, Identity>::new();
        // For each process, one entry for each report of its exit: whether that report was an
        // alarm.
        let mut ends = HashMap::<Identity, Vec<bool>>::new();
        for (event, fact) in events.iter().filter_map(|event| Some((event, event.parse_data()?))) {
            if let EventData::ServiceSpawned(it) = &fact {
                processes.extend(it.identity.parse().map(|identity| (it.incarnation, identity)));
            }
            if let EventData::DaemonCrashed { pid, hung } = fact {
                let was_killed = kill_log.killed.iter().any(|killed| killed.pid() == pid);
                if !was_killed || hung {
                    self.false_alarms.push(format!("{event:?}"));
                }
                continue;
            }
            let end = fact.exit_details().map(|(_, end)| end);
            let process = end.and_then(|end| processes.get(&end.incarnation));
            if let Some(process) = process {
                ends.entry(*process).or_default().push(event.alarm);
            }
            let was_killed = process.is_some_and(|process| kill_log.killed.contains(process));
            match end.map(|end| end.exit) {
                _ if !event.alarm => {}
                Some(exit) if was_killed && (exit == KILLED || exit == Exit::default()) => {
                    self.crashes += 1;
                    self.unknown_exits += u32::from(exit != KILLED);
                }
                _ => self.false_alarms.push(format!("{event:?}")),
            }
        }
        for ProcessRecord { name, identity, is_duplicate, .. } in records {
            if *is_duplicate {
                self.duplicates.push(format!("{name} {identity} met the process before it"));
            }
            let (was_killed, ends) = (kill_log.killed.contains(identity), ends.get(identity));
            if ends != Some(&vec![was_killed]) {
                let fate = if was_killed { "killed" } else { "stopped" };
                self.unreported.push(format!("{name} {identity} was {fate}; alarms: {ends:?}"));
            }
        }
    }

    /// `streams` are one service's stdout and stderr, and `records` are all of its processes.
    pub fn audit_log(&mut self, streams: [&str; 2], records: &[ProcessRecord], kill_log: &KillLog) {
        let mut logged: HashMap<Identity, HashSet<u64>> =
            records.iter().map(|record| (record.identity, HashSet::new())).collect();
        for stream in streams {
            let mut last: Option<(Identity, u64)> = None;
            for mut line in stream.lines() {
                // Discarded output can start in mid-line, and the next process's first line is then
                // appended to that fragment.
                if last.is_some_and(|(identity, _)| kill_log.lost_pipes.contains(&identity))
                    && parse(line).is_none()
                {
                    let start =
                        |record: &ProcessRecord| line.find(&format!("{} ", record.identity));
                    line = &line[records.iter().filter_map(start).max().unwrap_or(0)..];
                }
                let is_sound = parse(line).is_some_and(|(identity, number)| {
                    let before = last.replace((identity, number));
                    logged.get_mut(&identity).is_some_and(|numbers| numbers.insert(number))
                        && before.is_none_or(|(previous, earlier)| {
                            previous != identity || earlier < number
                        })
                });
                self.lines += 1;
                self.garbled.extend((!is_sound).then(|| format!("{line:?}")));
            }
        }
        for ProcessRecord { name, identity, printed, .. } in records {
            let numbers = &logged[identity];
            for number in (1..=*printed).filter(|number| !numbers.contains(number)) {
                let is_tail = !(number..=*printed).step_by(2).any(|later| numbers.contains(&later));
                let line = format!("{name} {identity} {number}");
                if is_tail && kill_log.lost_pipes.contains(identity) {
                    self.discarded += 1;
                } else if kill_log.lost_keeper.contains(identity) {
                    self.lost_with_keeper.push(line);
                } else {
                    self.lost.push(line);
                }
            }
        }
    }
}

fn parse(line: &str) -> Option<(Identity, u64)> {
    let (identity, number) = line.split_once(' ')?;
    Some((identity.parse().ok()?, number.parse().ok()?))
}

/// Each check is given the fault that it looks for, to show that it can fail.
#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const PROCESS: &str = "1:a:1:7:1";

    fn record() -> ProcessRecord {
        ProcessRecord {
            name: "s".into(),
            identity: PROCESS.parse().unwrap(),
            printed: 5,
            is_duplicate: false,
        }
    }

    fn event(kind: &str, data: Value) -> Event {
        let alarm = !matches!(kind, "service-spawned" | "service-stopped");
        let event = json!({"v": 1, "seq": 1, "ts": "2027-01-05T10:00:00.000Z", "run": "r",
            "source": "upkeep", "kind": kind, "node": "s", "alarm": alarm, "data": data});
        serde_json::from_value(event).unwrap()
    }

    /// Counts the duplicates, unreported exits and false alarms that the audit finds.
    fn journal(record: ProcessRecord, is_killed: bool, ends: &[(&str, i32)]) -> [usize; 3] {
        let spawned = json!({"incarnation": 1, "pid": 7, "identity": PROCESS, "keeper_pid": 6,
            "log_start": {"out": 0, "err": 0}});
        let mut events = vec![event("service-spawned", spawned)];
        events.extend(ends.iter().map(|(kind, signal)| {
            event(kind, json!({"incarnation": 1, "signal": signal, "uptime_ms": 1}))
        }));
        let killed = is_killed.then_some(record.identity).into_iter().collect();
        let mut found = Findings::default();
        found.audit_journal(&events, &[record], &KillLog { killed, ..KillLog::default() });
        [found.duplicates.len(), found.unreported.len(), found.false_alarms.len()]
    }

    /// Counts the lost, garbled and discarded lines that the audit finds.
    fn log(stdout: &[u64], has_lost_pipes: bool) -> [usize; 3] {
        let text = |numbers: &[u64]| {
            numbers.iter().map(|number| format!("{PROCESS} {number}\n")).collect()
        };
        let (out, err): (String, String) = (text(stdout), text(&[2, 4]));
        let lost_pipes = has_lost_pipes.then_some(record().identity).into_iter().collect();
        let mut found = Findings::default();
        found.audit_log([&out, &err], &[record()], &KillLog { lost_pipes, ..KillLog::default() });
        [found.lost.len(), found.garbled.len(), found.discarded as usize]
    }

    #[test]
    fn each_fault_in_a_journal_is_found() {
        let (crashed, stopped) = (("service-crashed", 9), ("service-stopped", 15));
        assert_eq!(journal(record(), true, &[crashed]), [0, 0, 0]);
        assert_eq!(journal(record(), false, &[stopped]), [0, 0, 0]);
        assert_eq!(
            journal(ProcessRecord { is_duplicate: true, ..record() }, false, &[stopped]),
            [1, 0, 0]
        );
        assert_eq!(journal(record(), true, &[]), [0, 1, 0]);
        assert_eq!(journal(record(), true, &[stopped]), [0, 1, 0]);
        assert_eq!(journal(record(), true, &[crashed, crashed]), [0, 1, 0]);
        assert_eq!(journal(record(), false, &[crashed]), [0, 1, 1]);
        assert_eq!(journal(record(), true, &[("service-crashed", 13)]), [0, 0, 1]);
    }

    #[test]
    fn a_daemon_crash_is_a_false_alarm_unless_that_daemon_was_killed() {
        let events = [event("daemon-crashed", json!({"pid": 7}))];
        for (killed, false_alarms) in [(HashSet::from([record().identity]), 0), (HashSet::new(), 1)]
        {
            let mut found = Findings::default();
            found.audit_journal(&events, &[], &KillLog { killed, ..KillLog::default() });
            assert_eq!(found.false_alarms.len(), false_alarms);
        }
    }

    #[test]
    fn half_a_line_is_excused_only_where_a_pipe_died_unread() {
        let next = ProcessRecord { identity: "1:a:1:8:2".parse().unwrap(), printed: 1, ..record() };
        let (out, records) = (format!("{PROCESS} 1\n1:a:{} 1\n", next.identity), [record(), next]);
        for (lost_pipes, garbled) in [(HashSet::from([record().identity]), 0), (HashSet::new(), 1)]
        {
            let mut found = Findings::default();
            found.audit_log([&out, ""], &records, &KillLog { lost_pipes, ..KillLog::default() });
            assert_eq!(found.garbled.len(), garbled);
        }
    }

    #[test]
    fn each_fault_in_a_log_is_found() {
        assert_eq!(log(&[1, 3, 5], false), [0, 0, 0]);
        assert_eq!(log(&[1, 3], false), [1, 0, 0]);
        assert_eq!(log(&[1, 3], true), [0, 0, 1]);
        assert_eq!(log(&[1, 5], true), [1, 0, 0]);
        assert_eq!(log(&[1, 3, 3, 5], false), [0, 1, 0]);
        assert_eq!(log(&[1, 5, 3], false), [0, 1, 0]);
    }
}
