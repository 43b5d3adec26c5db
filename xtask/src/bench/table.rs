//! The benchmark's result table, and the target for each row.

use std::collections::BTreeMap;

use anyhow::ensure;

use super::peers::Peer;
use crate::support::Report;
use crate::support::measure::median_of;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Row {
    Memory(usize),
    FullPss(usize),
    WakeUps,
    Start,
    Stop,
    Replace,
    Status,
    PlainLogs,
    TimedLogs,
}

impl Row {
    fn title(self) -> String {
        match self {
            Self::Memory(services) => format!("Memory, {services} services (MiB)"),
            Self::FullPss(services) => format!("Full PSS, {services} services (MiB)"),
            Self::WakeUps => "Wake-ups in 10 s, 100 services".into(),
            Self::Start => "Start 1000 from cold (s)".into(),
            Self::Stop => "Stop 1000 (s)".into(),
            Self::Replace => "Crash to replacement (ms)".into(),
            Self::Status => "Status of 100 (ms)".into(),
            Self::PlainLogs => "512 MB of logs, plain (s)".into(),
            Self::TimedLogs => "512 MB of logs, with times (s)".into(),
        }
    }

    /// upkeep's figure must be at most this multiple of that peer's figure in that row.
    fn target(self) -> Option<(f64, Peer, Self)> {
        match self {
            Self::Memory(..=100) => Some((0.65, Peer::Supervisord, self)),
            Self::Memory(_) => Some((0.3, Peer::Runit, self)),
            Self::WakeUps => Some((0.0, Peer::Runit, self)),
            Self::Start => Some((0.6, Peer::Runit, self)),
            Self::Stop => Some((1.0, Peer::Supervisord, self)),
            Self::Replace => Some((2.0, Peer::Floor, self)),
            Self::Status => Some((1.0, Peer::Runit, self)),
            Self::TimedLogs => Some((1.3, Peer::Floor, Self::PlainLogs)),
            Self::FullPss(_) | Self::PlainLogs => None,
        }
    }
}

#[derive(Default)]
pub struct Table(BTreeMap<Row, BTreeMap<Peer, Vec<f64>>>);

impl Table {
    pub fn add(&mut self, peer: Peer, figures: Vec<(Row, f64)>) {
        for (row, figure) in figures {
            self.0.entry(row).or_default().entry(peer).or_default().push(figure);
        }
    }

    /// Prints the medians as a Markdown table.
    pub fn print(&self, peers: &[Peer]) {
        let heads: String = peers.iter().map(|peer| format!(" {peer:?} |")).collect();
        println!("\n| |{heads}\n|---|{}", "---|".repeat(peers.len()));
        for row in self.0.keys() {
            let cell = |peer: &Peer| self.median(*row, *peer).map(rounded).unwrap_or_default();
            let cells: String = peers.iter().map(|peer| format!(" {} |", cell(peer))).collect();
            println!("| {} |{cells}", row.title());
        }
        println!();
    }

    pub fn check_results(&self, report: &mut Report) {
        for row in self.0.keys() {
            let Some((most, peer, of)) = row.target() else { continue };
            let Some(ours) = self.median(*row, Peer::Upkeep) else { continue };
            let ratio = match self.median(of, peer) {
                _ if ours == 0.0 => 0.0,
                Some(theirs) => ours / theirs,
                None => {
                    println!("{} is not judged: that takes {peer:?} in {of:?}", row.title());
                    continue;
                }
            };
            report.check(&format!("{}: {ratio:.2} of {peer:?}", row.title()), || {
                ensure!(ratio <= most, "the target is {most}");
                Ok(())
            });
        }
    }

    fn median(&self, row: Row, peer: Peer) -> Option<f64> {
        Some(median_of(self.0.get(&row)?.get(&peer)?.clone()))
    }
}

fn rounded(figure: f64) -> String {
    let decimals = if figure.fract() == 0.0 {
        0
    } else {
        usize::from(figure < 10.0) + usize::from(figure < 100.0)
    };
    format!("{figure:.decimals$}")
}
