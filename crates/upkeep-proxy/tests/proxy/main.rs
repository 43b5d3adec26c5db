//! The proxy, in this process, between clients and backends that the tests script byte by byte.

#![allow(clippy::unwrap_used, reason = "test code")]

mod balancing;
mod control;
mod forwarding;
mod http2;
mod limits;
mod retries;
mod routing;
mod stopping;
mod streams;
mod support;
mod tcp;
mod tls;
mod waiting;
