//! The lane's faults. Each strikes while a rollout is half done, and must not change how
//! the rollout ends.

use anyhow::{Context, Result, ensure};
use upkeep_testkit::fleet::Operator;
use upkeep_testkit::{Running, Sandbox, kill, wait_until};

use super::deploys::expect_states;
use super::testbed::{Testbed, WebHost, find};
use crate::support::eventually;

/// A rollout whose canary has succeeded. The two hosts of its first batch are held in their
/// migrations, and the last two hosts wait.
struct HeldRollout<'a> {
    testbed: &'a Testbed,
    version: String,
    held: [&'a WebHost; 2],
    command: Running,
}

impl<'a> HeldRollout<'a> {
    fn start(testbed: &'a Testbed) -> Self {
        Self::start_from(&testbed.operator, testbed)
    }

    fn start_from(operator: &Operator, testbed: &'a Testbed) -> Self {
        let (version, held) = (testbed.new_version(), [&testbed.hosts[1], &testbed.hosts[2]]);
        held.iter().for_each(|host| host.hold_migration(&version));
        let deploy = operator.publish(&version);
        let command = operator.spawn(&format!("{deploy} --json --canary 1 --batch 2"));
        held.iter().for_each(|host| host.wait_for_migration(&version));
        Self { testbed, version, held, command }
    }

    /// Lets the migrations end, and waits until those hosts have finished their upgrades.
    fn release(&self) {
        self.held.iter().for_each(|host| host.release_migration(&self.version));
        self.held.iter().for_each(|host| host.wait_for_version(&self.version));
    }

    fn expect_last_batch_untouched(&self) -> Result<()> {
        let last_batch = &self.testbed.hosts[3..];
        let has_begun = last_batch.iter().any(|host| host.has_migrated(&self.version));
        ensure!(!has_begun, "the last batch began before the first was seen to succeed");
        Ok(())
    }

    fn expect_success(self) -> Result<()> {
        expect_states(&self.command.finish().exits(0).json(), ["succeeded"; 5])?;
        self.testbed.expect_everywhere(&self.version)
    }
}

/// Waits for the monitor's next event of one kind.
struct Expected<'a> {
    operator: &'a Sandbox,
    kind: &'static str,
    earlier: usize,
}

impl<'a> Expected<'a> {
    fn new(testbed: &'a Testbed, kind: &'static str) -> Self {
        let expected = Self { operator: &testbed.operator, kind, earlier: 0 };
        Self { earlier: expected.count(), ..expected }
    }

    fn wait(&self) {
        wait_until(self.kind, || self.count() > self.earlier);
    }

    fn count(&self) -> usize {
        let events = self.operator.ok("--file ops monitor --json").json_lines();
        events.iter().filter(|event| event["kind"] == self.kind).count()
    }
}

pub fn killed_leader(testbed: &Testbed) -> Result<()> {
    let rollout = HeldRollout::start(testbed);
    testbed.cluster.leader()?.kill();
    rollout.release();
    rollout.expect_success()?;
    testbed.cluster.restore()
}

pub fn lost_quorum(testbed: &Testbed) -> Result<()> {
    let rollout = HeldRollout::start(testbed);
    let alarm = Expected::new(testbed, "nats-unreachable");
    // The leader is left, since it may go on answering as if it still led.
    let leader = testbed.cluster.leader()?;
    let followers = testbed.cluster.servers.iter().filter(|it| !std::ptr::eq(*it, leader));
    followers.for_each(|server| server.kill());
    rollout.release();
    alarm.wait();
    rollout.expect_last_batch_untouched()?;
    testbed.cluster.start_servers();
    rollout.expect_success()?;
    testbed.cluster.restore()
}

