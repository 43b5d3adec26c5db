//! Delivers an event to an alert's webhook, and pings its heartbeat URL.

use std::collections::BTreeMap;

use upkeep_core::alert::SendError;
use upkeep_core::{ResolvedEnv, Template};
use upkeep_http::http::header::CONTENT_TYPE;
use upkeep_http::http::request::Builder;
use upkeep_http::http::{HeaderName, HeaderValue, Method, Request};
use upkeep_http::{Error, Url};

/// HTTP statuses that reject the body itself. Any other may be temporary, or mean a wrong URL.
const REJECTION_STATUSES: [u16; 3] = [400, 413, 422];

pub fn post(
    url: &Template,
    headers: &BTreeMap<String, Template>,
    resolved: &ResolvedEnv,
    body: &str,
) -> Result<(), SendError> {
    let request = request(Method::POST, url, resolved)?.header(CONTENT_TYPE, "application/json");
    let mut request = request.body(body).map_err(|_| invalid_request())?;
    for (name, value) in headers {
        let value = resolved.expand_with_secrets(value).map_err(|error| error.to_string())?;
        let value = HeaderValue::from_bytes(value.as_encoded_bytes()).ok();
        let (name, value) =
            name.parse::<HeaderName>().ok().zip(value).ok_or_else(invalid_request)?;
        request.headers_mut().insert(name, value);
    }
    send(request, resolved)
}

pub fn ping(url: &Template, resolved: &ResolvedEnv) -> Result<(), SendError> {
    send(request(Method::GET, url, resolved)?.body(()).map_err(|_| invalid_request())?, resolved)
}

fn request(method: Method, url: &Template, resolved: &ResolvedEnv) -> Result<Builder, String> {
    let url = resolved.expand_with_secrets(url).map_err(|error| error.to_string())?;
    Ok(url.to_str().and_then(Url::parse).ok_or_else(invalid_request)?.request(method))
}

/// Succeeds only on a 2xx. Redirects are not followed, as they would drop the body or leak headers.
fn send(
    request: Request<impl upkeep_http::AsSendBody>,
    resolved: &ResolvedEnv,
) -> Result<(), SendError> {
    // SSL_CERT_FILE may be relative to this folder. If the folder is gone, send the alert anyway.
    let _ = std::env::set_current_dir(&resolved.dir);
    let variable = |name: &str| Some(resolved.env.get(name)?.to_str()?.to_owned());
    let config =
        upkeep_http::config(request.uri(), &variable).map_err(|error| error.to_string())?;
    let response = config.max_redirects(0).build().new_agent().run(request);
    let response = response.map_err(|error| Error::from(error).to_string())?;
    if response.status().is_success() {
        return Ok(());
    }
    Err(SendError {
        reason: format!("the server answered {}", response.status()),
        is_rejection: REJECTION_STATUSES.contains(&response.status().as_u16()),
        retry_after: upkeep_http::retry_after(response.headers()),
    })
}

fn invalid_request() -> String {
    Error::Request.to_string()
}
