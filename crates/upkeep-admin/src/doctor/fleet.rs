//! `doctor`'s check that a machine that has joined a fleet is reporting to it.

use upkeep_client_core::ErrorExt;
use upkeep_fleet::host::link;

use super::context::CheckContext;
use super::finding::Finding;

pub(super) fn check(context: &CheckContext<'_>) -> Vec<Finding> {
    let finding = match link::check(context.client) {
        Ok(None) => return Vec::new(),
        Ok(Some(host)) => Finding::ok(format!(
            "reporting to the fleet {} as the host {}",
            host.settings.name, host.member.name
        )),
        // It is no problem for upkeep, which supervises this machine without the fleet.
        Err(error) => Finding::warning(
            error.message(),
            error.help().unwrap_or("run `upkeep fleet leave`, and join with a new invite"),
        ),
    };
    vec![finding]
}
