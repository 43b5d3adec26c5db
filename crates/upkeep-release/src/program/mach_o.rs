//! Checks macOS (Mach-O) binaries. Their libraries are not checked, because the macOS loader cannot
//! list them without running the program.

use std::env::consts::ARCH;

const THIN: &[u8] = b"\xcf\xfa\xed\xfe";
const UNIVERSAL: &[u8] = b"\xca\xfe\xba\xbe";
const ARM64: &[u8] = b"\x0c\0\0\x01";

pub fn has_magic(head: &[u8]) -> bool {
    head.starts_with(THIN) || head.starts_with(UNIVERSAL)
}

/// Apple silicon runs Intel binaries, but Intel processors cannot run ARM binaries.
pub fn check(head: &[u8]) -> Result<(), String> {
    match head.strip_prefix(THIN) {
        Some(rest) if rest.starts_with(ARM64) && ARCH != "aarch64" => {
            Err(format!("it is built for aarch64, and this machine is {ARCH}"))
        }
        _ => Ok(()),
    }
}