pub fn partitioned_host(testbed: &Testbed) -> Result<()> {
    let rollout = HeldRollout::start(testbed);
    let [cut_off, _] = rollout.held;
    let alarm = Expected::new(testbed, "host-unreachable");
    cut_off.machine.partition()?;
    rollout.release();
    // Supervision goes on, and its events must reach the fleet later.
    let crashed = cut_off.pid("api");
    kill(crashed);
    cut_off.wait_for_replacement("api", crashed);
    alarm.wait();
    eventually(|| {
        let status = testbed.operator.try_status().context("`fleet status` fails")?;
        let progress = find(&status["rollouts"], "project", "app")?;
        ensure!(progress["state"] == "paused", "the rollout is not paused: {progress}");
        let entry = find(&status["hosts"], "name", &cut_off.name)?;
        let has_time = entry["last_report_at"].is_string();
        ensure!(entry["state"] == "unreachable" && has_time, "{entry}");
        expect_states(progress, ["succeeded", "working", "succeeded", "waiting", "waiting"])
    })?;
    rollout.expect_last_batch_untouched()?;
    cut_off.machine.reconnect()?;
    rollout.expect_success()
}

pub fn killed_agent_and_daemon(testbed: &Testbed) -> Result<()> {
    let rollout = HeldRollout::start(testbed);
    let [first, second] = rollout.held;
    kill(first.agent_pid());
    kill(second.daemon_pid());
    rollout.release();
    rollout.expect_success()
}

pub fn killed_driver(testbed: &Testbed) -> Result<()> {
    let rollout = HeldRollout::start(testbed);
    let status = testbed.operator.json("status --run upkeep-rollout-app");
    let driver = find(&status["nodes"], "name", "driver")?["pid"].clone();
    kill(testbed.operator.daemon_pid());
    kill(serde_json::from_value(driver)?);
    rollout.release();
    rollout.expect_success()
}

pub fn lost_operator(testbed: &Testbed) -> Result<()> {
    let colleague = testbed.operator.colleague();
    let mut rollout = HeldRollout::start_from(&colleague, testbed);
    colleague.kill_all();
    rollout.release();
    rollout.expect_last_batch_untouched()?;
    rollout.command = testbed.operator.spawn("fleet resume app --json");
    rollout.expect_success()
}

pub fn wiped_storage(testbed: &Testbed) -> Result<()> {
    let rollout = HeldRollout::start(testbed);
    testbed.cluster.servers.iter().for_each(|server| server.kill_and_wipe());
    // The end of these upgrades is then in the hosts' journals alone.
    rollout.release();
    testbed.cluster.start_servers();
    rollout.expect_success()?;
    testbed.cluster.restore()
}

pub fn partitioned_leader(testbed: &Testbed) -> Result<()> {
    let rollout = HeldRollout::start(testbed);
    let leader = testbed.cluster.leader()?;
    leader.machine.partition()?;
    rollout.release();
    rollout.expect_success()?;
    leader.machine.reconnect()?;
    testbed.cluster.restore()
}

pub fn wiped_leader(testbed: &Testbed) -> Result<()> {
    let rollout = HeldRollout::start(testbed);
    testbed.cluster.leader()?.kill_and_wipe();
    testbed.cluster.start_servers();
    rollout.release();
    rollout.expect_success()?;
    testbed.cluster.restore()
}

pub fn failure_during_wipe(testbed: &Testbed) -> Result<()> {
    let old = testbed.current_version()?;
    let HeldRollout { version, held, command, .. } = HeldRollout::start(testbed);
    testbed.cluster.servers.iter().for_each(|server| server.kill_and_wipe());
    held[0].break_version(&version);
    held.iter().for_each(|host| host.release_migration(&version));
    held[1].wait_for_version(&version);
    testbed.cluster.start_servers();
    let outcome = command.finish().exits(4).json();
    let failed = find(&outcome["hosts"], "name", &held[0].name)?;
    ensure!(failed["state"] == "failed", "{outcome:#}");
    testbed.expect_everywhere(&old)?;
    testbed.cluster.restore()
}
