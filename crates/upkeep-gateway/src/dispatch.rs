//! Authorizes each HTTP request, and passes it to an MCP server or to the axum router of the API
//! and the dashboard. MCP state stays on one thread, so MCP bypasses the router's `Send` handlers.

use std::cell::RefCell;
use std::rc::Rc;

use axum::Router;
use axum::extract::Request;
use axum::http::Method;
use axum::response::{IntoResponse, Response};
use percent_encoding::{CONTROLS, percent_decode_str, utf8_percent_encode};
use tower_service::Service;
use upkeep_client::Client;
use upkeep_client_core::hosting::Server;
use upkeep_client_core::{ClientExt, Principal};
use upkeep_mcp::http::{Endpoint, ServerDirectory, guard};
use upkeep_store::gateway::Settings;

use crate::api::error::ApiError;
use crate::fleet::FleetReader;
use crate::{api, dashboard};

/// The name under which events record commands that came through the API.
const TOKEN_NAME: &str = "serve";

pub struct Dispatcher {
    /// `upkeep serve` can change these while connections are open.
    pub settings: RefCell<Settings>,
    mcp: Endpoint,
    router: Router,
    fleet: FleetReader,
}

impl Dispatcher {
    pub fn new(settings: Settings, client: Client, servers: Rc<dyn ServerDirectory>) -> Self {
        let client = client.on_behalf_of(Principal::Token(TOKEN_NAME));
        let for_dashboard = vec![dashboard::feed::route(), dashboard::fleet::route()];
        let router = api::router(client, for_dashboard).merge(dashboard::router());
        let (mcp, fleet) = (Endpoint::new(servers), FleetReader::default());
        Self { settings: settings.into(), mcp, router, fleet }
    }

    pub async fn respond(self: Rc<Self>, mut request: Request) -> Response {
        let decode = |segment| percent_decode_str(segment).decode_utf8_lossy().into_owned();
        let path: Vec<String> = request.uri().path().split('/').skip(1).map(decode).collect();
        let is_mcp = path.first().is_some_and(|first| first == "mcp");
        if let Some(denied) = self.authorize(&request, is_mcp) {
            let as_json = |status, why| ApiError::new(status, why).into_response();
            return if is_mcp {
                denied.into_json_rpc()
            } else {
                denied.into_response_with(as_json)
            };
        }
        if is_mcp && let Ok([_, run, node]) = <[String; 3]>::try_from(path) {
            return self.mcp.answer([run, node], request).await.into_response();
        }
        request.extensions_mut().insert(self.fleet.of(self.settings.borrow().fleet.clone()));
        let Ok(response) = self.router.clone().call(request).await;
        response
    }

    /// Returns why the request must be refused, if it must.
    fn authorize(&self, request: &Request, is_mcp: bool) -> Option<guard::AccessDenied> {
        let (settings, headers) = (self.settings.borrow(), request.headers());
        let is_local = settings.listen.ip().is_loopback();
        let is_open_mcp = is_mcp && is_local && settings.no_auth;
        let is_public = is_open_mcp || dashboard::is_public(request.method(), request.uri().path());
        let check_token = || {
            let denied = guard::check_bearer(headers, &settings.token)?;
            let is_given = |token: &String| guard::check_bearer(headers, token).is_none();
            if !settings.read_only_token.as_ref().is_some_and(is_given) {
                return Some(denied);
            }
            // Even a GET of an MCP endpoint can start its server.
            (is_mcp || request.method() != Method::GET).then_some(guard::READ_ONLY)
        };
        guard::check_origin(headers, is_local).or_else(|| check_token().filter(|_| !is_public))
    }
}

/// The URL of an MCP server, on the listener at `base`.
pub fn mcp_url(base: &str, server: &Server) -> String {
    // Only non-ASCII characters need encoding: the ASCII ones in a name are all valid in a path.
    let path = format!("/mcp/{}/{}", server.run, server.node);
    format!("{base}{}", utf8_percent_encode(&path, CONTROLS))
}
