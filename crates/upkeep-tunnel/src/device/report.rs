//! What the hub is told of a child that failed or ended, with its secrets masked.

use upkeep_mcp::relay::ChildExit;
use upkeep_store::secrets::Secrets;

/// How much of a child's stderr a report quotes.
const MAX_LINES: usize = 20;
const MAX_BYTES: usize = 8 << 10;

/// What comes before each line of stderr.
const QUOTE: &str = "\n  │ ";

/// Why a child did not start, which may quote its stderr.
pub fn spawn_failure(why: &str, secrets: &Secrets) -> String {
    let mut parts = why.split(QUOTE).map(String::from);
    let why = parts.next().unwrap_or_default();
    exit(&ChildExit { reason: why, was_requested: false, stderr: parts.collect() }, secrets)
}

/// Why a child ended, and the end of its stderr.
pub fn exit(exit: &ChildExit, secrets: &Secrets) -> String {
    let mut report = secrets.scrub(&exit.reason);
    report.truncate(report.floor_char_boundary(MAX_BYTES / 2));
    let (mut quoted, mut room) = (Vec::new(), MAX_BYTES - report.len());
    for line in exit.stderr.iter().rev().take(MAX_LINES) {
        let mut line = format!("{QUOTE}{}", secrets.scrub_output(line.trim_end()));
        if line.len() > room && !quoted.is_empty() {
            break;
        }
        line.truncate(line.floor_char_boundary(room));
        room -= line.len();
        quoted.push(line);
    }
    report.extend(quoted.into_iter().rev());
    report
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report(secrets: &[&str], stderr: &[&str]) -> String {
        let mut known = Secrets::default();
        known.add(&secrets.iter().map(ToString::to_string).collect::<Vec<_>>());
        let stderr = stderr.iter().map(ToString::to_string).collect();
        exit(&ChildExit { stderr, ..ChildExit::new("it ended") }, &known)
    }

    #[test]
    fn nothing_is_left_of_secrets_that_overlap_or_span_lines() {
        let said = report(&["abcdé", "cdéfg", "line one\nline two", "1"], &["1 abcdéfg, line two"]);
        assert_eq!(said, "it ended\n  │ 1 [redacted], [redacted]");
    }

    #[test]
    fn what_is_announced_as_a_secret_is_taken_for_one() {
        let said = report(&[], &[r#"{"API_KEY": "k"}"#, "sent Bearer b", "unexpected token at 3"]);
        let lines: Vec<_> = said.split("\n  │ ").skip(1).collect();
        assert_eq!(
            lines,
            [r#"{"API_KEY": [redacted]"#, "sent Bearer [redacted]", "unexpected token at 3"]
        );
    }

    #[test]
    fn a_report_is_bounded_and_keeps_the_last_words() {
        let (long, endless) = ("é".repeat(1000), "é".repeat(100_000));
        let said = report(&[], &[[long.as_str(); 30].as_slice(), &["last"]].concat());
        assert!(said.len() <= MAX_BYTES && said.ends_with("last"));
        assert!((MAX_BYTES - 1..=MAX_BYTES).contains(&report(&[], &[&endless]).len()));
        assert_eq!(report(&[], &["short"; 30]).lines().count(), 1 + MAX_LINES);
    }
}
