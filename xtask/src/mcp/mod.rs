//! The lanes that test upkeep between real MCP clients and servers. `kit` installs those programs,
//! and the scripts in `peers` drive them.

pub mod bridges;
pub mod clients;
pub mod conformance;
pub mod kit;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::support::{Binary, Upkeep};

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    pub binary: Binary,
}

/// Runs `upkeep serve`, and returns the base URL of the project's servers and the token.
fn serve(upkeep: &Upkeep, flags: &[&str]) -> Result<(String, String)> {
    let served = upkeep.run(&[&["serve", "--json", "--listen", "0"], flags].concat())?;
    let served: Value = serde_json::from_str(&served)?;
    let url = served["servers"][0]["url"].as_str().and_then(|url| url.rsplit_once('/'));
    let token = served["token"].as_str().context("there is no token")?;
    Ok((url.context("there is no server")?.0.into(), token.into()))
}

/// The gateway's PID.
fn gateway(upkeep: &Upkeep) -> Result<u32> {
    let status = upkeep.run(&["status", "--json", "--run", "upkeep-gateway"])?;
    let pid = serde_json::from_str::<Value>(&status)?["nodes"][0]["pid"].take();
    serde_json::from_value(pid).context("the gateway has no process")
}
