//! The `expose` lane: restarts and upgrades unmodified Express and uvicorn under constant load,
//! behind upkeep's proxy and in both orders.

pub mod app;
mod vite;

use std::path::Path;
use std::thread;

use anyhow::{Result, anyhow, ensure};
use upkeep_core::upgrade::Reason;
use upkeep_testkit::{Load, Site, reserve_ports};

use self::app::{App, EXPRESS, Fault, Server, UVICORN};
use crate::mcp::kit::Kit;
use crate::support::{Binary, Profile, Report, Upkeep, guard};

const RELEASE: &str = r#"
[task.smoke]
run = ["node", "-e", "fetch(process.env.UPKEEP_URL_WEB + '/smoke').then(it => process.exit(it.ok ? 0 : 1))"]

[release.app]
settle = "3s"
verify = ["smoke"]
"#;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    binary: Binary,
}

pub fn kit() -> Result<Kit> {
    Kit::new("web", &["express@5.3.0", "vite@8.4.6"], &["uvicorn==0.58.0"])
}

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let (binary, kit) = (&options.binary.get(Profile::Debug)?, &kit()?);
    thread::scope(|scope| {
        let cases =
            [&EXPRESS, &UVICORN].map(|server| [(server, "start-first"), (server, "stop-first")]);
        let running = Vec::from_iter(cases.into_iter().flatten().map(|(server, order)| {
            (server.name, order, scope.spawn(move || deploy(binary, kit, server, order)))
        }));
        for (server, order, thread) in running {
            let outcome = thread.join().unwrap_or_else(|_| Err(anyhow!("a panic")));
            let checks = outcome.unwrap_or_else(|error| vec![("version 1 starts", Err(error))]);
            for (promise, result) in checks {
                report.check(&format!("{server}, {order}: {promise}"), || result);
            }
        }
    });
    report.check("Vite's hot reload works through `expose = true`", || vite::check(binary, kit));
    report.check("down leaves no process", || {
        let upkeep = Upkeep::new(binary.clone(), &guard::scratch()?)?;
        upkeep.run(&["down", "--all"])?;
        upkeep.run(&["daemon", "stop"])?;
        guard::wait_until_alone()
    });
    Ok(())
}

/// Takes one server through each kind of deploy, and returns each promise with its result.
fn deploy(
    binary: &Path,
    kit: &Kit,
    server: &'static Server,
    order: &str,
) -> Result<Vec<(&'static str, Result<()>)>> {
    let (port, _reservation) = reserve_ports(1);
    let keys = format!("expose = {port}\norder = '{order}'\n{RELEASE}");
    let app = App::new(binary, kit, server, &format!("{}-{order}", server.name), &keys)?;
    app.upgrade("1", Fault::None)?;

    let load = || Load::start(&Site::on(port));
    let goes_back = |version, fault, reason| {
        let record = app.upgrade(version, fault)?;
        ensure!(record.reason == Some(reason), "{record:?}");
        Ok(())
    };
    // Under stop-first, a version has the traffic while `verify` runs.
    let unverified: &[_] = if order == "start-first" { &["2"] } else { &["2", "4"] };
    Ok(vec![
        ("a restart fails no request", during(load(), &["1"], &[], || app.restart())),
        (
            "a good upgrade fails no request",
            during(load(), &["1", "2"], &[], || app.upgrade("2", Fault::None).map(drop)),
        ),
        (
            "a version that exits at start is rolled back, and fails no request",
            during(load(), &["2"], &[], || goes_back("3", Fault::Exits, Reason::Unhealthy)),
        ),
        (
            "a version that fails `verify` is rolled back, and fails no request",
            during(load(), unverified, &[], || goes_back("4", Fault::FailsVerify, Reason::Task)),
        ),
        (
            "a version whose pages are all 500 is rolled back, and only its own answers fail",
            during(load(), &["2"], &["5"], || goes_back("5", Fault::Answers500, Reason::Unhealthy)),
        ),
        (
            "a rollback fails no request",
            during(load(), &["1", "2"], &[], || app.upkeep.run(&["rollback", "app"]).map(drop)),
        ),
    ])
}

/// Runs `action` under `load`. Exactly the `good` versions must give right answers, exactly the `bad`
/// ones must give errors, and no request may go unanswered.
pub fn during(
    load: Load,
    good: &[&str],
    bad: &[&str],
    action: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let (outcome, tally) = (action(), load.finish());
    outcome.map_err(|error| anyhow!("{error:#}\n{tally:#?}"))?;
    let is_right = tally.served.keys().eq(good) && tally.errors.keys().eq(bad);
    ensure!(is_right && tally.lost.is_empty(), "{tally:#?}");
    Ok(())
}
