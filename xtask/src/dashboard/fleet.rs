//! Checks the fleet's page, with a real NATS server. The lane's one home is both the operator's and
//! the host's.

use std::net::TcpListener;
use std::{env, fs};

use anyhow::Result;

use super::Fixture;
use crate::support::{command, guard};

pub fn shows_a_fleet(Fixture { page, upkeep, .. }: &mut Fixture) -> Result<()> {
    let folder = guard::scratch()?;
    let server = TcpListener::bind("127.0.0.1:0")?.local_addr()?.to_string();
    upkeep.run(&["fleet", "init", "ops", "--server", &server, "--heartbeat", "1s"])?;
    let nats = upkeep_testkit::fleet::nats_server().parent().map(Into::into);
    let inherited = env::var_os("PATH").unwrap_or_default();
    let path = env::join_paths(nats.into_iter().chain(env::split_paths(&inherited)))?;
    command::output(upkeep.command(&["up", "--file", "ops"]).env("PATH", path))?;

    let fleet = |args: &[&str]| upkeep.run(&[&["fleet", "--fleet", "ops"], args].concat());
    fs::write(folder.join("invite"), fleet(&["invite", "web1", "--label", "role=web"])?)?;
    for name in ["srv", "site"] {
        fs::create_dir(folder.join(name))?;
    }
    upkeep.run(&["fleet", "join", "invite", "--root", "srv"])?;
    page.eval("location.hash = '#fleet'")?;
    page.wait_for_text("[data-host='web1']", "online")?;
    page.wait_for_text("#runs [aria-current]", "Fleet")?;

    fs::write(folder.join("site/upkeep.toml"), "[service.web]\nrun = 'exec sleep 1d'\n")?;
    fleet(&["deploy", "--file", "site"])?;
    page.wait_for_text("[data-project='site']", "succeeded on 1 of 1 hosts")?;
    page.wait_until("document.querySelectorAll('.progress .good').length === 1")?;

    upkeep.run(&["stop", "agent", "--run", "upkeep-fleet"])?;
    page.wait_for_text("[data-host='web1']", "last report")?;
    page.wait_until("!document.querySelector('[data-host] .services').textContent")?;
    upkeep.run(&["start", "agent", "--run", "upkeep-fleet"])?;
    page.wait_for_text("[data-host='web1']", "online")
}
