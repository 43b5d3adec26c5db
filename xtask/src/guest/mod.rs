//! The `guest` lane: runs upkeep under real systemd in a Debian 12 virtual machine, through
//! crashes, hangs, a reboot and a power cut.
//!
//! Each way of installing the daemon is a [`Installation`]. They share one machine, which boots three
//! times. The power cuts in [`upgrades`] use a second machine.

mod checks;
mod installation;
mod machine;
mod upgrades;

use anyhow::{Result, anyhow, ensure};

use self::installation::{Host, IDLE, INSTALLATIONS, Installation};
use self::machine::{Disk, Machine};
use crate::support::{Binary, Profile, Report, guard};

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    binary: Binary,
    /// Run only this part
    #[arg(long)]
    only: Option<Part>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Part {
    /// Each way to install the daemon
    Install,
    /// A power cut at each step of an upgrade
    Upgrades,
}

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let payload = guard::scratch()?.join("files");
    installation::write_payload(&payload, &options.binary.get(Profile::Debug)?)?;
    upgrades::write_payload(&payload)?;
    if options.only != Some(Part::Upgrades) {
        installations(&Disk::new(&payload)?, report)?;
    }
    if options.only != Some(Part::Install) {
        upgrades::run(&Disk::new(&payload)?, report)?;
    }
    Ok(())
}

/// Boots a fresh disk, and unpacks the payload.
fn set_up(disk: &Disk) -> Result<Machine> {
    let machine = disk.boot()?;
    // Wait for the boot to finish. tar makes each folder private while it extracts, which would
    // break services that are starting.
    machine.run("systemctl is-system-running --wait || { systemctl --failed; false; }")?;
    machine.run(
        "tar -xf /dev/vdb -C / --no-same-owner --no-overwrite-dir && chmod -R a+rX /opt /srv",
    )?;
    machine.run("for user in ann bob; do chown -R $user /srv/$user; done")?;
    let versions = machine.run("uname -sr; systemctl --version | head -n 1")?;
    ensure!(versions.starts_with("Linux 6.1."), "the guest runs {versions}");
    println!("       {}", versions.replace('\n', ", "));
    Ok(machine)
}

fn installations(disk: &Disk, report: &mut Report) -> Result<()> {
    let machine = set_up(disk)?;
    first_boot(&mut Checker { report, machine: &machine });
    machine.shut_down()?;

    let machine = disk.boot()?;
    let mut checker = Checker { report, machine: &machine };
    checker.each(
        "a shutdown stops services in order, and the boot brings back what was wanted",
        checks::is_back_after_a_reboot,
    );
    checker.each(
        "commands are acknowledged just before the power is cut",
        checks::change_what_is_wanted,
    );
    machine.cut_power()?;

    let machine = disk.boot()?;
    let mut checker = Checker { report, machine: &machine };
    checker.each(
        "after a power cut, what was last wanted comes back in order",
        checks::is_back_after_a_power_cut,
    );
    checker
        .each("stopping the companion halts, and starting it resumes", checks::halts_and_resumes);
    checker.each("a second install changes nothing", checks::installs_again);
    checker.each("uninstall leaves no unit, and the same services", checks::uninstalls);
    machine.cut_power()
}

fn first_boot(checker: &mut Checker) {
    checker.each("install takes over running services, with the same PIDs", checks::installs);
    checker.one(IDLE, "an idle daemon exits, stays down and is woken", checks::idles_out);
    checker.each(
        "the watchdog is fed, and its variables reach no service",
        checks::feeds_the_watchdog,
    );
    checker.each("after kill -9 a new daemon has the same services", |host| {
        checks::comes_back(host, "KILL")
    });
    checker.each("after SIGSTOP a new daemon has the same services", |host| {
        checks::comes_back(host, "STOP")
    });
    checker.each("`daemon stop` stays down, and the next command wakes it", checks::stays_down);
    checker
        .each("a killed keeper is replaced, and a later crash is seen", checks::survives_a_keeper);
    checker
        .each("a service is stopped before the reboot", |host| host.upkeep("stop spare").map(drop));
    checker.one(INSTALLATIONS[1], "the daemon is down when the shutdown comes", |host| {
        host.upkeep("daemon stop")?;
        host.wait_until_inactive()
    });
}

struct Checker<'a> {
    report: &'a mut Report,
    machine: &'a Machine,
}

impl Checker<'_> {
    fn each(&mut self, promise: &str, check: impl Fn(&Host) -> Result<()>) {
        INSTALLATIONS.into_iter().for_each(|installation| self.one(installation, promise, &check));
    }

    fn one(
        &mut self,
        installation: Installation,
        promise: &str,
        check: impl Fn(&Host) -> Result<()>,
    ) {
        let host = Host { installation, machine: self.machine };
        self.report.check(&format!("{}: {promise}", installation.title), || {
            check(&host).map_err(|error| anyhow!("{error:#}\n{}", host.diagnostics()))
        });
    }
}
