//! Which handler a request is for.

use hyper::{Method, StatusCode};

use super::{
    Answer, Answered, Call, Fault, JSON, call::Arguments, commands, events, logs, metrics, status,
};
use crate::dashboard;

const DOCUMENT: &str = include_str!("openapi.json");

pub struct Route {
    method: Method,
    path: &'static str,
    /// The parameters that its query may have.
    pub query: &'static [&'static str],
    pub handler: Handler,
}

type Handler = fn(&Call) -> Answered;

/// Each of these is a promise.
static ROUTES: [Route; 12] = [
    Route::get("/api/v1/openapi.json", &[], document),
    Route::get("/api/v1/daemon", &[], status::daemon),
    Route::get("/api/v1/runs", &[], status::runs),
    Route::get("/api/v1/runs/{run}", &[], status::run),
    Route::get("/api/v1/runs/{run}/events", &["cursor", "filter", "all", "limit"], events::read),
    Route::get("/api/v1/runs/{run}/logs", &["cursor", "node", "lines"], logs::read),
    Route::post("/api/v1/runs/{run}/nodes/{node}/start", &["detach"], commands::start),
    Route::post("/api/v1/runs/{run}/nodes/{node}/stop", &["detach", "this_run"], commands::stop),
    Route::post("/api/v1/runs/{run}/nodes/{node}/restart", &["detach"], commands::restart),
    Route::post("/api/v1/runs/{run}/nodes/{node}/attest", &[], commands::attest),
    Route::post("/api/v1/runs/{run}/surfaces/{surface}/reply", &[], commands::reply),
    Route::get("/metrics", &[], metrics::read),
];

impl Route {
    pub const fn get(path: &'static str, query: &'static [&'static str], handler: Handler) -> Self {
        Self { method: Method::GET, path, query, handler }
    }

    const fn post(path: &'static str, query: &'static [&'static str], handler: Handler) -> Self {
        Self { method: Method::POST, path, query, handler }
    }

    fn arguments(&self, path: &[String]) -> Option<Arguments> {
        let (mut given, mut arguments) = (path.iter(), Vec::new());
        for part in self.path.split('/').skip(1) {
            match (part.strip_prefix('{').and_then(|it| it.strip_suffix('}')), given.next()?) {
                (Some(name), value) => arguments.push((name, value.clone())),
                (None, word) if word == part => {}
                (None, _) => return None,
            }
        }
        given.next().is_none().then_some(arguments)
    }
}

pub fn find(method: &Method, path: &[String]) -> Result<(&'static Route, Arguments), Fault> {
    match ROUTES
        .iter()
        .chain([&dashboard::FEED])
        .find_map(|route| Some((route, route.arguments(path)?)))
    {
        Some((route, _)) if route.method != method => Err(Fault::only(&route.method)),
        Some(found) => Ok(found),
        None => Err(Fault::missing(
            "there is nothing here: /api/v1/openapi.json lists the routes, \
             and MCP servers are at /mcp/RUN/NAME",
        )),
    }
}

fn document(_: &Call) -> Answered {
    Ok(Answer::Whole { status: StatusCode::OK, kind: JSON, bytes: DOCUMENT.into() })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use serde_json::Value;

    use super::*;

    /// Each route as `METHOD PATH`, and each parameter as `METHOD PATH PLACE NAME`.
    fn built() -> BTreeSet<String> {
        let mut lines = BTreeSet::new();
        for Route { method, path, query, .. } in &ROUTES {
            let names = path.split(['{', '}']).skip(1).step_by(2);
            lines.extend(names.map(|name| format!("{method} {path} path {name}")));
            lines.extend(query.iter().map(|name| format!("{method} {path} query {name}")));
            lines.insert(format!("{method} {path}"));
        }
        lines
    }

    #[test]
    fn the_document_has_the_routes_and_their_parameters_and_no_others() {
        let (document, mut lines): (Value, _) =
            (serde_json::from_str(DOCUMENT).unwrap(), BTreeSet::new());
        for (path, item) in document["paths"].as_object().unwrap() {
            for (method, operation) in item.as_object().unwrap() {
                let route = format!("{} {path}", method.to_uppercase());
                for parameter in operation["parameters"].as_array().into_iter().flatten() {
                    let named = parameter["$ref"].as_str().map(|it| document.pointer(&it[1..]));
                    let parameter = named.map_or(parameter, Option::unwrap);
                    let [place, name] = ["in", "name"].map(|it| parameter[it].as_str().unwrap());
                    lines.extend((place != "header").then(|| format!("{route} {place} {name}")));
                }
                lines.insert(route);
            }
        }
        assert_eq!(lines, built());
    }
}
