//! `/dashboard/fleet`, which the page polls: a fleet's status without the hosts' runs, which are
//! most of its size.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::api::call::Call;
use crate::api::error::ApiResult;
use crate::api::route::{Empty, Reply, Route};

pub fn route() -> Route {
    Route::get("/dashboard/fleet", read)
}

/// Has a `status` or an `error`, or neither if there is no fleet.
fn read(call: &Call, _: Empty) -> ApiResult<Reply<Value>> {
    Ok(Reply::Json(match call.read_fleet() {
        Some(Ok(status)) => {
            let mut status = Arc::unwrap_or_clone(status);
            status.hosts.iter_mut().for_each(|host| host.runs.clear());
            json!({"status": status})
        }
        Some(Err(error)) => json!({"error": error}),
        None => json!({}),
    }))
}
