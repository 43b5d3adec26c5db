//! Removes from log lines what their destination must not get: the values of *secrets*, which are
//! variables that are read from a file or a command, and codes that only a terminal understands.

use std::collections::{BTreeMap, BTreeSet};

use upkeep_client_core::LogLine;
use upkeep_core::LogDestination;
use upkeep_store::secrets::{self, Secrets};
use upkeep_store::{FileError, RunDir};

/// Fails if some secrets are unknown. Call it after reading the lines, so that it finds every secret
/// that they may quote.
pub fn clean(
    lines: &mut [LogLine],
    run: &RunDir,
    destination: &LogDestination,
) -> Result<(), FileError> {
    let mut secrets_by_instance = BTreeMap::new();
    for instance in BTreeSet::from_iter(lines.iter().map(|line| &line.node)) {
        if let Some(secrets) = secrets::read_for(run, instance)? {
            secrets_by_instance.insert(instance.clone(), secrets);
        }
    }
    // A command gets JSON, which can hold any character.
    let needs_plain_text = !matches!(destination, LogDestination::Command { .. });
    for line in lines {
        if needs_plain_text {
            line.bytes = plain(&line.bytes);
        }
        if let Some(secrets) = secrets_by_instance.get(&line.node) {
            line.bytes = masked(&line.bytes, secrets);
        }
    }
    Ok(())
}

/// Drops colours, and the carriage return that a terminal adds. syslog would store them as `#033`
/// and `#015`.
fn plain(line: &[u8]) -> Vec<u8> {
    const ESCAPE: u8 = 0x1b;
    let line = line.strip_suffix(b"\r").unwrap_or(line);
    if !line.contains(&ESCAPE) {
        return line.to_vec();
    }
    // Stripping drops tabs too, so split at those.
    let columns = line.split(|byte| *byte == b'\t').map(strip_ansi_escapes::strip);
    Vec::from_iter(columns).join(&b'\t')
}

/// Bytes that are not UTF-8 stay as they are.
fn masked(line: &[u8], secrets: &Secrets) -> Vec<u8> {
    let mut masked = Vec::with_capacity(line.len());
    for chunk in line.utf8_chunks() {
        masked.extend_from_slice(secrets.scrub(chunk.valid()).as_bytes());
        masked.extend_from_slice(chunk.invalid());
    }
    masked
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_text_keeps_its_tabs_and_has_no_terminal_codes() {
        assert_eq!(plain(b"\x1b[32mok\x1b[0m\t1ms\r"), b"ok\t1ms");
    }
}
