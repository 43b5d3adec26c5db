//! The daemon's own files in its home: the lock, the state file and the crash files.

pub(crate) mod copy;
pub(crate) mod crash_files;
pub(crate) mod folder;
pub(crate) mod singleton;
