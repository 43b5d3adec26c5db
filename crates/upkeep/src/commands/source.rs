//! Parses the `SOURCE` and `--sha256` arguments of `upgrade` and `daemon upgrade`.

use std::path;

use upkeep_text::single_line;

use crate::CliError;

const MAX_BYTES: usize = 16 << 10;

/// Validates a URL or path. A path is made absolute, because the fetch runs in another folder.
pub fn resolve_source(source: String) -> Result<String, CliError> {
    if source.len() > MAX_BYTES {
        return Err(CliError::refused(format!("a source may be at most {MAX_BYTES} bytes long")));
    }
    let path = match source.split_once("://").map(|(scheme, rest)| (scheme.to_lowercase(), rest)) {
        Some((scheme, _)) if scheme == "http" || scheme == "https" => return Ok(source),
        Some((scheme, path)) if scheme == "file" => path,
        Some((scheme, _)) => {
            return Err(CliError::refused(format!(
                "upkeep cannot fetch from {}://\nhelp: give an http or https URL, or a path",
                single_line(&scheme)
            )));
        }
        None => &source,
    };
    if path.is_empty() {
        return Err(CliError::refused("the source is empty"));
    }
    let absolute =
        path::absolute(path).map_err(|error| CliError::refused(format!("the source: {error}")))?;
    let absolute = absolute.components().collect::<path::PathBuf>().into_os_string().into_string();
    absolute.map_err(|_| CliError::refused("the source's path is not valid UTF-8"))
}

pub fn parse_sha256(text: &str) -> Result<String, &'static str> {
    let hex = text.trim().trim_start_matches("sha256:").to_lowercase();
    let is_hash = hex.len() == 64 && hex.chars().all(|c| c.is_ascii_hexdigit());
    if is_hash { Ok(hex) } else { Err("a SHA-256 hash is 64 hex digits") }
}
