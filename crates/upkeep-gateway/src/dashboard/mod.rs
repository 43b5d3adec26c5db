//! The dashboard: the static files in `page/`, and the `feed` that keeps the page current.
//!
//! The files contain no data, so they need no token. The page takes the token from the link that
//! `serve` prints, and uses the API for logs and commands. No path below `/dashboard` is stable.

pub mod feed;
pub mod fleet;

use axum::Router;
use axum::http::{Method, header};
use axum::routing::get;

use crate::api::not_found;

/// The page may only load its own files and call its own server, and no string can become markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! files {
    ($($name:literal)*) => {
        &[
            ("/", include_str!("page/index.html")),
            $((concat!("/dashboard/", $name), include_str!(concat!("page/", $name))),)*
        ]
    };
}

/// The path and content of each file.
const FILES: &[(&str, &str)] = files! {
    "ansi.js" "api.js" "attention.js" "commands.js" "detail.js" "dom.js" "feed.js" "fleet-feed.js"
    "fleet.css" "fleet.js" "format.js" "graph.js" "header.js" "history.js" "icon.svg" "layout.js"
    "logs.js" "main.js" "plot.js" "style.css" "table.js" "timeline.js"
};

/// The link that signs a browser in. The token is in the fragment, which a browser never sends.
pub fn sign_in_link(url: &str, token: &str) -> String {
    format!("{url}/#token={token}")
}

/// Whether a request is for one of the static files, and so needs no token.
pub fn is_public(method: &Method, path: &str) -> bool {
    [Method::GET, Method::HEAD].contains(method) && FILES.iter().any(|(file, _)| *file == path)
}

pub fn router() -> Router {
    FILES.iter().fold(Router::new(), |router, &(path, content)| {
        let media_type = match path.rsplit('.').next() {
            Some("js") => "text/javascript; charset=utf-8",
            Some("css") => "text/css; charset=utf-8",
            Some("svg") => "image/svg+xml",
            _ => "text/html; charset=utf-8",
        };
        let headers = [
            (header::CONTENT_TYPE, media_type),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::CACHE_CONTROL, "no-cache"),
            (header::REFERRER_POLICY, "no-referrer"),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        ];
        router.route(path, get((headers, content)).fallback(not_found))
    })
}
