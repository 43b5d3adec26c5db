//! Reads a project's logs from many hosts, a page at a time: first what has been written, merged in
//! order of time, and then new lines as they come.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};
use std::io;
use std::time::Duration;

use futures_util::stream::{self, FuturesUnordered, StreamExt};
use tokio::time::sleep;
use upkeep_core::InstanceId;
use upkeep_fleet_model::HostName;

use super::logs::{Line, LogQuery, Start};
use super::{Answer, CONCURRENT_HOSTS, Query, ask, unexpected_answer};
use crate::operator::Fleet;
use crate::{Error, ErrorExt, Result};

/// The memory limit for finding the last lines, shared among the hosts.
const MAX_KEPT_BYTES: usize = 512 << 20;

/// A follower asks each host this often, or less often if there are many.
const POLL_INTERVAL: Duration = Duration::from_millis(250);
const POLL_INTERVAL_PER_HOST: Duration = Duration::from_millis(5);

/// Receives what a [`LogReader`] reads.
pub trait LogSink {
    fn line(&mut self, host: &HostName, line: &Line) -> io::Result<()>;
    /// Log rotation has deleted this many bytes before they could be read.
    fn missed(&mut self, host: &HostName, bytes: u64);
    /// A host could not be read. This is not repeated until the host has been read again.
    fn failed(&mut self, host: &HostName, error: &Error);
    /// No more lines are ready.
    fn flush(&mut self) -> io::Result<()>;
}

#[derive(Debug)]
pub struct LogReader<'a> {
    hosts: Vec<HostLog<'a>>,
}

#[derive(Debug)]
struct HostLog<'a> {
    fleet: &'a Fleet,
    name: HostName,
    /// The query for the next page.
    query: LogQuery,
    has_more: bool,
    /// The lines and the lost bytes that the sink has not had.
    lines: VecDeque<Line>,
    missed_bytes: u64,
    is_failing: bool,
}

impl<'a> LogReader<'a> {
    pub fn new(fleet: &'a Fleet, hosts: Vec<HostName>, query: &LogQuery) -> Self {
        let of_host = |name| HostLog {
            fleet,
            name,
            query: query.clone(),
            has_more: true,
            lines: VecDeque::new(),
            missed_bytes: 0,
            is_failing: false,
        };
        Self { hosts: hosts.into_iter().map(of_host).collect() }
    }

    /// Reads the lines that have been written. With `last`, only so many of each instance are kept.
    pub async fn read(&mut self, last: Option<usize>, sink: &mut impl LogSink) -> io::Result<()> {
        let max_bytes = MAX_KEPT_BYTES / self.hosts.len().max(1);
        let first_reads = stream::iter(&mut self.hosts).map(|host| async move {
            match last {
                Some(count) => host.fetch_last(count, max_bytes).await,
                None => host.fetch_some().await,
            }
        });
        let outcomes: Vec<_> = first_reads.buffered(CONCURRENT_HOSTS).collect().await;
        let mut earliest = BinaryHeap::new();
        for (index, (host, outcome)) in self.hosts.iter_mut().zip(outcomes).enumerate() {
            host.note(outcome, sink);
            earliest.extend(host.lines.front().map(|line| Reverse((line.ts, index))));
        }
        while let Some(Reverse((_, index))) = earliest.pop() {
            let host = &mut self.hosts[index];
            host.lines.pop_front().map_or(Ok(()), |line| sink.line(&host.name, &line))?;
            if host.lines.is_empty() && host.has_more {
                sink.flush()?;
                let outcome = host.fetch_some().await;
                host.note(outcome, sink);
            }
            earliest.extend(host.lines.front().map(|line| Reverse((line.ts, index))));
        }
        sink.flush()
    }

    /// Reads new lines until the sink fails. A host that fails is asked again, from where it was.
    pub async fn follow(self, sink: &mut impl LogSink) -> io::Result<()> {
        let host_count = u32::try_from(self.hosts.len()).unwrap_or(u32::MAX);
        let interval = POLL_INTERVAL.max(POLL_INTERVAL_PER_HOST * host_count);
        let poll = |mut host: HostLog<'a>| async move {
            if !host.has_more {
                // The time is partly random, so that the hosts are not all asked at once.
                sleep(interval.mul_f64(0.5 + fastrand::f64())).await;
            }
            host.query.until = None;
            let outcome = host.fetch_page().await;
            (host, outcome)
        };
        let mut polls = FuturesUnordered::from_iter(self.hosts.into_iter().map(poll));
        while let Some((mut host, outcome)) = polls.next().await {
            host.note(outcome, sink);
            host.lines.drain(..).try_for_each(|line| sink.line(&host.name, &line))?;
            sink.flush()?;
            polls.push(poll(host));
        }
        Ok(())
    }
}

impl HostLog<'_> {
    async fn fetch_page(&mut self) -> Result<()> {
        let answer = ask(self.fleet, &self.name, Query::Logs(self.query.clone())).await?;
        let Answer::Logs(page) = answer else { return Err(unexpected_answer()) };
        self.query.start = Start::Cursor(page.cursor);
        self.query.until.get_or_insert(page.read_at);
        self.has_more = page.has_more;
        self.lines.extend(page.lines);
        self.missed_bytes = self.missed_bytes.saturating_add(page.missed_bytes);
        Ok(())
    }

    /// Fetches pages until one has a line, or the logs end.
    async fn fetch_some(&mut self) -> Result<()> {
        while self.lines.is_empty() && self.has_more {
            self.fetch_page().await?;
        }
        Ok(())
    }

    /// Fetches every page, and keeps the last `count` lines of each instance.
    async fn fetch_last(&mut self, count: usize, max_bytes: usize) -> Result<()> {
        let mut kept = BTreeMap::<InstanceId, VecDeque<(usize, Line)>>::new();
        let (mut position, mut kept_bytes) = (0, 0);
        while self.has_more {
            self.fetch_page().await?;
            for line in self.lines.drain(..) {
                (position, kept_bytes) = (position + 1, kept_bytes + line.size());
                let lines = kept.entry(line.node.clone()).or_default();
                lines.push_back((position, line));
                let surplus = lines.drain(..lines.len().saturating_sub(count));
                kept_bytes -= surplus.map(|(_, line)| line.size()).sum::<usize>();
            }
            if kept_bytes > max_bytes {
                let limit = upkeep_text::size(max_bytes as u64);
                let message = format!("the requested lines need more than {limit} of memory");
                return Err(Error::refused(message).with_help("use `-n all`, or fewer hosts"));
            }
        }
        let mut lines = Vec::from_iter(kept.into_values().flatten());
        lines.sort_unstable_by_key(|(position, _)| *position);
        self.lines = lines.into_iter().map(|(_, line)| line).collect();
        Ok(())
    }

    /// Tells the sink how a fetch went.
    fn note(&mut self, outcome: Result<()>, sink: &mut impl LogSink) {
        if let missed @ 1.. = std::mem::take(&mut self.missed_bytes) {
            sink.missed(&self.name, missed);
        }
        let was_failing = std::mem::replace(&mut self.is_failing, outcome.is_err());
        if let Err(error) = outcome {
            self.has_more = false;
            if !was_failing {
                sink.failed(&self.name, &error);
            }
        }
    }
}
