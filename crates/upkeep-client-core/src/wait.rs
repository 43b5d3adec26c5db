//! Waiting until one node is ready, has exited or has printed a line, as `upkeep wait` does.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use upkeep_core::{Instance, InstanceId, Kind, NextAction, RunState, State};
use upkeep_os::handle::AsHandle;
use upkeep_os::process::Process;
use upkeep_store::RunDir;
use upkeep_store::log::{self, Search};

use crate::commands::outcome::why_not_up;
use crate::follower::Follower;
use crate::{Error, ErrorExt, LogStart, Result, Run, daemon, liveness};

/// What to wait for.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Until {
    /// A service is ready, or a task is done.
    Ready,
    /// The node's process has exited, in any way.
    Exit,
    /// A task is done, after retries if it needs them, or a service has exited with code 0.
    Success,
    /// The node's process has printed a line that matches this regular expression.
    Output(String),
    /// As [`Self::Output`], for a line from this position on, from any of the node's processes.
    OutputFrom(String, LogStart),
}

/// How a wait ended.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Waited {
    /// The condition is met.
    Met,
    /// The condition can no longer be met, for this reason.
    Impossible(String),
    /// The timeout passed.
    Elapsed,
}

impl Run {
    /// Waits until each instance of `name` meets the condition. This starts no daemon.
    ///
    /// If a node has no process and none is about to start, its last process counts.
    pub fn wait(
        &self,
        name: &InstanceId,
        until: &Until,
        timeout: Option<Duration>,
    ) -> Result<Waited> {
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let mut follower = Follower::load(&self.dir)?;
        let mut open = BTreeMap::new();
        for id in follower.state.resolve(std::slice::from_ref(name))? {
            open.insert(id.clone(), Waiter::new(&follower.state, self, id, until)?);
        }
        let (mut driver, mut connection) = daemon::probe(&self.client);
        loop {
            // Checked after each event, since an exit may be followed at once by a restart.
            let is_current = follower.next()?.is_none();
            let is_driven = !is_current || driver != Some(upkeep_core::Driver::Absent);
            for (id, mut waiter) in std::mem::take(&mut open) {
                match waiter.check(&follower.state, &self.dir, is_driven)? {
                    None => drop(open.insert(id, waiter)),
                    Some(Waited::Met) => {}
                    Some(other) => return Ok(other),
                }
            }
            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            if open.is_empty() {
                return Ok(Waited::Met);
            } else if !is_current {
                continue;
            } else if left == Some(Duration::ZERO) {
                return Ok(Waited::Elapsed);
            }

            let mut processes = Vec::new();
            for id in open.keys() {
                if matches!(until, Until::Output(_) | Until::OutputFrom(..)) || !is_driven {
                    follower.also_watch(&self.dir.instance(id));
                    follower.also_watch(&self.dir.log(id));
                }
                // With no keeper to record the exit, the process itself has to be watched.
                if !is_driven && !upkeep_keeper::has_keeper(&self.dir.instance(id)) {
                    let identity = follower.state.current(id).and_then(liveness::identity_of);
                    processes.extend(identity.and_then(|identity| Process::open(&identity).ok()?));
                }
            }
            let processes = processes.iter().map(AsHandle::as_handle);
            let also = connection.iter().map(AsHandle::as_handle).chain(processes);
            let woken = follower.sleep(left, &also.collect::<Vec<_>>())?;
            if !woken.ready.is_empty() || !is_driven {
                (driver, connection) = daemon::probe(&self.client);
            }
        }
    }
}

struct Waiter {
    id: InstanceId,
    target: WaitTarget,
}

enum WaitTarget {
    Ready,
    /// The exit of an incarnation whose number is greater than `after`.
    End {
        after: u64,
        must_succeed: bool,
    },
    Output(Box<Search>),
}

