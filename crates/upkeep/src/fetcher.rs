//! The child that fetches a version for the daemon. All that it says is lines of JSON in its log.

use std::{
    env,
    process::ExitCode,
    time::{Duration, Instant},
};

use upkeep_core::upgrade::Fetch;
use upkeep_release::{Order, Progress};

use crate::output;

/// How often a download says how far it is.
const PACE: Duration = Duration::from_millis(200);

pub fn main() -> ExitCode {
    upkeep_os::daemon::set_name(c"upkeep-fetch");
    let fetch = env::var(Fetch::VARIABLE).ok().and_then(|json| serde_json::from_str(&json).ok());
    let Some(Fetch { source, sha256, public_key, programs, into, scratch }) = fetch else {
        output::error(&format!(
            "`{}` is for upkeep's daemon to run; see `upkeep --help`",
            Fetch::ARG
        ));
        return ExitCode::from(2);
    };
    let mut next = Instant::now();
    let mut report = |progress: Progress| {
        if !matches!(progress, Progress::Fetching { .. }) || next <= Instant::now() {
            next = Instant::now() + PACE;
            let _ = output::json(&progress);
        }
    };
    let result = match source {
        Some(source) => {
            let order = Order { source, sha256, public_key, programs, into, scratch };
            upkeep_release::stage(&order, &mut report)
        }
        None => upkeep_release::check_programs(&into, &programs),
    };
    result.map_or_else(
        |failure| {
            let _ = output::json(&failure);
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
