//! The test lanes, run as `cargo xtask LANE`: the checks that need more than `cargo test`.
//!
//! Each lane is a module with its `Options` and a `run` that records checks in a [`Report`].
//! `support` is what they share. A lane runs under `support::guard`, which ends every process that
//! it leaves behind, however it ends.

#![allow(
    clippy::disallowed_types,
    clippy::disallowed_methods,
    reason = "test code may assume Unix"
)]

mod bench;
mod chaos;
mod dashboard;
mod day;
mod deploy;
mod dist;
mod example;
mod expose;
mod fleet;
mod guest;
mod idle;
mod install;
mod licences;
mod macos;
mod mcp;
mod migrate;
mod namespaces;
mod nginx;
mod previous;
mod proxy;
mod runs;
mod scale;
mod soak;
mod stack;
mod support;
mod task_bench;
mod top;
mod tunnel;

use std::process::ExitCode;

use clap::Parser;
use support::{Report, guard};

/// upkeep's test lanes
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Lane {
    /// Bring the README's example up and down
    Example(example::Options),
    /// Run PostgreSQL, Redis and gunicorn, and break them
    Stack(stack::Options),
    /// Go through a day of development with Vite, FastAPI, Redis and PostgreSQL, in two worktrees
    Day(day::Options),
    /// Follow nginx as it daemonizes, reloads and stops, and replace replicas behind it
    Nginx(nginx::Options),
    /// Take over services that the previous release has started
    Previous(previous::Options),
    /// Run the same configs under supervisord, pm2 and upkeep, and compare the processes
    Migrate(migrate::Options),
    /// Upgrade gunicorn under load, to a good version, to a bad one, and on a full disk
    Deploy(deploy::Options),
    /// Restart and upgrade Express and uvicorn under load behind `expose`, and hot-reload with Vite
    Expose(expose::Options),
    /// Measure upkeep beside s6, runit, supervisord and pm2
    Bench(bench::Options),
    /// Measure the proxy beside nginx and HAProxy
    Proxy(proxy::Options),
    /// Measure what ten times the services, events and logs cost
    Scale(scale::Options),
    /// Crash, watch and call for a long time, and see that nothing grows
    Soak(soak::Options),
    /// Measure memory and wake-ups with 100 idle services, beside runit
    Idle(idle::Options),
    /// Measure how soon a watch returns, and what watches and large graphs cost
    Runs(runs::Options),
    /// Measure a task that does nothing, and one with unchanged inputs, beside make and just
    TaskBench(task_bench::Options),
    /// Reuse a PID, fill the disk and set the clock, without touching this machine's
    Namespaces(namespaces::Options),
    /// Kill upkeep and its services at random, and look for anything lost or untrue
    Chaos(chaos::Options),
    /// Install upkeep under systemd in a virtual machine, reboot it, and cut its power
    Guest(guest::Options),
    #[command(name = chaos::service::COMMAND, hide = true)]
    ChaosService(chaos::service::Options),
    /// Drive real MCP servers with the official clients, and kill them in mid-call
    Mcp(mcp::Options),
    /// Run the official MCP conformance suite through upkeep
    Conformance(mcp::Options),
    /// Measure an MCP call's round trip and memory, beside other bridges
    Bridges(mcp::Options),
    /// Use the dashboard in headless Chromium, and have promtool check the metrics
    Dashboard(dashboard::Options),
    /// Drive `upkeep top` in tmux
    Top(top::Options),
    /// Call real MCP servers through a hub and a device, cut the link, and run the conformance suite
    Tunnel(mcp::Options),
    /// Measure a hub's memory and round trip with 1,000 devices
    Hub(tunnel::scale::Options),
    /// Deploy to five hosts through three NATS servers, and break each part in mid-rollout
    Fleet(fleet::Options),
    /// Measure a fleet of 100 simulated hosts and one of 1,000
    FleetBench(fleet::bench::Options),
    /// Make the tarball of a release, with man pages, completions and a checksum
    Dist(dist::Options),
    /// Install upkeep from git and from its packages, and run the README's example with each
    Install,
    /// Hold the dependencies to deny.toml
    Licences,
    /// Type-check and lint the workspace for macOS
    Macos,
}

fn main() -> ExitCode {
    match Lane::parse() {
        Lane::Example(options) => lane("example", |report| example::run(&options, report)),
        Lane::Stack(options) => lane("stack", |report| stack::run(&options, report)),
        Lane::Day(options) => lane("day", |report| day::run(&options, report)),
        Lane::Nginx(options) => lane("nginx", |report| nginx::run(&options, report)),
        Lane::Previous(options) => lane("previous", |report| previous::run(&options, report)),
        Lane::Migrate(options) => lane("migrate", |report| migrate::run(&options, report)),
        Lane::Deploy(options) => lane("deploy", |report| deploy::run(&options, report)),
        Lane::Expose(options) => lane("expose", |report| expose::run(&options, report)),
        Lane::Idle(options) => lane("idle", |report| idle::run(&options, report)),
        Lane::Runs(options) => lane("runs", |report| runs::run(&options, report)),
        Lane::TaskBench(options) => lane("task-bench", |report| task_bench::run(&options, report)),
        Lane::Namespaces(options) => lane("namespaces", |report| namespaces::run(&options, report)),
        Lane::Chaos(options) => lane("chaos", |report| chaos::run(&options, report)),
        Lane::Guest(options) => lane("guest", |report| guest::run(&options, report)),
        Lane::ChaosService(options) => lane("service", |_| chaos::service::run(&options)),
        Lane::Mcp(options) => lane("mcp", |report| mcp::clients::run(&options, report)),
        Lane::Conformance(options) => {
            lane("conformance", |report| mcp::conformance::run(&options, report))
        }
        Lane::Bridges(options) => lane("bridges", |report| mcp::bridges::run(&options, report)),
        Lane::Dashboard(options) => lane("dashboard", |report| dashboard::run(&options, report)),
        Lane::Top(options) => lane("top", |report| top::run(&options, report)),
        Lane::Tunnel(options) => lane("tunnel", |report| tunnel::run(&options, report)),
        Lane::Hub(options) => lane("hub", |report| tunnel::scale::run(&options, report)),
        Lane::Fleet(options) => lane("fleet", |report| fleet::run(&options, report)),
        Lane::FleetBench(options) => {
            lane("fleet-bench", |report| fleet::bench::run(&options, report))
        }
        Lane::Bench(options) => lane("bench", |report| bench::run(&options, report)),
        Lane::Proxy(options) => lane("proxy", |report| proxy::run(&options, report)),
        Lane::Scale(options) => lane("scale", |report| scale::run(&options, report)),
        Lane::Soak(options) => lane("soak", |report| soak::run(&options, report)),
        Lane::Dist(options) => lane("dist", |report| dist::run(&options, report)),
        Lane::Install => lane("install", install::run),
        Lane::Licences => lane("licences", licences::run),
        Lane::Macos => lane("macos", macos::run),
    }
}

fn lane(name: &'static str, body: impl FnOnce(&mut Report) -> anyhow::Result<()>) -> ExitCode {
    guard::around(|| {
        let mut report = Report::new(name);
        let outcome = body(&mut report);
        report.finish(outcome)
    })
}
