//! Where a hub is.

use hyper::Uri;
use upkeep_mcp::http::guard;

use crate::wire::frame::PATH;

#[derive(Debug, PartialEq, Eq)]
pub struct HubAddress {
    /// With no brackets.
    pub host: String,
    pub port: u16,
    pub is_secure: bool,
    /// That of the WebSocket.
    pub url: String,
}

impl HubAddress {
    /// An error does not quote the text, in which someone may have put a secret.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        const FORM: &str = "the hub's address must be a URL such as https://hub.example.com:7434";
        let uri: Uri = text.parse().map_err(|_| FORM)?;
        let (is_secure, scheme, usual) = match uri.scheme_str() {
            Some("https" | "wss") => (true, "wss", 443),
            Some("http" | "ws") => (false, "ws", 80),
            _ => return Err(FORM),
        };
        let authority = uri.authority().filter(|it| !it.host().is_empty()).ok_or(FORM)?;
        if text.contains(['@', '?', '#']) {
            return Err("the hub's address cannot have a user, a query or a fragment\n\
                        help: give the token with `--token-file`");
        }
        let has_port = authority.as_str().len() > authority.host().len();
        let port = if has_port { authority.port_u16().ok_or(FORM)? } else { usual };
        if !is_secure && !guard::is_loopback(authority) {
            return Err("cleartext is for a hub on loopback only\nhelp: use `https://`");
        }
        let base = uri.path().trim_end_matches('/').trim_end_matches(PATH);
        let host = authority.host().trim_matches(['[', ']']).into();
        Ok(Self { host, port, is_secure, url: format!("{scheme}://{authority}{base}{PATH}") })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_path_is_added_below_any_prefix() {
        for (text, url, port) in [
            ("https://hub.example", "wss://hub.example", 443),
            ("wss://hub.example:8/a/", "wss://hub.example:8/a", 8),
            ("http://[::1]:9/api/v1/stdio-tunnel/ws", "ws://[::1]:9", 9),
        ] {
            let address = HubAddress::parse(text).unwrap();
            assert_eq!((address.url, address.port), (format!("{url}{PATH}"), port));
        }
    }

    #[test]
    fn what_would_expose_the_token_is_refused() {
        for text in [
            "http://hub.example",
            "ws://localhost.hub.example",
            "http://127.0.0.1@hub.example",
            "https://hub.example?token=a",
            "https://hub.example:99999",
            "hub.example",
        ] {
            assert!(HubAddress::parse(text).is_err(), "{text}");
        }
    }
}
