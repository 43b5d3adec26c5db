//! Why a request got no answer.

use std::{fmt::Display, io};

use hyper::{
    Method, StatusCode,
    header::{ALLOW, HeaderValue},
};
use serde_json::{Value, json};
use upkeep_client::{Error, ErrorKind};
use upkeep_core::error_text;
use upkeep_mcp::http::{Body, Response};

use super::JSON;

#[derive(Debug)]
pub struct Fault {
    status: StatusCode,
    message: String,
    allowed: Option<Method>,
}

impl Fault {
    pub fn new(status: StatusCode, message: impl Display) -> Self {
        Self { status, message: error_text::sanitize_lines(&message.to_string()), allowed: None }
    }

    pub fn bad(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn missing(message: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, message)
    }

    pub fn failed(message: impl Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, message)
    }

    pub fn unavailable(message: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }

    pub fn only(method: &Method) -> Self {
        let fault = Self::new(StatusCode::METHOD_NOT_ALLOWED, format!("this takes only {method}"));
        Self { allowed: Some(method.clone()), ..fault }
    }

    /// For an error of a call that changes nothing, where a refusal is the fault of its arguments.
    pub fn of_reading(error: Error) -> Self {
        if error.kind() == ErrorKind::Refused { Self::bad(error) } else { error.into() }
    }

    pub fn body(&self) -> Value {
        json!({"error": {"message": self.message}})
    }

    pub fn into_response(self) -> Response {
        let mut response = Body::whole(self.status, JSON, format!("{}\n", self.body()));
        let allowed = self.allowed.and_then(|it| HeaderValue::from_str(it.as_str()).ok());
        response.headers_mut().extend(allowed.map(|it| (ALLOW, it)));
        response
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        match error.kind() {
            ErrorKind::Refused => Self::new(StatusCode::CONFLICT, error),
            ErrorKind::Blocked | ErrorKind::Silent => Self::unavailable(error),
            _ => Self::failed(error),
        }
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self::failed(error)
    }
}

impl From<serde_json::Error> for Fault {
    fn from(error: serde_json::Error) -> Self {
        Self::failed(error)
    }
}
