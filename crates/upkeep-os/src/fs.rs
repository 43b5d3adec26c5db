//! File operations that `std::fs` offers only through its Unix extensions: private files, access
//! rights, file identity, symbolic links, and I/O at an offset.

use std::fs::{self, DirBuilder, File, Metadata, OpenOptions, Permissions};
use std::os::unix::fs::{
    self as unix, DirBuilderExt, FileTypeExt, MetadataExt as _, OpenOptionsExt, PermissionsExt,
};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fmt, io};

use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::account::Account;
use crate::handle::AsHandle;
use crate::sys;

/// The unit in which `stat` counts allocated space, in bytes.
const BLOCK_SIZE: u64 = 512;

/// Options under which a newly created file can be opened only by its owner.
pub fn private_file() -> OpenOptions {
    let mut options = File::options();
    options.mode(0o600);
    options
}

/// Options under which a newly created file is open to nobody who cannot open `source`.
pub fn file_as_private_as(source: Option<&Metadata>) -> OpenOptions {
    let mut options = File::options();
    options.mode(source.map_or(0o666, |source| source.mode() & 0o666 | 0o600));
    options
}

pub fn private_dir() -> DirBuilder {
    let mut builder = DirBuilder::new();
    builder.mode(Access::PRIVATE_DIR.0);
    builder
}

pub fn symlink(target: impl AsRef<Path>, link: impl AsRef<Path>) -> io::Result<()> {
    unix::symlink(target, link)
}

/// Makes two paths trade places in one step. Fails with `Unsupported` if the filesystem cannot.
pub fn exchange(first: &Path, second: &Path) -> io::Result<()> {
    use rustix::fs::{CWD, RenameFlags, renameat_with};
    match renameat_with(CWD, first, CWD, second, RenameFlags::EXCHANGE) {
        Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP) => Err(io::ErrorKind::Unsupported.into()),
        result => Ok(result?),
    }
}

/// Who may read, write and execute a file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Access(u32);

impl Access {
    pub const PRIVATE_DIR: Self = Self(0o700);
    /// Other users can reach an entry whose name they know, but cannot list or change the folder.
    pub const UNLISTED_DIR: Self = Self(0o711);
    pub const PUBLIC_DIR: Self = Self(0o755);
    pub const READABLE: Self = Self(0o644);
    pub const EXECUTABLE: Self = Self(0o755);

    pub fn from_archive_bits(bits: u32) -> Self {
        Self(bits & 0o777)
    }

    /// The permission bits that a tar or zip entry would hold.
    pub fn archive_bits(self) -> u32 {
        self.0
    }

    /// Whether the owner has every right, and nobody else can write.
    pub fn is_writable_by_owner_only(self) -> bool {
        self.0 & 0o722 == 0o700
    }

    /// Whether the owner has every right to a folder, and nobody else can list or change it.
    pub fn is_listable_by_owner_only(self) -> bool {
        matches!(self, Self::PRIVATE_DIR | Self::UNLISTED_DIR)
    }

    /// Whether nobody but the owner can pass through a folder, even by an access control list.
    pub fn is_enterable_by_owner_only(self) -> bool {
        self.0 & 0o011 == 0
    }

    /// Applies these rights to `path`, whatever the umask is.
    pub fn set(self, path: impl AsRef<Path>) -> io::Result<()> {
        fs::set_permissions(path, Permissions::from_mode(self.0))
    }

    pub fn set_on(self, file: &File) -> io::Result<()> {
        file.set_permissions(Permissions::from_mode(self.0))
    }
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04o}", self.0)
    }
}

/// Gives `path` the access rights of `source`, and also its owner if this process is root.
pub fn copy_owner_and_access(source: &Metadata, path: &Path) -> io::Result<()> {
    let _ = unix::chown(path, Some(source.uid()), Some(source.gid()));
    source.access().set(path)
}

/// Gives `path` to an account's user and group. A symbolic link is not followed.
pub fn set_owner(path: &Path, account: &Account) -> io::Result<()> {
    unix::lchown(path, Some(account.uid), Some(account.gid))
}

/// Identifies a file or folder whatever its path is: on Unix, its device and inode numbers.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FileIdentity(u64, u64);

impl FileIdentity {
    /// The identity of the file at `path`, following symbolic links.
    pub fn of(path: impl AsRef<Path>) -> Option<Self> {
        Some(fs::metadata(path).ok()?.identity())
    }
}

pub trait MetadataExt {
    fn identity(&self) -> FileIdentity;
    fn access(&self) -> Access;
    /// Whether any user may execute the file.
    fn is_executable(&self) -> bool;
    fn is_named_pipe(&self) -> bool;
    fn is_socket(&self) -> bool;
    /// Whether the file has more than one hard link.
    fn has_other_links(&self) -> bool;
    /// The disk space that the file occupies, including space that was reserved for it.
    fn allocated_bytes(&self) -> u64;
    /// When the contents or the attributes last changed, since 1970. Programs cannot set this.
    fn change_time(&self) -> Duration;
    fn owner(&self) -> u32;

    /// The user id of the owner, unless this process runs as that user.
    fn other_owner(&self) -> Option<u32> {
        Some(self.owner()).filter(|&owner| owner != rustix::process::geteuid().as_raw())
    }
}

impl MetadataExt for Metadata {
    fn identity(&self) -> FileIdentity {
        FileIdentity(self.dev(), self.ino())
    }

    fn access(&self) -> Access {
        Access(self.mode() & 0o777)
    }

    fn is_executable(&self) -> bool {
        self.mode() & 0o111 != 0
    }

    fn is_named_pipe(&self) -> bool {
        self.file_type().is_fifo()
    }

    fn is_socket(&self) -> bool {
        self.file_type().is_socket()
    }

    fn has_other_links(&self) -> bool {
        self.nlink() > 1
    }

    fn allocated_bytes(&self) -> u64 {
        self.blocks() * BLOCK_SIZE
    }

    fn change_time(&self) -> Duration {
        Duration::new(self.ctime().try_into().unwrap_or(0), self.ctime_nsec() as u32)
    }

    fn owner(&self) -> u32 {
        self.uid()
    }
}

/// Reads and writes at an offset, which leave the file's own position alone.
pub trait FileExt {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize>;
    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;
}

impl FileExt for File {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        unix::FileExt::read_at(self, buffer, offset)
    }

    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        unix::FileExt::read_exact_at(self, buffer, offset)
    }

    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        unix::FileExt::write_all_at(self, bytes, offset)
    }
}

/// Whether `path` still names the open file or folder.
pub fn is_at(file: &File, path: &Path) -> io::Result<bool> {
    let open = file.metadata()?;
    match path.metadata() {
        Ok(named) => Ok(named.identity() == open.identity()),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        Err(error) => Err(error),
    }
}

/// Like [`is_at`], but assumes that the file is in place when the OS cannot tell.
pub fn is_still_at(file: &impl AsHandle, path: &Path) -> bool {
    match (rustix::fs::fstat(file.as_handle()), rustix::fs::stat(path)) {
        (Ok(open), Ok(named)) => (open.st_dev, open.st_ino) == (named.st_dev, named.st_ino),
        (_, named) => !matches!(named, Err(Errno::NOENT | Errno::NOTDIR)),
    }
}

/// The path that an open file or folder has now, or `None` if it has been deleted.
pub fn current_path(file: &impl AsHandle) -> Option<PathBuf> {
    sys::path_of(file.as_handle()).filter(|path| path.exists() && is_still_at(file, path))
}
