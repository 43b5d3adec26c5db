//! Examples of the model's rules about timing and order, on a virtual clock. `bench` is the
//! harness.

mod alert_updates;
mod alerts;
#[path = "../support/mod.rs"]
mod support;

mod bench;
mod client_commands;
mod cross_run;
mod daemonizing;
mod deadlines;
mod exposing;
mod incidents;
mod mcp_spawn;
mod noticing;
mod observe;
mod ordering;
mod proxy_crashes;
mod release_folder;
mod releases;
mod restarting;
mod rollouts;
mod scale;
mod schedules;
mod secrets;
mod starting;
mod stopping;
mod surviving;
mod workers;
