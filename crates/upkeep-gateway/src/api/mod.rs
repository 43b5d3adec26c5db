//! The HTTP API: `/api/v1` and `/metrics`.
//!
//! `routes` lists each route with its handler. That one list becomes both the axum router and, in
//! `openapi`, the OpenAPI document, whose schemas come from the handlers' types.
//!
//! A handler is blocking code over `upkeep-client`, and runs on a thread of its own (`call`). A
//! stream keeps a thread too (`sse`). Requests are authorized before they reach this module.

pub mod call;
mod commands;
pub mod error;
mod events;
mod logs;
mod metrics;
mod openapi;
pub mod route;
pub mod routes;
pub mod sse;
