//! Converting the C library's convention of -1 and `errno` into a `Result`.

use rustix::io::Errno;

/// Turns -1 into the thread's `errno`. It does not allocate, so it may follow a `fork`.
pub(crate) fn check<T: PartialEq + From<i8>>(result: T) -> Result<T, Errno> {
    if result == T::from(-1) { Err(last()) } else { Ok(result) }
}

pub(crate) fn last() -> Errno {
    Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO)
}
