//! An alert as a message for Slack, in which what a service wrote stays text.

use serde_json::{Value, json};

use super::Letter;

/// The most characters of escaped output. With the summary, whose escaping may make it five times
/// as long, the text stays below the 4,000 at which Slack splits a message, and so breaks its fence.
const MAX_OUTPUT: usize = 1900;

pub(super) fn message(letter: &Letter) -> Value {
    let mark = if letter.test { "[TEST] " } else { "" };
    let mut text = format!("{mark}{}", escape(&letter.summary));
    let (mut lines, mut room) = (Vec::new(), MAX_OUTPUT);
    for line in letter.output.iter().rev().map(|line| escape(line)) {
        let length = line.encode_utf16().count() + 1;
        if length > room {
            lines.extend(lines.is_empty().then(|| cut(&line)));
            break;
        }
        room -= length;
        lines.push(line);
    }
    if !lines.is_empty() {
        lines.reverse();
        text += &format!("\n```\n{}\n```", lines.join("\n"));
    }
    json!({"text": text, "unfurl_links": false, "unfurl_media": false})
}

/// Links and mentions are written in angle brackets. A backtick has no escape, so it is swapped for
/// its like.
fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('`', "\u{2cb}")
}

/// The start of an escaped line that is too long by itself, with no escape left half.
fn cut(line: &str) -> String {
    let start: String = line.chars().take(MAX_OUTPUT / 2 - 1).collect();
    let open = start.rfind('&').filter(|at| !start[*at..].contains(';'));
    format!("{}…", &start[..open.unwrap_or(start.len())])
}

#[cfg(test)]
mod tests {
    use upkeep_protocol::{Event, Fact};

    use super::*;

    #[test]
    fn the_longest_letter_fits_in_one_message_with_its_fence_closed() {
        let fact = Fact::HaltLifted {};
        let event = Event::new(1, Default::default(), "shop".parse().unwrap(), None, &fact);
        for filling in ["&", "`", "😀", "x"] {
            let (summary, output) = (filling.repeat(400), vec![filling.repeat(500); 20]);
            let message = message(&Letter { event: event.clone(), summary, output, test: true });
            let text = message["text"].as_str().unwrap();
            assert!(text.encode_utf16().count() < 4000);
            assert_eq!(text.matches('`').count(), 6);
            assert_eq!(text.matches('&').count(), text.matches("&amp;").count());
        }
    }
}
