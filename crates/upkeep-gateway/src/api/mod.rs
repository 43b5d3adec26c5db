//! The HTTP API: `/api/v1` and `/metrics`.
//!
//! [`routes`] lists each route with its handler. That one list becomes both the axum router and, in
//! `openapi`, the OpenAPI document, whose schemas come from the handlers' types.
//!
//! A handler is blocking code over `upkeep-client`, and runs on a thread of its own (`call`). A
//! stream keeps a thread too (`sse`). Requests are authorized before they reach this module.

pub mod call;
mod commands;
pub mod error;
mod events;
mod fleet;
mod logs;
mod metrics;
mod openapi;
pub mod route;
pub mod sse;

use axum::Router;
use axum::http::{StatusCode, header};
use axum::middleware::map_response;
use axum::response::{IntoResponse, Response};
use serde_json::Value;
use upkeep_client::{Client, DaemonStatus};
use upkeep_client_core::project::{Checkout, LocatedStatus};
use upkeep_client_core::tasks::Overviews;

use self::call::{ApiState, Call};
use self::error::{ApiError, ApiResult, JSON};
use self::route::{Empty, Reply, Route};

const NOT_FOUND: &str =
    "no such route: /api/v1/openapi.json lists the routes, and MCP servers are at /mcp/RUN/NAME";

/// A released route must keep working in every later release. `or` documents a further response.
fn routes() -> [Route; 13] {
    let detachable = |route: Route| route.or::<commands::Accepted>(StatusCode::ACCEPTED, JSON);
    [
        Route::get("/api/v1/openapi.json", document).named("document", "This document"),
        Route::get("/api/v1/daemon", daemon).named("daemon", "Whether the daemon is responding"),
        Route::get("/api/v1/runs", runs).named("runs", "Every run of every project"),
        Route::get("/api/v1/runs/{run}", status).named("status", "A run and its instances"),
        Route::get("/api/v1/runs/{run}/events", events::read)
            .named("events", "A run's events, oldest first. A stream has one Event per message.")
            .or::<String>(StatusCode::OK, sse::MEDIA_TYPE),
        Route::get("/api/v1/runs/{run}/logs", logs::read)
            .named("logs", "Output, in order of time. A stream has one page of Logs per message.")
            .or::<String>(StatusCode::OK, sse::MEDIA_TYPE),
        detachable(Route::post("/api/v1/runs/{run}/nodes/{node}/start", commands::start))
            .named("start", "Start a node and what it needs, as they were last defined"),
        detachable(Route::post("/api/v1/runs/{run}/nodes/{node}/stop", commands::stop))
            .named("stop", "Stop a node and end its schedule. Nodes that need it keep running."),
        detachable(Route::post("/api/v1/runs/{run}/nodes/{node}/restart", commands::restart))
            .named("restart", "Replace a node's processes, as the node was last defined"),
        Route::post("/api/v1/runs/{run}/nodes/{node}/attest", commands::attest)
            .named("attest", "Open a gate that is waiting"),
        Route::post("/api/v1/runs/{run}/surfaces/{surface}/reply", commands::reply)
            .named("reply", "Answer a blocking surface"),
        Route::get("/api/v1/fleet", fleet::read).named("fleet", "A fleet's hosts and rollouts"),
        Route::get("/metrics", metrics::read)
            .named("metrics", "Metrics for Prometheus")
            .media_type("text/plain"),
    ]
}

/// Serves the API, and also the routes in `undocumented`, which are left out of the OpenAPI document.
pub fn router(client: Client, undocumented: Vec<Route>) -> Router {
    (routes().into_iter().chain(undocumented))
        .fold(Router::new(), |router, route| router.route(route.path, route.into_service()))
        .fallback(not_found)
        .layer(map_response(add_headers))
        .with_state(ApiState::new(client))
}

async fn add_headers(response: Response) -> impl IntoResponse {
    ([(header::CACHE_CONTROL, "no-store"), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")], response)
}

pub async fn not_found() -> ApiError {
    ApiError::not_found(NOT_FOUND)
}

fn document(_: &Call, _: Empty) -> ApiResult<Reply<Value>> {
    Ok(Reply::Json(openapi::document(&routes())))
}

fn daemon(call: &Call, _: Empty) -> ApiResult<Reply<DaemonStatus>> {
    Ok(Reply::Json(call.client.daemon()?))
}

fn runs(call: &Call, _: Empty) -> ApiResult<Reply<Overviews>> {
    Ok(Reply::Json(Overviews::read(&call.client, drop)?))
}

fn status(call: &Call, _: Empty) -> ApiResult<Reply<LocatedStatus>> {
    let run = call.run()?;
    Ok(Reply::Json(LocatedStatus { status: run.status()?, checkout: Checkout::of_run(&run) }))
}
