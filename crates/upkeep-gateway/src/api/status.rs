//! `daemon status`, `runs` and `status`.

use super::{Answer, Answered, Call};

pub fn daemon(call: &Call) -> Answered {
    Answer::json(&call.client.daemon()?)
}

pub fn runs(call: &Call) -> Answered {
    Answer::json(&call.client.overviews(drop)?)
}

pub fn run(call: &Call) -> Answered {
    Answer::json(&call.run()?.status()?)
}
