//! The API's error response: an HTTP status, with the body `{"error": {"message": "…"}}`.

use std::fmt::Display;
use std::io;

use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::Serialize;
use upkeep_client::{Error, ErrorKind};
use upkeep_core::error_text;

pub const JSON: &str = "application/json";

pub type ApiResult<T> = Result<T, ApiError>;

/// Why a request was refused or failed.
#[derive(Debug, Serialize, JsonSchema)]
#[schemars(rename = "Error")]
pub struct ApiError {
    #[serde(skip)]
    status: StatusCode,
    error: Details,
}

#[derive(Debug, Serialize, JsonSchema)]
#[schemars(inline)]
struct Details {
    /// A sentence, which a `help:` line may follow.
    message: String,
}

impl ApiError {
    pub fn new(status: StatusCode, message: impl Display) -> Self {
        let message = error_text::sanitize_lines(&message.to_string());
        Self { status, error: Details { message } }
    }

    pub fn bad_request(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn not_found(message: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, message)
    }

    pub fn internal(message: impl Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, message)
    }

    pub fn unavailable(message: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }

    /// For a call that only reads. If that is refused, its arguments were wrong: 400, not 409.
    pub fn from_read(error: Error) -> Self {
        if error.kind() == ErrorKind::Refused { Self::bad_request(error) } else { error.into() }
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let body = format!("{}\n", serde_json::json!(self));
        (self.status, [(CONTENT_TYPE, JSON)], body).into_response()
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        match error.kind() {
            ErrorKind::Refused => Self::new(StatusCode::CONFLICT, error),
            ErrorKind::Blocked | ErrorKind::Silent => Self::unavailable(error),
            _ => Self::internal(error),
        }
    }
}

impl From<io::Error> for ApiError {
    fn from(error: io::Error) -> Self {
        Self::internal(error)
    }
}
