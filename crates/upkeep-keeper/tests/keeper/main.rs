//! Tests of keepers and job runners, with real processes. This binary also acts as their fork
//! server, and as a few of the programs that they run.

#![allow(clippy::unwrap_used)]
#![allow(
    clippy::disallowed_types,
    clippy::disallowed_methods,
    reason = "test code may assume Unix"
)]

mod connections;
mod harness;
mod jobs;
mod notifying;
mod programs;
mod starting;
mod stopping;
mod surviving;
mod versions;

use libtest_mimic::{Arguments, Trial};

/// A module's tests, each named after its function.
macro_rules! tests {
    ($($test:ident),* $(,)?) => {
        pub const TESTS: &[(&str, fn())] = &[$((stringify!($test), $test)),*];
    };
}
use tests;

fn main() {
    let args: Vec<String> = std::env::args().skip(1).collect();
    match args.split_first() {
        Some((first, _)) if first == upkeep_keeper::FORK_SERVER_ARG => {
            upkeep_keeper::fork_server_main()
        }
        Some((first, rest)) if first == programs::ARG => return programs::main(rest),
        _ => {}
    }
    let tests = [
        starting::TESTS,
        stopping::TESTS,
        notifying::TESTS,
        connections::TESTS,
        surviving::TESTS,
        jobs::TESTS,
        versions::TESTS,
    ];
    let trials = tests.concat().into_iter().map(|(name, test)| {
        Trial::test(name, move || {
            test();
            Ok(())
        })
    });
    libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit()
}
