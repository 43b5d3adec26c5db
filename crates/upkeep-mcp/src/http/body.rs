//! Reads a request's body, within the size limit of a message and a timeout.

use std::time::Duration;

use axum::body::{Body, HttpBody as _};
use axum::http::StatusCode;
use http_body_util::BodyExt;
use tokio::time;

use crate::protocol::{MAX_MESSAGE, too_long_reason};

/// How long a client may pause in the middle of a body.
const READ_TIMEOUT: Duration = Duration::from_secs(30);

/// How much of an oversized body is read and dropped, so that its sender gets to see the response.
const MAX_DISCARDED: u64 = 4 * MAX_MESSAGE as u64;

pub async fn read(mut body: Body) -> Result<Vec<u8>, (StatusCode, String)> {
    let (announced, mut bytes, mut total) = (body.size_hint().lower(), Vec::new(), 0);
    let is_too_long = |total: u64| announced.max(total) > MAX_MESSAGE as u64;
    while announced.max(total) <= MAX_DISCARDED {
        // A client may announce too much, and then wait for the response before it sends any.
        let timeout = if is_too_long(total) { Duration::from_secs(1) } else { READ_TIMEOUT };
        match time::timeout(timeout, body.frame()).await {
            Ok(Some(Ok(frame))) => {
                let data = frame.into_data().unwrap_or_default();
                total += data.len() as u64;
                if is_too_long(total) { bytes = Vec::new() } else { bytes.extend_from_slice(&data) }
            }
            _ if is_too_long(total) => break,
            Ok(None) => return Ok(bytes),
            Ok(Some(Err(cause))) => return Err((StatusCode::BAD_REQUEST, cause.to_string())),
            Err(_) => return Err((StatusCode::REQUEST_TIMEOUT, "the body timed out".into())),
        }
    }
    Err((StatusCode::PAYLOAD_TOO_LARGE, too_long_reason()))
}
