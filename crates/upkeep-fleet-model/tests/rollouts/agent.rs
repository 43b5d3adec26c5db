//! A host: the real [`ProjectState`] in an agent that can be killed between any two of its actions.

use std::collections::BTreeMap;

use upkeep_core::Timestamp;
use upkeep_fleet_model::Signed;
use upkeep_fleet_model::host::{Next, ProjectState, Receipt, Step, StepError};
use upkeep_fleet_model::member::Member;
use upkeep_fleet_model::order::{Action, Generation};
use upkeep_fleet_model::report::{Outcome, RefusedOrder, Report};
use upkeep_fleet_model::roster::StoredReport;

use crate::machine::Machine;
use crate::nats::{Health, Nats};
use crate::stored;
use crate::world::{HEARTBEAT, project};

pub struct Host {
    pub member: Member,
    pub machine: Machine,
    /// False while the host is partitioned, or before it has joined.
    pub is_connected: bool,
    /// Whether the host is an old upkeep that knows no order.
    pub refuses_orders: bool,
    /// Whether somebody on the host has stopped or rolled back the release.
    pub was_changed_locally: bool,
    /// Every order that was accepted, with its outcome.
    pub accepted: BTreeMap<Generation, (Action, Option<Outcome>)>,
    state: ProjectState,
    refused: Option<RefusedOrder>,
    /// What only the agent's memory holds.
    in_hand: InHand,
}

#[derive(Default)]
enum InHand {
    #[default]
    Nothing,
    Step(Step),
    Result(Result<(), StepError>),
}

impl Host {
    pub fn new(member: Member) -> Self {
        Self {
            member,
            machine: Machine::default(),
            is_connected: true,
            refuses_orders: false,
            was_changed_locally: false,
            accepted: BTreeMap::new(),
            state: ProjectState::default(),
            refused: None,
            in_hand: InHand::Nothing,
        }
    }

    pub fn is_working(&self) -> bool {
        self.state.is_working()
    }

    pub fn outcome(&self) -> Option<Outcome> {
        self.state.status()?.outcome
    }

    /// The orders that the host has accepted, a line each.
    pub fn describe(&self) -> String {
        let lines = self.accepted.iter().map(|(generation, (action, outcome))| {
            let what = match action {
                Action::CatchUp(it) => format!("catch-up, taking back {:?}", it.take_backs),
                Action::TakeBack { .. } => "take-back".into(),
                _ => format!("order of {:?}", action.release().map(|it| it.version.as_str())),
            };
            format!("{generation} {what}: {outcome:?}")
        });
        format!("{} accepted:\n{}", self.member.name, Vec::from_iter(lines).join("\n"))
    }

    pub fn restart_agent(&mut self) {
        (self.state, self.in_hand) = (stored(&self.state), InHand::Nothing);
    }

    /// Takes the agent's next action on the machine.
    pub fn work(&mut self, now: Timestamp) {
        match std::mem::take(&mut self.in_hand) {
            InHand::Nothing => {
                if let Next::Do(step) = self.state.advance(&self.machine.facts()) {
                    self.in_hand = InHand::Step(step);
                }
            }
            InHand::Step(step) => {
                self.check_before(&step);
                self.in_hand = InHand::Result(self.machine.carry_out(step, now));
            }
            InHand::Result(result) => self.state.finish(result),
        }
        if let Some(status) = self.state.status() {
            self.accepted.get_mut(&status.generation).unwrap().1 = status.outcome;
        }
    }

    /// Only an operator's own order to go back to a version may migrate to it a second time.
    fn check_before(&self, step: &Step) {
        let Step::Upgrade(release) = step else { return };
        let is_rollback =
            matches!(self.accepted.values().last(), Some((Action::Rollback { .. }, _)));
        let is_repeat = self.machine.migrations.contains(&release.version);
        assert!(
            !is_repeat || is_rollback,
            "{} migrates to {} again",
            self.member.name,
            release.version
        );
    }

    pub fn read_order(&mut self, nats: &Nats, now: Timestamp) {
        let can_read = self.is_connected && nats.health != Health::Down;
        let is_free = matches!(self.in_hand, InHand::Nothing);
        let Some(order) = nats.orders.get(&self.member.name).filter(|_| can_read && is_free) else {
            return;
        };
        let receipt = match self.refuses_orders {
            true => Err("this upkeep does not know the order".into()),
            false => {
                self.state.accept(order.clone(), Signed::default()).map_err(|it| it.to_string())
            }
        };
        match receipt {
            Ok(Receipt::Accepted) => {
                self.accepted.insert(order.generation, (order.action.clone(), None));
                self.refused = None;
            }
            Ok(Receipt::Repeat | Receipt::Busy) => {}
            Err(cause) => {
                let (project, generation) = (Some(project()), Some(order.generation));
                self.refused = Some(RefusedOrder { project, generation, cause, at: now });
            }
        }
    }

    /// Reports a change at once, and otherwise at each heartbeat.
    pub fn report(&self, nats: &mut Nats, now: Timestamp) {
        let report = Report {
            orders: self.state.status().map(|it| (project(), it.clone())).into_iter().collect(),
            refused: self.refused.clone(),
            ..Report::default()
        };
        let last = nats.reports.get(&self.member.name);
        let is_due =
            last.is_none_or(|it| it.report != report || now.since(it.stored_at) >= HEARTBEAT);
        if is_due && self.is_connected && nats.health.can_write() {
            let report = StoredReport { report, user_key: String::new(), stored_at: now };
            nats.reports.insert(self.member.name.clone(), report);
        }
    }
}
