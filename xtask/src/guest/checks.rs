//! The checks that the guest lane runs against each way of installing the daemon.

use anyhow::{Context, Result, ensure};

use super::site::Visit;

const AD_HOC: &str = "start once --ready output=ready -- /usr/local/bin/play 0 0";

/// Runs `action`, and checks that no service was restarted and no alarm was raised.
pub fn undisturbed(it: &Visit, action: impl FnOnce() -> Result<()>) -> Result<()> {
    with_daemon_crashes(it, 0, action)
}

/// Like [`undisturbed`], but expects exactly `crashes` new `daemon-crashed` alarms.
fn with_daemon_crashes(
    it: &Visit,
    crashes: usize,
    action: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let before = (it.running()?, it.alarms()?);
    let expected = it.daemon_crashes()? + crashes;
    ensure!(!before.0.is_empty(), "nothing runs");
    action()?;
    it.machine.eventually(|| {
        let found = it.daemon_crashes()?;
        ensure!(found == expected, "there are {found} daemon-crashed alarms, not {expected}");
        Ok(())
    })?;
    let after = (it.running()?, it.alarms()?);
    ensure!(before == after, "{before:?} has become {after:?}");
    Ok(())
}

fn expect_order(it: &Visit, expected: &str) -> Result<()> {
    let order = it.take_order()?;
    ensure!(order == expected, "the order was: {order}");
    Ok(())
}

/// Waits until exactly these services are running, and checks that the process table agrees.
fn expect_running(it: &Visit, expected: &[&str]) -> Result<()> {
    let running = it.machine.eventually(|| {
        let running = it.running()?;
        ensure!(running.keys().eq(expected), "{running:?} are running");
        Ok(running)
    })?;
    let found =
        it.machine.run(&format!("pgrep --count --euid {} --exact play || :", it.site.user))?;
    ensure!(found == running.len().to_string(), "{found} processes play {running:?}");
    Ok(())
}

pub fn installs(it: &Visit) -> Result<()> {
    for words in ["up", "up --file ../toy", AD_HOC] {
        it.logged_in(it.site.user, "", words)?;
    }
    undisturbed(it, || it.install(""))?;
    it.daemon()?;
    let group = it.machine.run(&format!("cat /proc/{}/cgroup", it.running()?["db"]))?;
    ensure!(group.ends_with(&format!("/{}.service", it.unit()?)), "db is still in {group}");
    expect_order(it, "start db, start web")
}

pub fn idles_out(it: &Visit) -> Result<()> {
    it.install("UPKEEP_IDLE_EXIT=20s")?;
    it.await_rest()?;
    it.upkeep("daemon start")?;
    it.daemon()?;
    it.uninstall()?;
    it.upkeep("daemon stop").map(drop)
}

pub fn feeds_the_watchdog(it: &Visit) -> Result<()> {
    let (pid, fed) = (it.daemon()?, it.property("WatchdogTimestampMonotonic")?);
    it.upkeep("restart spare")?;
    let leaked = format!("grep -E 'NOTIFY_SOCKET|WATCHDOG' /srv/{}/shop/spare.env", it.site.user);
    it.machine.run(&format!("{leaked}; test $? = 1"))?;
    it.machine.eventually(|| {
        ensure!(it.property("WatchdogTimestampMonotonic")? != fed, "it was last fed at {fed}");
        Ok(())
    })?;
    ensure!(it.daemon()? == pid, "the daemon was replaced");
    Ok(())
}

pub fn comes_back(it: &Visit, signal: &str) -> Result<()> {
    with_daemon_crashes(it, 1, || {
        let old = it.daemon()?;
        it.machine.run(&format!("kill -{signal} {old}"))?;
        it.machine.eventually(|| it.machine.run(&format!("test ! -e /proc/{old}")))?;
        it.daemon().map(drop)
    })
}

