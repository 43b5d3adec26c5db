//! Collects the responses to a JSON-RPC batch, which are sent together as one array.

use super::message::{MAX_MESSAGE, Message};
use super::spec::code;

#[derive(Debug, Default)]
pub struct BatchResponses {
    messages: Vec<Message>,
    bytes: usize,
}

impl BatchResponses {
    /// A response that would take the array over the size limit is replaced by an error.
    pub fn push(&mut self, mut response: Message) {
        if self.bytes + response.text().len() > MAX_MESSAGE {
            let reason =
                format!("the batch's answers are over the limit of {} MiB", MAX_MESSAGE >> 20);
            response = Message::error(response.id(), code::INTERNAL, reason);
        }
        self.bytes += response.text().len();
        self.messages.push(response);
    }

    /// `None` if there are no responses, in which case JSON-RPC sends nothing.
    pub fn to_json(&self) -> Option<String> {
        let texts: Vec<&str> = self.messages.iter().map(Message::text).collect();
        (!texts.is_empty()).then(|| format!("[{}]", texts.join(",")))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[test]
    fn an_answer_that_does_not_fit_fails_its_own_call_and_no_other() {
        let mut responses =
            BatchResponses { bytes: MAX_MESSAGE - 1000, ..BatchResponses::default() };
        for (id, size) in [(1, 500), (2, 500), (3, 0)] {
            let text = format!(r#"{{"jsonrpc":"2.0","id":{id},"result":"{}"}}"#, "x".repeat(size));
            responses.push(Message::parse(text).unwrap());
        }
        let all: Vec<Value> = serde_json::from_str(&responses.to_json().unwrap()).unwrap();
        let failed =
            all.iter().map(|item| (item["id"].as_u64().unwrap(), item["error"].is_object()));
        assert_eq!(Vec::from_iter(failed), [(1, false), (2, true), (3, false)]);
    }
}
