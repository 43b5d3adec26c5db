//! Prints and counts the results of a lane's checks.

use std::process::ExitCode;

use anyhow::Result;

/// Prints each check as it is made, and the totals at the end.
pub struct Report {
    lane: &'static str,
    passed: u32,
    failed: u32,
}

impl Report {
    pub fn new(lane: &'static str) -> Self {
        Self { lane, passed: 0, failed: 0 }
    }

    /// Runs one check and records its result. The lane continues after a failure.
    pub fn check(&mut self, promise: &str, test: impl FnOnce() -> Result<()>) {
        match test() {
            Ok(()) => {
                self.passed += 1;
                println!("ok     {promise}");
            }
            Err(error) => {
                self.failed += 1;
                println!("FAILED {promise}");
                format!("{error:#}").lines().for_each(|line| println!("       {line}"));
            }
        }
    }

    /// Prints the totals. If `outcome` is an error, that counts as one more failure.
    pub fn finish(mut self, outcome: Result<()>) -> ExitCode {
        if outcome.is_err() {
            self.check("the lane runs to its end", || outcome);
        }
        println!("{}: {} passed, {} failed", self.lane, self.passed, self.failed);
        if self.failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
    }
}
