//! Who may make a request. Each check gives the denial, if there is one.

use std::net::IpAddr;

use hyper::{
    HeaderMap, StatusCode,
    header::{AUTHORIZATION, HOST, HeaderValue, ORIGIN, WWW_AUTHENTICATE},
    http::uri::Authority,
};
use subtle::ConstantTimeEq;

use super::body::{Response, rejection};

/// Why a request may not be made.
pub struct Denial(StatusCode, &'static str);

/// For a request with no token, or a wrong one.
const UNAUTHORIZED: Denial = Denial(
    StatusCode::UNAUTHORIZED,
    "the request needs `Authorization: Bearer TOKEN`, with the right token",
);

/// For a request that the read-only token may not make.
pub const READ_ONLY: Denial = Denial(
    StatusCode::FORBIDDEN,
    "this token is read-only: it can use no MCP server, and no method but GET",
);

impl Denial {
    /// The response for an MCP client.
    pub fn into_json_rpc(self) -> Response {
        self.into_response_with(rejection)
    }

    /// The response, with the body that `word` gives it.
    pub fn into_response_with(
        self,
        word: impl FnOnce(StatusCode, &'static str) -> Response,
    ) -> Response {
        let Self(status, why) = self;
        let mut response = word(status, why);
        if status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

/// Refuses what a web page of another site may have sent. Such a page can have its own name resolve
/// to loopback, so a listener that `is_local` goes by no name but `localhost`.
pub fn check_origin(headers: &HeaderMap, is_local: bool) -> Option<Denial> {
    let authority =
        |text: &str| text.parse::<Authority>().ok().filter(|it| !it.as_str().contains('@'));
    let Some(host) = single_header(headers, HOST.as_str()).and_then(authority) else {
        return Some(Denial(StatusCode::BAD_REQUEST, "the request needs one valid `Host`"));
    };
    if is_local && !is_loopback(&host) {
        return Some(Denial(
            StatusCode::FORBIDDEN,
            "`Host` must be `localhost` or a loopback address",
        ));
    }
    let origin = single_header(headers, ORIGIN.as_str());
    let origin = origin.and_then(|it| it.strip_prefix("http://").or(it.strip_prefix("https://")));
    let is_ours = origin.and_then(authority).is_some_and(|origin| {
        origin == host || is_loopback(&origin) && is_loopback(&host) && origin.port() == host.port()
    });
    (headers.contains_key(ORIGIN) && !is_ours)
        .then_some(Denial(StatusCode::FORBIDDEN, "requests from this `Origin` are not accepted"))
}

/// Refuses a request that lacks this bearer token.
pub fn check_bearer(headers: &HeaderMap, token: &str) -> Option<Denial> {
    let is_right = |given: &str| bool::from(given.as_bytes().ct_eq(token.as_bytes()));
    (!bearer_token(headers).is_some_and(is_right)).then_some(UNAUTHORIZED)
}

/// The response for an MCP client with no token, or a wrong one.
pub fn unauthorized() -> Response {
    UNAUTHORIZED.into_json_rpc()
}

/// The token that a request bears.
pub fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = single_header(headers, AUTHORIZATION.as_str())?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

/// A header that is given once, in ASCII.
pub fn single_header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    let mut values = headers.get_all(name).iter();
    values.next().filter(|_| values.next().is_none())?.to_str().ok()
}

/// Whether it is `localhost`, or an address on loopback.
pub fn is_loopback(authority: &Authority) -> bool {
    let host = authority.host();
    host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|it| it.is_loopback())
}
