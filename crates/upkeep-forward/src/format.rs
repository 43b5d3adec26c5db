//! A log line as journald and syslog take it. Its identifier is `PROJECT.NODE`.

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
    let parts = line.bytes.chunks(MAX_SYSLOG_TEXT);
    parts.map(|part| [header.as_bytes(), part].concat()).collect()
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
