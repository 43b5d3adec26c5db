//! Parses a hub's address into the URL of its WebSocket.

use url::{Host, Url};

use super::error::LoginError;
use crate::wire::frame::PATH;

pub struct HubAddress {
    /// A name or an IP address, with no brackets.
    pub host: String,
    pub port: u16,
    pub is_secure: bool,
    pub url: Url,
}

impl HubAddress {
    /// Refuses an address that would expose the token.
    pub fn parse(text: &str) -> Result<Self, LoginError> {
        let mut url = Url::parse(text).map_err(|_| LoginError::InvalidUrl)?;
        let (is_secure, scheme) = match url.scheme() {
            "https" | "wss" => (true, "wss"),
            "http" | "ws" => (false, "ws"),
            _ => return Err(LoginError::InvalidUrl),
        };
        let (host, is_loopback) = match url.host().ok_or(LoginError::InvalidUrl)? {
            Host::Domain(name) => (name.to_owned(), name == "localhost"),
            Host::Ipv4(ip) => (ip.to_string(), ip.is_loopback()),
            Host::Ipv6(ip) => (ip.to_string(), ip.is_loopback()),
        };
        if text.contains(['@', '?', '#']) {
            return Err(LoginError::UrlHasExtras);
        } else if !is_secure && !is_loopback {
            return Err(LoginError::Cleartext);
        }
        let path = [url.path().trim_end_matches('/').trim_end_matches(PATH), PATH].concat();
        url.set_path(&path);
        url.set_scheme(scheme).map_err(|()| LoginError::InvalidUrl)?;
        let port = url.port_or_known_default().ok_or(LoginError::InvalidUrl)?;
        Ok(Self { host, port, is_secure, url })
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
            assert_eq!((String::from(address.url), address.port), (format!("{url}{PATH}"), port));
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
