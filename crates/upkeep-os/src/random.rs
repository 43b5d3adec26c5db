//! Random tokens that nobody can guess, in hexadecimal.

use std::io;

/// Sixteen hex digits, which is enough for a unique name.
pub fn token() -> io::Result<String> {
    Ok(format!("{:016x}", getrandom::u64()?))
}

/// Sixty-four hex digits, for a secret that grants access.
pub fn secret() -> io::Result<String> {
    (0..4).map(|_| token()).collect()
}
