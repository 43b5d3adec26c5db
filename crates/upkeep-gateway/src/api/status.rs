//! `daemon status`, `runs` and `status`.

use upkeep_client_core::{
    project::{Checkout, LocatedStatus},
    tasks::Overviews,
};

use super::{Answer, Answered, Call};

pub fn daemon(call: &Call) -> Answered {
    Answer::json(&call.client.daemon()?)
}

pub fn runs(call: &Call) -> Answered {
    Answer::json(&Overviews::read(&call.client, drop)?)
}

pub fn run(call: &Call) -> Answered {
    let run = call.run()?;
    Answer::json(&LocatedStatus { status: run.status()?, checkout: Checkout::of_run(&run) })
}
