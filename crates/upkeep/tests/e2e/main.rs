//! End-to-end tests, which run real processes through the real binary. Each module covers one
//! topic, and each test's name states what it checks. The harness is `upkeep-testkit`, whose
//! `fixture` module lists what a test service can do.

#![allow(clippy::unwrap_used, reason = "a helper of a test fails as the test would")]
#![allow(
    clippy::disallowed_types,
    clippy::disallowed_methods,
    reason = "test code may assume Unix"
)]

mod access;
mod adopting;
mod alerts;
mod api;
mod attaching;
mod board;
mod changes;
mod client;
mod clocks;
mod commands;
mod compose;
mod configs;
mod control;
mod copied_homes;
mod crashes;
mod daemon;
mod daemon_upgrade;
mod damage;
mod data_folders;
mod doctor;
mod editing_files;
mod environment;
mod expose;
mod fleet;
mod foreground;
mod growth;
mod guarantees;
mod harness;
mod hosting;
mod impairment;
mod imported_restarts;
mod importing;
mod input_limits;
mod json_logs;
mod latest_run;
mod links;
mod listening;
mod log_ends;
mod log_forwarding;
mod log_loss;
mod logs;
mod manager;
mod manual;
mod mcp;
mod memory;
mod namespaces;
mod notify;
mod one_copy;
mod optional_settings;
mod ordering;
mod planning;
mod pm2;
mod probes;
mod projects;
mod promises;
mod prune;
mod read_secrets;
mod removed_files;
mod reports;
mod rollout;
mod runs;
mod secrets;
mod selecting;
mod settings;
mod several_files;
mod shell_help;
mod signalling;
mod starting;
mod stopping;
mod stored_settings;
mod surviving;
mod tls;
mod top;
mod true_states;
mod tunnel;
mod upgrades;
mod versions;
mod waiting;
mod waiting_since;

use upkeep_testkit::Sandbox;

const UPKEEP: &str = env!("CARGO_BIN_EXE_upkeep");

/// A project called `app` with no config.
fn sandbox() -> Sandbox {
    Sandbox::new(UPKEEP)
}

/// A project called `app` with this config.
fn project(config: &str) -> Sandbox {
    let sandbox = sandbox();
    sandbox.config(config);
    sandbox
}

/// Like [`project`], after a successful `up`.
#[track_caller]
fn started(config: &str) -> Sandbox {
    let sandbox = project(config);
    sandbox.ok("up");
    sandbox
}
