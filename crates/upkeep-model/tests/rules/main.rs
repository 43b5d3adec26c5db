//! One example for each rule about timing or order, on a virtual clock.

mod alerts;
#[path = "../support/mod.rs"]
mod support;

mod bench;
mod client_commands;
mod deadlines;
mod incidents;
mod noticing;
mod ordering;
mod scale;
mod schedules;
mod starting;
mod stopping;
mod surviving;
