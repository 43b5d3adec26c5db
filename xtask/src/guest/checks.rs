//! The checks that the guest lane runs against each way of installing the daemon.

use anyhow::{Context, Result, ensure};

use super::installation::Host;

const AD_HOC: &str = "start once --ready output=ready -- /usr/local/bin/play 0 0";

/// Runs `action`, and checks that no service was restarted and no alarm was raised.
pub fn undisturbed(host: &Host, action: impl FnOnce() -> Result<()>) -> Result<()> {
    with_daemon_crashes(host, 0, action)
}

/// Like [`undisturbed`], but expects exactly `crashes` new `daemon-crashed` alarms.
fn with_daemon_crashes(
    host: &Host,
    crashes: usize,
    action: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let before = (host.running()?, host.alarms()?);
    let expected = host.daemon_crashes()? + crashes;
    ensure!(!before.0.is_empty(), "nothing runs");
    action()?;
    host.machine.eventually(|| {
        let found = host.daemon_crashes()?;
        ensure!(found == expected, "there are {found} daemon-crashed alarms, not {expected}");
        Ok(())
    })?;
    let after = (host.running()?, host.alarms()?);
    ensure!(before == after, "{before:?} has become {after:?}");
    Ok(())
}

fn expect_order(host: &Host, expected: &str) -> Result<()> {
    let order = host.take_order()?;
    ensure!(order == expected, "the order was: {order}");
    Ok(())
}

/// Waits until exactly these services are running, and checks that the process table agrees.
fn expect_running(host: &Host, expected: &[&str]) -> Result<()> {
    let running = host.machine.eventually(|| {
        let running = host.running()?;
        ensure!(running.keys().eq(expected), "{running:?} are running");
        Ok(running)
    })?;
    let found = host
        .machine
        .run(&format!("pgrep --count --euid {} --exact play || :", host.installation.user))?;
    ensure!(found == running.len().to_string(), "{found} processes play {running:?}");
    Ok(())
}

pub fn installs(host: &Host) -> Result<()> {
    for words in ["up", "up --file ../toy", AD_HOC] {
        host.logged_in(host.installation.user, "", words)?;
    }
    undisturbed(host, || host.install(""))?;
    host.daemon()?;
    let group = host.machine.run(&format!("cat /proc/{}/cgroup", host.running()?["db"]))?;
    ensure!(group.ends_with(&format!("/{}.service", host.unit()?)), "db is still in {group}");
    expect_order(host, "start db, start web")
}

pub fn idles_out(host: &Host) -> Result<()> {
    host.install("UPKEEP_IDLE_EXIT=20s")?;
    host.wait_until_inactive()?;
    host.upkeep("daemon start")?;
    host.daemon()?;
    host.uninstall()?;
    host.upkeep("daemon stop").map(drop)
}

pub fn feeds_the_watchdog(host: &Host) -> Result<()> {
    let (pid, fed) = (host.daemon()?, host.property("WatchdogTimestampMonotonic")?);
    host.upkeep("restart spare")?;
    let leaked =
        format!("grep -E 'NOTIFY_SOCKET|WATCHDOG' /srv/{}/shop/spare.env", host.installation.user);
    host.machine.run(&format!("{leaked}; test $? = 1"))?;
    host.machine.eventually(|| {
        ensure!(host.property("WatchdogTimestampMonotonic")? != fed, "it was last fed at {fed}");
        Ok(())
    })?;
    ensure!(host.daemon()? == pid, "the daemon was replaced");
    Ok(())
}

pub fn comes_back(host: &Host, signal: &str) -> Result<()> {
    with_daemon_crashes(host, 1, || {
        let old = host.daemon()?;
        host.machine.run(&format!("kill -{signal} {old}"))?;
        host.machine.eventually(|| host.machine.run(&format!("test ! -e /proc/{old}")))?;
        host.daemon().map(drop)
    })
}