impl Waiter {
    fn new(state: &RunState, run: &Run, id: InstanceId, until: &Until) -> Result<Self> {
        let instance = state.instance(&id).cloned().unwrap_or_default();
        let last = instance.last.as_ref().map(|last| &last.details);
        let is_fresh = instance.current.is_some() || instance.next == NextAction::Start;
        let after = last.filter(|_| is_fresh).map_or(0, |end| end.incarnation);
        let settles = state.definition(&id).is_some_and(|definition| definition.kind.settles());
        let target = match until {
            Until::Ready => WaitTarget::Ready,
            // An interrupted task may exit with 0, and a failed task may be retried.
            Until::Success if settles => WaitTarget::Ready,
            Until::Exit => WaitTarget::End { after, must_succeed: false },
            Until::Success => WaitTarget::End { after, must_succeed: true },
            Until::Output(pattern) => {
                let process =
                    instance.current.as_ref().and_then(|current| current.process.as_ref());
                let from = match (process, last.and_then(|end| end.log)) {
                    (Some(process), _) => process.log_start.into(),
                    (None, Some((_, end))) if is_fresh || instance.is_start_pending() => end.into(),
                    (None, Some((start, _))) => start.into(),
                    (None, None) => log::Position::default(),
                };
                search(run, &id, from, pattern)?
            }
            Until::OutputFrom(pattern, start) => {
                search(run, &id, start.position(run, &id)?, pattern)?
            }
        };
        Ok(Self { id, target })
    }

    fn check(&mut self, state: &RunState, dir: &RunDir, is_driven: bool) -> Result<Option<Waited>> {
        let id = &self.id;
        let impossible = |why: String| Ok(Some(Waited::Impossible(why)));
        let node = state.node_status(id, crate::now());
        let Some((instance, mut node)) = state.instance(id).zip(node) else {
            return impossible(format!("{id} was removed"));
        };
        if !is_driven {
            liveness::verify(&mut node, state, dir);
        }
        let ended_unrecorded = !is_driven && instance.current.is_some() && node.pid.is_none();
        let is_alive = instance.current.is_some() && !ended_unrecorded;

        match &mut self.target {
            WaitTarget::Ready | WaitTarget::End { .. } if node.state == State::Done => {
                return Ok(Some(Waited::Met));
            }
            WaitTarget::Ready
                if instance.is_ready()
                    && !instance.is_crash_looping_at(crate::now())
                    && is_alive
                    && !liveness::has_ended(state, id, dir) =>
            {
                return Ok(Some(Waited::Met));
            }
            WaitTarget::Ready if !is_driven && (node.kind != Kind::Task || !is_alive) => {
                return impossible(format!("{id} is {}, and no daemon is running", node.state));
            }
            WaitTarget::Ready if !instance.wanted && is_alive => {
                return impossible(why_not_up(state, id, instance));
            }
            WaitTarget::Ready => {}
            WaitTarget::End { after, must_succeed } => {
                let last = instance.last.as_ref().map(|last| &last.details);
                let recorded = last.filter(|end| end.incarnation > *after).map(|end| end.exit);
                match recorded.or(node.last_exit.filter(|_| ended_unrecorded)) {
                    Some(exit) if *must_succeed && !exit.is_success() => {
                        return impossible(format!("{id} {exit}"));
                    }
                    Some(_) => return Ok(Some(Waited::Met)),
                    None => {}
                }
            }
            WaitTarget::Output(search) => loop {
                match search.step()? {
                    log::SearchStep::Match => return Ok(Some(Waited::Met)),
                    log::SearchStep::NotYet => {}
                    log::SearchStep::CaughtUp => break,
                }
            },
        }

        if is_alive {
            Ok(None)
        } else if !is_driven {
            impossible(format!("{id} is {}, and no daemon is running", node.state))
        } else if !instance.is_start_pending() || state.halted {
            match instance.last {
                None => impossible(format!("{id} has not been started")),
                Some(_) => impossible(why_not_up(state, id, instance)),
            }
        } else {
            let blockers = state.blockers();
            let is_final =
                |blocker: &Instance| blocker.current.is_none() && !blocker.is_start_pending();
            let culprit =
                blockers.get(id.node()).filter(|id| state.instance(id).is_some_and(is_final));
            Ok(culprit.map(|culprit| Waited::Impossible(format!("{id} is blocked by {culprit}"))))
        }
    }
}

fn search(run: &Run, id: &InstanceId, from: log::Position, pattern: &str) -> Result<WaitTarget> {
    let pattern = log::Pattern::new(pattern).map_err(Error::refused)?;
    Ok(WaitTarget::Output(Box::new(Search::new(&run.dir.log(id), from, pattern)?)))
}
