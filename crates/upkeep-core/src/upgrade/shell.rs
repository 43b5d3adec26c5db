//! Quoting for shell commands that upkeep prints or generates.

/// Quotes `word` for a POSIX shell, if it needs quoting.
pub fn shell_word(word: &str) -> String {
    // A NUL byte is the only thing that can make quoting fail, and it is allowed here.
    shlex::Quoter::new().allow_nul(true).quote(word).unwrap_or_default().into_owned()
}
