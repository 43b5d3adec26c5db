//! The environment and open files of another process, as far as this process may read them.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use super::Snapshot;
use crate::sys;

impl Snapshot {
    /// The value that a variable had when the process was started.
    pub fn variable(&self, name: &str) -> Option<OsString> {
        let environment = sys::environment(self.pid);
        let mut entries = environment.split(|byte| *byte == 0);
        let value =
            entries.find_map(|entry| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"="))?;
        Some(OsString::from_vec(value.to_vec()))
    }

    /// Whether paths name the same files in that process as in this one. In a container or a chroot
    /// they do not.
    #[cfg(target_os = "linux")]
    pub fn shares_our_paths(&self) -> bool {
        use std::os::unix::fs::MetadataExt;
        let id = |path: String| std::fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
        ["ns/mnt", "root"].into_iter().all(|link| {
            id(format!("/proc/{}/{link}", self.pid)) == id(format!("/proc/self/{link}"))
        })
    }

    /// Always true, because macOS has no mount namespaces.
    #[cfg(not(target_os = "linux"))]
    pub fn shares_our_paths(&self) -> bool {
        true
    }

    /// The current path of each file that the process has open, or the last path of a deleted file.
    #[cfg(target_os = "linux")]
    pub fn open_paths(&self) -> impl Iterator<Item = PathBuf> + use<> {
        let entries = std::fs::read_dir(format!("/proc/{}/fd", self.pid));
        entries.into_iter().flatten().flatten().filter_map(|entry| {
            let path = std::fs::read_link(entry.path()).ok()?.into_os_string().into_vec();
            let path = path.strip_suffix(b" (deleted)").unwrap_or(&path);
            Some(OsString::from_vec(path.to_vec()).into())
        })
    }

    /// The paths of the open files. On macOS only stdio is inspected.
    #[cfg(not(target_os = "linux"))]
    pub fn open_paths(&self) -> impl Iterator<Item = PathBuf> + use<> {
        self.stdio_paths().into_iter()
    }
}
