//! The route that gives a fleet's hosts and rollouts, as `upkeep fleet status` does.

use std::sync::Arc;

use upkeep_fleet_model::status::FleetStatus;

use super::call::Call;
use super::error::{ApiError, ApiResult};
use super::route::{Empty, Reply};

const NO_FLEET: &str = "this listener has no fleet\n\
    help: bring the fleet's project up, or name its folder with `upkeep serve --fleet`";

pub fn read(call: &Call, _: Empty) -> ApiResult<Reply<FleetStatus>> {
    let reading = call.read_fleet().ok_or_else(|| ApiError::not_found(NO_FLEET))?;
    Ok(Reply::Json(Arc::unwrap_or_clone(reading.map_err(ApiError::unavailable)?)))
}
