//! Words that nobody can guess.

use std::io;

use crate::errno::check;

/// Sixteen hex digits, which is enough for a name.
pub fn token() -> io::Result<String> {
    let mut bytes = [0; 8];
    // SAFETY: the pointer and the length are those of one array.
    check(unsafe { libc::getentropy(bytes.as_mut_ptr().cast(), bytes.len()) })?;
    Ok(format!("{:016x}", u64::from_ne_bytes(bytes)))
}

/// Sixty-four hex digits, for what grants access.
pub fn secret() -> io::Result<String> {
    (0..4).map(|_| token()).collect()
}
