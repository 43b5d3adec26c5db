//! Telling beforehand whether some JSON would take too much memory as a tree.
//!
//! A limit in bytes does not: `0,` is two bytes of text, and about a hundred in a tree.

/// The most values in JSON that is parsed whole.
pub const MAX_VALUES: usize = 500_000;

/// Whether it has at most [`MAX_VALUES`] values. It need not be valid.
pub fn is_within_limit(json: &[u8]) -> bool {
    if json.len() < MAX_VALUES {
        return true;
    }
    let (mut values, mut is_in_string, mut is_escaped) = (1, false, false);
    for byte in json {
        match byte {
            _ if is_escaped => is_escaped = false,
            b'\\' => is_escaped = is_in_string,
            b'"' => is_in_string = !is_in_string,
            b',' | b'[' | b'{' if !is_in_string => values += 1,
            _ => {}
        }
        if values > MAX_VALUES {
            return false;
        }
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_outside_strings_counts() {
        assert!(is_within_limit(format!(r#"["\"{}"]"#, ",".repeat(2 * MAX_VALUES)).as_bytes()));
        assert!(!is_within_limit(format!(r#"["\\",{}0]"#, "0,".repeat(MAX_VALUES)).as_bytes()));
    }
}
