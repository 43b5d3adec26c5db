//! A log line as journald and syslog take it. Its identifier is `PROJECT.NODE`.

use std::iter;
use std::time::SystemTime;

use upkeep_client_core::{LogLine, Stream};
use upkeep_core::RunId;

/// Facility `daemon`, severity `info`. stderr gets it too, as under systemd: many programs write all
/// of their log there.
const FACILITY: u8 = 3;
const SEVERITY: u8 = 6;

/// A longer line is sent in parts. With its header, a part is within rsyslog's default limit.
const MAX_SYSLOG_TEXT: usize = 7 << 10;

/// RFC 5424's limit on an application's name.
const MAX_TAG: usize = 48;

/// journald's native protocol. A value that may be any bytes has its length before it.
pub fn journald(run: &RunId, line: &LogLine) -> Vec<u8> {
    let fields = format!(
        "PRIORITY={SEVERITY}\nSYSLOG_IDENTIFIER={run}.{}\nUPKEEP_RUN={run}\nUPKEEP_NODE={}\n\
         UPKEEP_STREAM={}\nUPKEEP_TIME={}\nMESSAGE\n",
        line.node.node(),
        line.node,
        stream(line),
        line.ts,
    );
    [fields.as_bytes(), &(line.bytes.len() as u64).to_le_bytes(), &line.bytes, b"\n"].concat()
}

/// RFC 3164 with no host name, as the C library's `syslog` writes it.
pub fn local_syslog(run: &RunId, line: &LogLine) -> Vec<Vec<u8>> {
    let time = jiff::Timestamp::try_from(SystemTime::from(line.ts)).unwrap_or_default();
    let time =
        time.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%b %e %T").to_string();
    with_header(&format!("<{}>{time} {}: ", FACILITY * 8 + SEVERITY, tag(run, line)), line)
}

/// RFC 5424, with the replica as the process's id and the stream as the message's.
pub fn remote_syslog(host: &str, run: &RunId, line: &LogLine) -> Vec<Vec<u8>> {
    let replica = line.node.replica().map_or("-".into(), |number| number.to_string());
    let (priority, host, tag) = (FACILITY * 8 + SEVERITY, printable(host), tag(run, line));
    let header = format!("<{priority}>1 {} {host} {tag} {replica} {} - ", line.ts, stream(line));
    with_header(&header, line)
}

fn with_header(header: &str, line: &LogLine) -> Vec<Vec<u8>> {
    parts(&line.bytes).map(|part| [header.as_bytes(), part].concat()).collect()
}

/// Splits between characters, because a server may reject or garble text that is not UTF-8.
fn parts(mut text: &[u8]) -> impl Iterator<Item = &[u8]> {
    iter::from_fn(move || {
        let longest = &text[..text.len().min(MAX_SYSLOG_TEXT)];
        let unfinished = longest.utf8_chunks().last()?.invalid().len();
        let length = longest.len() - if longest.len() < text.len() { unfinished } else { 0 };
        let (part, rest) = text.split_at(length);
        text = rest;
        Some(part)
    })
}

fn tag(run: &RunId, line: &LogLine) -> String {
    printable(&format!("{run}.{}", line.node.node())).chars().take(MAX_TAG).collect()
}

fn printable(text: &str) -> String {
    text.replace(|c: char| !c.is_ascii_graphic(), "_")
}

fn stream(line: &LogLine) -> &'static str {
    if line.stream == Stream::Stdout { "stdout" } else { "stderr" }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_line_is_split_between_characters() {
        let line = format!("x{}", "é".repeat(MAX_SYSLOG_TEXT));
        let texts = parts(line.as_bytes()).map(|part| std::str::from_utf8(part).unwrap());
        let texts = Vec::from_iter(texts);
        assert_eq!((texts.len(), texts.concat()), (3, line.clone()));
        assert_eq!(parts(&[0xff; MAX_SYSLOG_TEXT + 1]).flatten().count(), MAX_SYSLOG_TEXT + 1);
    }
}
