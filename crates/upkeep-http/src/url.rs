//! The URL of a download or webhook, which may contain secrets.

use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::percent_decode_str;
use ureq::http::header::AUTHORIZATION;
use ureq::http::request::Builder;
use ureq::http::{Method, Request, Uri};

/// An `http` or `https` URL. `Display` omits the user, the password and the query.
#[derive(Clone)]
pub struct Url {
    /// The URL without its user and password. It is not normalized, because it may be signed.
    pub(crate) uri: Uri,
    /// The user and password, as the value of an `Authorization` header.
    authorization: Option<String>,
}

impl Url {
    pub fn parse(text: &str) -> Option<Self> {
        let (scheme, rest) = text.split_once("://")?;
        let scheme =
            ["http", "https"].into_iter().find(|known| known.eq_ignore_ascii_case(scheme))?;
        // The `url` crate ends the host at a backslash, so it would take the password in
        // `DOMAIN\user:password@host` for part of the path, which is displayed.
        let (authority, rest) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        let (user, host) = authority.rsplit_once('@').unwrap_or(("", authority));
        let uri: Uri = format!("{scheme}://{host}{}", rest.replace(' ', "%20")).parse().ok()?;
        // Text after the host that is not a port is the start of a password that contains `/`.
        if uri.host()?.is_empty() || (uri.host() != Some(host) && uri.port_u16().is_none()) {
            return None;
        }
        let authorization = (!user.is_empty()).then(|| {
            let pair = if user.contains(':') { user.into() } else { format!("{user}:") };
            format!("Basic {}", STANDARD.encode(percent_decode_str(&pair).collect::<Vec<_>>()))
        });
        Some(Self { uri, authorization })
    }

    /// Starts a request for this URL, with its user and password in an `Authorization` header.
    pub fn request(&self, method: Method) -> Builder {
        let request = Request::builder().method(method).uri(&self.uri);
        self.authorization.iter().fold(request, |request, auth| request.header(AUTHORIZATION, auth))
    }

    /// The last segment of the path, percent-decoded. It may be empty or contain `/`.
    pub fn file_name(&self) -> String {
        let last = self.uri.path().rsplit('/').next().unwrap_or_default();
        percent_decode_str(last).decode_utf8_lossy().into_owned()
    }

    /// This URL with `suffix` appended to its path, and the same query.
    pub fn with_suffix(&self, suffix: &str) -> Option<Self> {
        let query = self.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
        Some(Self { uri: format!("{self}{suffix}{query}").parse().ok()?, ..self.clone() })
    }

    /// Resolves a `Location` header against this URL. Only the same origin gets the password.
    pub(crate) fn follow(&self, location: &str) -> Option<Self> {
        let base = url::Url::parse(&self.uri.to_string()).ok();
        let target = url::Url::options().base_url(base.as_ref()).parse(location).ok()?;
        let mut next = Self::parse(target.as_str())?;
        if base.is_some_and(|base| base.origin() == target.origin()) {
            next.authorization = next.authorization.or_else(|| self.authorization.clone());
        }
        Some(next)
    }

    pub(crate) fn is_secure(&self) -> bool {
        self.uri.scheme_str() == Some("https")
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let authority = self.uri.authority().map_or("", |authority| authority.as_str());
        write!(f, "{}://{authority}{}", self.uri.scheme_str().unwrap_or_default(), self.uri.path())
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
        assert_eq!(
            Url::parse(r"http://A\me:secret@a.test/").unwrap().to_string(),
            "http://a.test/"
        );
        assert_eq!(Url::parse("HTTP://[::1]:8/a b?c").unwrap().to_string(), "http://[::1]:8/a%20b");
    }
}
