//! The answers to a batch, which wait for each other and go out as one message.

use super::{
    message::{MAX_MESSAGE, Message},
    spec::code,
};

/// Those that have come so far.
#[derive(Debug, Default)]
pub struct BatchResponses {
    messages: Vec<Message>,
    bytes: usize,
}

impl BatchResponses {
    /// One that would take them past the limit of a message fails its own call instead.
    pub fn push(&mut self, mut answer: Message) {
        if self.bytes + answer.text().len() > MAX_MESSAGE {
            let why =
                format!("the batch's answers are over the limit of {} MiB", MAX_MESSAGE >> 20);
            answer = Message::error(answer.id(), code::INTERNAL, why);
        }
        self.bytes += answer.text().len();
        self.messages.push(answer);
    }

    /// Their array, unless there are none.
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
        let mut answers = BatchResponses { bytes: MAX_MESSAGE - 1000, ..BatchResponses::default() };
        for (id, size) in [(1, 500), (2, 500), (3, 0)] {
            let text = format!(r#"{{"jsonrpc":"2.0","id":{id},"result":"{}"}}"#, "x".repeat(size));
            answers.push(Message::parse(text).unwrap());
        }
        let all: Vec<Value> = serde_json::from_str(&answers.to_json().unwrap()).unwrap();
        let failed = all.iter().map(|it| (it["id"].as_u64().unwrap(), it["error"].is_object()));
        assert_eq!(Vec::from_iter(failed), [(1, false), (2, true), (3, false)]);
    }
}
