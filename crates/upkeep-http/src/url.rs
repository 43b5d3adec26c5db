//! A URL that may hold secrets.

use std::fmt;

use base64::{Engine, engine::general_purpose::STANDARD};
use percent_encoding::percent_decode_str;
use ureq::http::{Method, Request, Uri, header::AUTHORIZATION, request::Builder};

/// An `http` or `https` URL. It is displayed without its user, password and query.
#[derive(Clone)]
pub struct Url {
    /// Without the user and password.
    pub(crate) uri: Uri,
    /// The `Authorization` header that those make.
    pub(crate) authorization: Option<String>,
}

impl Url {
    /// `None` if it is no such URL.
    pub fn parse(text: &str) -> Option<Self> {
        let (scheme, rest) = text.split_once("://")?;
        let scheme = ["http", "https"].into_iter().find(|it| it.eq_ignore_ascii_case(scheme))?;
        let (authority, rest) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        let (user, host) = authority.rsplit_once('@').unwrap_or(("", authority));
        let uri: Uri = format!("{scheme}://{host}{}", rest.replace(' ', "%20")).parse().ok()?;
        // What is neither the host nor a port is the start of a password with a `/` in it.
        if uri.host()?.is_empty() || (uri.host() != Some(host) && uri.port_u16().is_none()) {
            return None;
        }
        let authorization = (!user.is_empty()).then(|| {
            let pair = if user.contains(':') { user.into() } else { format!("{user}:") };
            format!("Basic {}", STANDARD.encode(percent_decode_str(&pair).collect::<Vec<_>>()))
        });
        Some(Self { uri, authorization })
    }

    /// A request for it, with its user and password decoded into an `Authorization` header.
    pub fn request(&self, method: Method) -> Builder {
        let request = Request::builder().method(method).uri(&self.uri);
        self.authorization.iter().fold(request, |request, it| request.header(AUTHORIZATION, it))
    }

    /// The last part of the path, decoded. It may be empty, or hold a `/`.
    pub fn file_name(&self) -> String {
        let last = self.uri.path().rsplit('/').next().unwrap_or_default();
        String::from_utf8_lossy(&percent_decode_str(last).collect::<Vec<_>>()).into_owned()
    }

    /// The URL whose path is longer by `suffix`, with the same query.
    pub fn with_suffix(&self, suffix: &str) -> Option<Self> {
        let query = self.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
        self.follow(&format!("{self}{suffix}{query}"))
    }

    /// Where a `Location` header leads from here. The password goes only to the same origin.
    pub(crate) fn follow(&self, location: &str) -> Option<Self> {
        let (origin, path) = (self.origin(), self.uri.path());
        let first = location.split(['/', '?', '#']).next().unwrap_or_default();
        let mut next = Self::parse(&match location.as_bytes() {
            _ if first.contains(':') => location.into(),
            [b'/', b'/', ..] => format!("{}:{location}", self.uri.scheme_str()?),
            [b'/', ..] => format!("{origin}{location}"),
            [b'?', ..] => format!("{origin}{path}{location}"),
            _ => {
                let (mut folder, mut rest) = (path.rsplit_once('/')?.0, location);
                while let Some((dots @ ("." | ".."), after)) = rest.split_once('/') {
                    if dots == ".." {
                        folder = folder.rsplit_once('/').map_or("", |(above, _)| above);
                    }
                    rest = after;
                }
                format!("{origin}{folder}/{rest}")
            }
        })?;
        if next.authorization.is_none() && next.origin() == origin {
            next.authorization.clone_from(&self.authorization);
        }
        Some(next)
    }

    pub(crate) fn is_secure(&self) -> bool {
        self.uri.scheme_str() == Some("https")
    }

    fn origin(&self) -> String {
        let authority = self.uri.authority().map_or("", |it| it.as_str());
        format!("{}://{authority}", self.uri.scheme_str().unwrap_or_default())
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.origin(), self.uri.path())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_redirect_may_be_relative_and_takes_the_password_only_to_the_same_origin() {
        let url = Url::parse("https://me:p%40ss@a.test/x/y/z?token").unwrap();
        assert_eq!(url.authorization.as_deref(), Some("Basic bWU6cEBzcw=="));
        for (location, expected) in [
            ("w?at=1:2", "https://a.test/x/y/w?at=1:2"),
            ("./../../../w", "https://a.test/w"),
            ("/w", "https://a.test/w"),
            ("?q", "https://a.test/x/y/z?q"),
            ("//b.test/w", "https://b.test/w"),
            ("https://a.test:8/w", "https://a.test:8/w"),
        ] {
            let next = url.follow(location).unwrap();
            assert_eq!(next.uri.to_string(), expected);
            assert_eq!(next.authorization.is_some(), expected.starts_with("https://a.test/"));
        }
    }

    #[test]
    fn a_password_is_not_taken_for_a_port() {
        assert!(Url::parse("http://me:se/cret@a.test/").is_none());
        assert_eq!(Url::parse("HTTP://[::1]:8/a b?c").unwrap().to_string(), "http://[::1]:8/a%20b");
    }
}
