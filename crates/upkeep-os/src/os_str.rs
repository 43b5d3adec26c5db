//! OS strings from raw bytes. The other direction is `OsStr::as_encoded_bytes`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

/// Converts bytes that need not be UTF-8, such as a file name in an archive.
pub fn from_bytes(bytes: &[u8]) -> OsString {
    OsStr::from_bytes(bytes).into()
}
