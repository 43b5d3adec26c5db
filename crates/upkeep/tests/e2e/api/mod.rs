//! `/api/v1` and `/metrics`. Each JSON response in these tests is validated against the OpenAPI document.

mod commanding;
mod dashboard;
mod document;
mod fleet;
mod read_only;
mod reading;
mod refusing;
mod schedules;
mod streaming;

use upkeep_testkit::mcp::{Http, Response};
use upkeep_testkit::{Sandbox, Value};

const WEB: &str = "[service.web]\nrun = 'exec fixture print=up'\nready.output = 'up'\n";

/// A client of `upkeep serve`. A path with no leading `/` is below `/api/v1`.
struct Api {
    url: String,
    token: String,
    document: Value,
}

impl Api {
    fn of(sandbox: &Sandbox) -> Self {
        let served = sandbox.json("serve --listen 0");
        let [url, token] = ["url", "token"].map(|it| served[it].as_str().unwrap().to_owned());
        let mut api = Self { url, token, document: Value::Null };
        api.document = serde_json::from_str(&api.text("openapi.json")).unwrap();
        api
    }

    fn at(&self, path: &str) -> Http {
        Http::new(&format!("{}{}", self.url, absolute_path(path)), &self.token)
            .with("accept", "*/*")
    }

    #[track_caller]
    fn call(&self, method: &str, path: &str, body: &str) -> (u16, Value) {
        let mut response = self.at(path).send(method, body);
        let answer = response.receive();
        document::check(&self.document, method, &absolute_path(path), response.status, &answer);
        (response.status, answer)
    }

    #[track_caller]
    fn get(&self, path: &str) -> Value {
        let (status, answer) = self.call("GET", path, "");
        assert_eq!(status, 200, "{answer}");
        answer
    }

    #[track_caller]
    fn post(&self, path: &str, body: &str) -> Value {
        let (status, answer) = self.call("POST", path, body);
        assert_eq!(status, 200, "{answer}");
        answer
    }

    #[track_caller]
    fn refuses(&self, method: &str, path: &str, body: &str, expected: u16, why: &str) {
        let (status, answer) = self.call(method, path, body);
        assert_eq!(status, expected, "{path}: {answer}");
        assert!(answer["error"]["message"].as_str().unwrap().contains(why), "{path}: {answer}");
    }

    #[track_caller]
    fn text(&self, path: &str) -> String {
        let response = self.at(path).send("GET", "");
        assert_eq!(response.status, 200, "{path}");
        response.text()
    }

    /// Opens an event stream, with `last_id` as its `Last-Event-ID`. An empty id means none.
    fn stream(&self, path: &str, last_id: &str) -> Response {
        let http = self.at(path).with("accept", "text/event-stream");
        http.with("last-event-id", last_id).send("GET", "")
    }
}

fn absolute_path(path: &str) -> String {
    if path.starts_with('/') { path.into() } else { format!("/api/v1/{path}") }
}

/// The string in `field` of each object in `list`.
fn each<'a>(list: &'a Value, field: &str) -> Vec<&'a str> {
    list.as_array().unwrap().iter().map(|it| it[field].as_str().unwrap()).collect()
}
