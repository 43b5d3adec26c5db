//! The entry point of the child process that stages a release for the daemon. It takes its request
//! from an environment variable, and prints its progress and any error as JSON lines.

use std::env;
use std::io::{self, Write};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use upkeep_core::upgrade::FetchRequest;

use crate::{Progress, StageRequest};

/// The shortest time between two reports of a download's progress.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);

pub fn main() -> ExitCode {
    upkeep_os::daemon::set_name(c"upkeep-fetch");
    let fetch =
        env::var(FetchRequest::VARIABLE).ok().and_then(|json| serde_json::from_str(&json).ok());
    let Some(FetchRequest { source, sha256, public_key, programs, into, scratch }) = fetch else {
        let message = "is for upkeep's daemon to run; see `upkeep --help`";
        let _ = writeln!(io::stderr(), "error: `{}` {message}", FetchRequest::ARG);
        return ExitCode::from(2);
    };
    let mut next_report = Instant::now();
    let mut report = |progress: Progress| {
        if !matches!(progress, Progress::Fetching { .. }) || next_report <= Instant::now() {
            next_report = Instant::now() + PROGRESS_INTERVAL;
            print_json(&progress);
        }
    };
    let result = match source {
        Some(source) => {
            let request = StageRequest { source, sha256, public_key, programs, into, scratch };
            crate::stage(&request, &mut report)
        }
        None => crate::check_programs(&into, &programs),
    };
    result.inspect_err(print_json).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn print_json(value: &impl serde::Serialize) {
    let _ = io::stdout().write_all(format!("{}\n", serde_json::json!(value)).as_bytes());
}
