//! The dashboard: the files of its `page`, and the `feed` that keeps that current.
//!
//! The files hold no data, and so need no token. The page takes the token from the link that
//! `serve` prints, and uses the API for logs and commands. Nothing below `/dashboard` is a promise.

mod feed;

pub use feed::FEED;
use hyper::{
    Method, StatusCode,
    header::{
        CACHE_CONTROL, CONTENT_SECURITY_POLICY, HeaderValue, REFERRER_POLICY,
        X_CONTENT_TYPE_OPTIONS,
    },
};
use upkeep_mcp::http::{Body, Response};

/// The page may load its own files and call its own server, and no string can become markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! files {
    ($($name:literal)*) => { &[$(($name, include_str!(concat!("page/", $name))),)*] };
}

const FILES: &[(&str, &str)] = files! {
    "ansi.js" "api.js" "attention.js" "commands.js" "detail.js" "dom.js" "feed.js" "format.js"
    "graph.js" "header.js" "history.js" "icon.svg" "layout.js" "logs.js" "main.js" "plot.js" "style.css" "table.js" "timeline.js"
};

/// The link that signs a browser in. A browser never sends what follows the `#`.
pub fn sign_in_link(url: &str, token: &str) -> String {
    format!("{url}/#token={token}")
}

/// The file that a request is for, if it is for one.
pub fn file(method: &Method, path: &[String]) -> Option<Response> {
    let (name, text) = match path {
        _ if ![Method::GET, Method::HEAD].contains(method) => return None,
        [root] if root.is_empty() => ("index.html", include_str!("page/index.html")),
        [folder, name] if folder == "dashboard" => *FILES.iter().find(|(it, _)| it == name)?,
        _ => return None,
    };
    let kind = match name.rsplit_once('.')?.1 {
        "html" => "text/html; charset=utf-8",
        "css" => "text/css; charset=utf-8",
        "svg" => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    let mut response = Body::whole(StatusCode::OK, kind, text);
    let headers = [
        (CONTENT_SECURITY_POLICY, POLICY),
        (CACHE_CONTROL, "no-cache"),
        (REFERRER_POLICY, "no-referrer"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    response.headers_mut().extend(headers.map(|(name, it)| (name, HeaderValue::from_static(it))));
    Some(response)
}
