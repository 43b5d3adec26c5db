//! The `Mcp-Param-…` headers, which mirror the arguments that a tool's schema marks.
//!
//! A child on stdio never sees them, so they are checked here, by the schemas in each `tools/list`
//! that passes through.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc};

use hyper::HeaderMap;
use serde_json::Value;

use super::{endpoint::Address, headers, stream::Stream};
use crate::{
    driver::Recipient,
    protocol::{Id, Message, json},
    runtime::Gauge,
};

const MARK: &str = "x-mcp-header";

/// The most tools of one server whose marks are kept.
const MAX_TOOLS: usize = 4096;

/// An argument, by its path in the request, and its header.
type Mirror = (Vec<String>, String);

#[derive(Default)]
pub struct Mirrors(RefCell<BTreeMap<Address, BTreeMap<String, Vec<Mirror>>>>);

impl Mirrors {
    /// The error is the answer to give.
    pub fn check(
        &self,
        address: &Address,
        headers: &HeaderMap,
        request: &Message,
    ) -> Result<(), Message> {
        let servers = self.0.borrow();
        let tools = servers.get(address).filter(|it| !it.is_empty() && request.is("tools/call"));
        let mirrors =
            tools.and_then(|tools| tools.get(&request.read::<String>(&["params", "name"])?));
        for (path, header) in mirrors.into_iter().flatten() {
            let path: Vec<&str> = path.iter().map(String::as_str).collect();
            let is_right = match (request.get(&path), headers::decoded(headers, header)) {
                (None | Some("null"), _) => !headers.contains_key(header),
                (Some(_), None) => false,
                (Some(value), Some(given)) => match json::read(value) {
                    Some(Value::String(text)) => text == given,
                    Some(Value::Number(number)) => number.as_f64() == given.parse().ok(),
                    _ => value == given,
                },
            };
            if !is_right {
                return Err(headers::mismatch(request, header));
            }
        }
        Ok(())
    }

    /// Where the answer to a request is to go, so that it is learnt from on its way to `stream`.
    pub fn watch(
        self: &Rc<Self>,
        address: Address,
        request: &Message,
        stream: Rc<Stream>,
    ) -> Rc<dyn Recipient> {
        if request.is("tools/list") {
            Rc::new(Watch { mirrors: self.clone(), address, stream })
        } else {
            stream
        }
    }

    fn learn(&self, address: &Address, answer: &Message) {
        let mut servers = self.0.borrow_mut();
        let known = servers.entry(address.clone()).or_default();
        if known.is_empty() && !answer.text().contains(MARK) {
            return;
        }
        let tools = answer.get(&["result", "tools"]).unwrap_or_default();
        // A list that is no array has no tools.
        let _ = json::for_each_element(tools, |tool| {
            let tool: Value = json::read(tool).unwrap_or_default();
            let Some(name) = tool["name"].as_str() else { return };
            let marked = marks(&tool["inputSchema"], &["params".into(), "arguments".into()]);
            known.remove(name);
            if !marked.is_empty() && known.len() < MAX_TOOLS {
                known.insert(name.into(), marked);
            }
        });
    }
}

fn marks(schema: &Value, path: &[String]) -> Vec<Mirror> {
    let mut found = Vec::new();
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        let path = [path, std::slice::from_ref(name)].concat();
        found.extend(marks(property, &path));
        found.extend(property[MARK].as_str().map(|header| (path, format!("mcp-param-{header}"))));
    }
    found
}

struct Watch {
    mirrors: Rc<Mirrors>,
    address: Address,
    stream: Rc<Stream>,
}

impl Recipient for Watch {
    fn deliver(&self, message: Message, call: Option<&Id>) {
        self.mirrors.learn(&self.address, &message);
        self.stream.deliver(message, call);
    }

    fn gauge(&self) -> &Rc<Gauge> {
        self.stream.gauge()
    }

    fn evict(&self) {
        self.stream.evict();
    }
}
