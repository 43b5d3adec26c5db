//! Prints clap's usage errors. clap quotes a bad argument in full and unescaped, so the quote is
//! shortened and made safe for a terminal first.

use clap::error::ContextValue;
use upkeep_core::error_text;

use crate::{ExitStatus, output};

/// Prints a usage error, or the help or version that was asked for, and exits.
pub fn exit(mut error: clap::Error) -> ! {
    let unsafe_quotes = error.context().filter_map(|(kind, value)| match value {
        ContextValue::String(text) => {
            Some((kind, error_text::sanitize_line(text))).filter(|(_, safe)| safe != text)
        }
        _ => None,
    });
    let replacements: Vec<_> = unsafe_quotes.collect();
    if replacements.is_empty() {
        error.exit();
    }
    for (kind, safe) in replacements {
        error.insert(kind, ContextValue::String(safe));
    }
    // A tip or the cause may quote the argument too. `to_string` drops clap's colours.
    output::note(error_text::sanitize_lines(error.render().to_string().trim_end()));
    std::process::exit(ExitStatus::Refused.code().into())
}