pub fn stays_down(it: &Visit) -> Result<()> {
    undisturbed(it, || {
        it.upkeep("daemon stop")?;
        it.await_rest()?;
        it.upkeep("up")?;
        it.machine.run(&format!("kill -TERM {}", it.daemon()?))?;
        it.await_rest()?;
        it.upkeep("up")?;
        it.daemon().map(drop)
    })
}

pub fn halts_and_resumes(it: &Visit) -> Result<()> {
    let companion = format!("{}-services", it.unit()?);
    it.systemctl(&format!("stop {companion}"))?;
    expect_order(it, "stop web, stop db")?;
    it.systemctl(&format!("start {companion}"))?;
    expect_running(it, &["db", "spare", "web"])?;
    expect_order(it, "start db, start web")
}

/// The guest's kernel lacks `PIDFD_GET_INFO`, so the exit status of an adopted process may be
/// unknown.
pub fn survives_a_keeper(it: &Visit) -> Result<()> {
    let spare = || {
        let mut nodes = it.status("shop")?.nodes.into_iter();
        nodes.find(|node| node.name.to_string() == "spare").context("no spare")
    };
    let old = spare()?;
    let (pid, keeper) = old.pid.zip(old.keeper_pid).context("spare does not run")?;
    undisturbed(it, || {
        it.machine.run(&format!("kill -KILL {keeper}"))?;
        it.machine.eventually(|| {
            spare()?.keeper_pid.filter(|new| *new != keeper).context("no new keeper")
        })?;
        Ok(())
    })?;
    it.machine.run(&format!("kill -KILL {pid}"))?;
    it.machine.eventually(|| {
        it.running()?.get("spare").filter(|new| **new != pid).copied().context("no restart")
    })?;
    let alarms = it.alarms()?;
    let [crash] = &alarms[..] else { anyhow::bail!("the alarms are {alarms:?}") };
    let (code, signal) = (&crash["data"]["code"], &crash["data"]["signal"]);
    ensure!(crash["kind"] == "service-crashed" && code.is_null(), "{crash}");
    ensure!(signal.is_null() || *signal == 9, "{crash}");
    Ok(())
}

/// Uses only read-only commands, so the daemon must have been started by the boot.
fn is_back(it: &Visit, services: &[&str], order: &str) -> Result<()> {
    it.daemon()?;
    expect_running(it, services)?;
    expect_order(it, order)?;
    let alarms = it.alarms()?;
    ensure!(alarms.len() == 1, "only the crash should have alarmed: {alarms:?}");
    let crashes = it.daemon_crashes()?;
    ensure!(crashes == 2, "{crashes} daemons crashed, where one was killed and one frozen");
    Ok(())
}

pub fn is_back_after_a_reboot(it: &Visit) -> Result<()> {
    is_back(it, &["db", "web"], "stop web, stop db, start db, start web")
}

pub fn change_what_is_wanted(it: &Visit) -> Result<()> {
    ["up --file ../toy", AD_HOC, "start spare"]
        .iter()
        .try_for_each(|words| it.upkeep(words).map(drop))
}

pub fn is_back_after_a_power_cut(it: &Visit) -> Result<()> {
    is_back(it, &["db", "spare", "web"], "start db, start web")
}

pub fn installs_again(it: &Visit) -> Result<()> {
    let pid = it.daemon()?;
    undisturbed(it, || it.install(""))?;
    ensure!(it.daemon()? == pid, "the daemon was replaced");
    Ok(())
}

pub fn uninstalls(it: &Visit) -> Result<()> {
    undisturbed(it, || {
        it.uninstall()?;
        it.upkeep("up").map(drop)
    })?;
    let unit = it.unit()?;
    let names = format!("-name '{unit}.*' -o -name '{unit}-services.*'");
    let left = it.machine.run(&format!("find /etc/systemd /home/*/.config {names}"))?;
    ensure!(left.is_empty(), "{left}");
    let active = it.systemctl(&format!("list-units --no-legend '{unit}.*' '{unit}-services.*'"))?;
    ensure!(active.is_empty(), "{active}");
    Ok(())
}
