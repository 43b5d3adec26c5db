//! SHA-256 digests of values and of the contents of files.

use std::fs::File;
use std::hash::{Hash, Hasher};
use std::io::{self, Read};
use std::sync::atomic::{AtomicBool, Ordering};

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Digest(pub(crate) [u8; Digest::SIZE]);

impl Digest {
    pub(crate) const SIZE: usize = 32;

    /// Another build of upkeep may get another digest from the same value, which is a cache miss.
    pub fn of(value: &impl Hash) -> Self {
        let mut hasher = Sha256Hasher(Sha256::new());
        value.hash(&mut hasher);
        Self(hasher.0.finalize().into())
    }

    /// Reads the file to its end through `buffer`. `None` if `is_cancelled` is set meanwhile.
    pub(crate) fn of_file(
        mut file: File,
        buffer: &mut [u8],
        is_cancelled: &AtomicBool,
    ) -> io::Result<Option<Self>> {
        let mut sha256 = Sha256::new();
        while !is_cancelled.load(Ordering::Relaxed) {
            match file.read(buffer) {
                Ok(0) => return Ok(Some(Self(sha256.finalize().into()))),
                Ok(count) => sha256.update(&buffer[..count]),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }
}

impl From<Digest> for String {
    fn from(digest: Digest) -> Self {
        hex::encode(digest.0)
    }
}

impl TryFrom<String> for Digest {
    type Error = hex::FromHexError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let mut digest = Self::default();
        hex::decode_to_slice(text, &mut digest.0).map(|()| digest)
    }
}

/// Feeds SHA-256 from `Hash`, which writes different bytes for any two values of one type.
struct Sha256Hasher(Sha256);

impl Hasher for Sha256Hasher {
    fn write(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    fn finish(&self) -> u64 {
        unreachable!("`Digest::of` takes the whole digest instead")
    }
}
