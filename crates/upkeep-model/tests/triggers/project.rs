//! The simulated project. Its nodes are always the same, and the seed picks their settings.

use std::time::Duration;

use upkeep_core::{
    Backoff, Definition, FileId, Health, InstanceId, Kind, Plan, Policy, Project, Readiness,
    Restart, StopPolicy,
};

use crate::support;

/// A service that the others may need. It may have a `restart_schedule`.
pub const DB: &str = "db";
/// Has `on_demand`, `idle_stop` or both.
pub const WEB: &str = "web";
/// Has `max_memory` and `restart_on_change`.
pub const WORKER: &str = "worker";
/// A scheduled task, and a task that it may need.
pub const BACKUP: &str = "backup";
pub const DUMP: &str = "dump";
/// An MCP server.
pub const TOOLS: &str = "tools";

pub const READY_DELAY: Duration = Duration::from_millis(200);
pub const BACKOFF: Backoff = Backoff::millis(300, 2000);
pub const MAX_MEMORY: u64 = 100 << 20;
pub const SCHEDULE_PERIOD: Duration = Duration::from_secs(5);
/// Divides a minute, as a step in a cron field must to be regular.
pub const RESTART_PERIOD: Duration = Duration::from_secs(6);

pub fn id(name: &str) -> InstanceId {
    name.parse().expect("a valid name")
}

pub fn config(rng: &mut fastrand::Rng) -> Plan {
    let stop = StopPolicy { grace: Duration::from_secs(1), ..StopPolicy::default() };
    let ready = Readiness::After(READY_DELAY);
    let base = Policy { ready, backoff: BACKOFF, stop, ..Policy::default() };

    let on_demand = rng.u8(..3) > 0;
    let implied = Health { implied: true, every: Duration::from_secs(1), ..Health::default() };
    let web = Policy {
        listens: true,
        on_demand,
        idle_stop: (!on_demand || rng.u8(..3) > 0).then(|| Duration::from_secs(rng.u64(2..=4))),
        health: rng.bool().then_some(implied),
        max_memory: rng.bool().then_some(MAX_MEMORY),
        ..base.clone()
    };
    let worker = Policy {
        max_memory: Some(MAX_MEMORY),
        watches_files: true,
        restart: if rng.bool() { Restart::Never } else { Restart::OnFailure },
        ..base.clone()
    };
    let ready = Readiness::After(Duration::ZERO);
    let tools = Policy { ready, restart: Restart::Never, ..base.clone() };

    let every_period = format!("*/{} * * * * *", RESTART_PERIOD.as_secs()).parse().ok();
    let db = Policy { restart_schedule: every_period.filter(|_| rng.u8(..3) == 0), ..base.clone() };

    let backup = Policy { run_at_start: rng.u8(..3) == 0, ..base.clone() };
    let (replicas, schedule) =
        (rng.u32(1..=2), format!("*/{} * * * * *", SCHEDULE_PERIOD.as_secs()));
    let mut define = |name, kind, may_need: &[&str], policy| Definition {
        kind,
        ad_hoc: false,
        needs: may_need.iter().filter(|_| rng.bool()).map(|need| id(need).node().clone()).collect(),
        ..Definition::ad_hoc_task(id(name).node().clone(), policy, FileId(1))
    };
    let nodes = [
        define(DB, Kind::Service, &[], db),
        define(WEB, Kind::Service, &[DB], web),
        Definition { replicas, ..define(WORKER, Kind::Service, &[WEB], worker) },
        define(DUMP, Kind::Task, &[], base),
        Definition {
            schedule: schedule.parse().ok(),
            ..define(BACKUP, Kind::Task, &[DB, DUMP], backup)
        },
        define(TOOLS, Kind::Mcp, &[DB], tools),
    ];
    let name = "shop".parse().expect("a valid name");
    let project = Project::new(name, "id:shop");
    support::config(&project, nodes.iter().map(support::node).collect())
}