pub fn stays_down(host: &Host) -> Result<()> {
    undisturbed(host, || {
        host.upkeep("daemon stop")?;
        host.wait_until_inactive()?;
        host.upkeep("up")?;
        host.machine.run(&format!("kill -TERM {}", host.daemon()?))?;
        host.wait_until_inactive()?;
        host.upkeep("up")?;
        host.daemon().map(drop)
    })
}

pub fn halts_and_resumes(host: &Host) -> Result<()> {
    let companion = format!("{}-services", host.unit()?);
    host.systemctl(&format!("stop {companion}"))?;
    expect_order(host, "stop web, stop db")?;
    host.systemctl(&format!("start {companion}"))?;
    expect_running(host, &["db", "spare", "web"])?;
    expect_order(host, "start db, start web")
}

/// The guest's kernel lacks `PIDFD_GET_INFO`, so the exit status of an adopted process may be
/// unknown.
pub fn survives_a_keeper(host: &Host) -> Result<()> {
    let spare = || {
        let mut nodes = host.status("shop")?.nodes.into_iter();
        nodes.find(|node| node.name.to_string() == "spare").context("no spare")
    };
    let old = spare()?;
    let (pid, keeper) = old.pid.zip(old.keeper_pid).context("spare does not run")?;
    undisturbed(host, || {
        host.machine.run(&format!("kill -KILL {keeper}"))?;
        host.machine.eventually(|| {
            spare()?.keeper_pid.filter(|new| *new != keeper).context("no new keeper")
        })?;
        Ok(())
    })?;
    host.machine.run(&format!("kill -KILL {pid}"))?;
    host.machine.eventually(|| {
        host.running()?.get("spare").filter(|new| **new != pid).copied().context("no restart")
    })?;
    let alarms = host.alarms()?;
    let [crash] = &alarms[..] else { anyhow::bail!("the alarms are {alarms:?}") };
    let (code, signal) = (&crash["data"]["code"], &crash["data"]["signal"]);
    ensure!(crash["kind"] == "service-crashed" && code.is_null(), "{crash}");
    ensure!(signal.is_null() || *signal == 9, "{crash}");
    Ok(())
}

/// Uses only read-only commands, so the daemon must have been started by the boot.
fn is_back(host: &Host, services: &[&str], order: &str) -> Result<()> {
    host.daemon()?;
    expect_running(host, services)?;
    expect_order(host, order)?;
    let alarms = host.alarms()?;
    ensure!(alarms.len() == 1, "only the crash should have alarmed: {alarms:?}");
    let crashes = host.daemon_crashes()?;
    ensure!(crashes == 2, "{crashes} daemons crashed, where one was killed and one frozen");
    Ok(())
}

pub fn is_back_after_a_reboot(host: &Host) -> Result<()> {
    is_back(host, &["db", "web"], "stop web, stop db, start db, start web")
}

pub fn change_what_is_wanted(host: &Host) -> Result<()> {
    ["up --file ../toy", AD_HOC, "start spare"]
        .iter()
        .try_for_each(|words| host.upkeep(words).map(drop))
}

pub fn is_back_after_a_power_cut(host: &Host) -> Result<()> {
    is_back(host, &["db", "spare", "web"], "start db, start web")
}

pub fn installs_again(host: &Host) -> Result<()> {
    let pid = host.daemon()?;
    undisturbed(host, || host.install(""))?;
    ensure!(host.daemon()? == pid, "the daemon was replaced");
    Ok(())
}

pub fn uninstalls(host: &Host) -> Result<()> {
    undisturbed(host, || {
        host.uninstall()?;
        host.upkeep("up").map(drop)
    })?;
    let unit = host.unit()?;
    let names = format!("-name '{unit}.*' -o -name '{unit}-services.*'");
    let left = host.machine.run(&format!("find /etc/systemd /home/*/.config {names}"))?;
    ensure!(left.is_empty(), "{left}");
    let active =
        host.systemctl(&format!("list-units --no-legend '{unit}.*' '{unit}-services.*'"))?;
    ensure!(active.is_empty(), "{active}");
    Ok(())
}
