//! Small JSON files that are read and replaced whole, each with its format version under `"v"`.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{FileError, IoContext, atomic};

pub(crate) const MAX_SIZE: u64 = 256 * 1024 * 1024;

#[derive(Deserialize)]
struct Version {
    v: u32,
}

#[derive(Serialize)]
struct Versioned<T> {
    v: u32,
    #[serde(flatten)]
    fields: T,
}

pub(crate) fn encode(path: &Path, value: &impl Serialize) -> Result<Vec<u8>, FileError> {
    let mut bytes = serde_json::to_vec(value).map_err(io::Error::from).context("write", path)?;
    bytes.push(b'\n');
    within_limit(bytes.len() as u64).context("write", path)?;
    Ok(bytes)
}

pub(crate) fn write(path: &Path, value: &impl Serialize) -> Result<(), FileError> {
    atomic::write(path, &encode(path, value)?)
}

pub fn write_versioned(path: &Path, version: u32, value: &impl Serialize) -> Result<(), FileError> {
    write(path, &Versioned { v: version, fields: value })
}

/// Like [`write_versioned`], without a sync. A power cut may leave the file old or empty.
pub fn write_unsynced(path: &Path, v: u32, fields: impl Serialize) -> Result<(), FileError> {
    atomic::write_unsynced(path, &encode(path, &Versioned { v, fields })?)
}

pub fn optional<T>(read: Result<T, FileError>) -> Result<Option<T>, FileError> {
    match read {
        Err(error) if error.is_missing() => Ok(None),
        read => read.map(Some),
    }
}

pub(crate) fn read_bytes(path: &Path) -> Result<Vec<u8>, FileError> {
    let mut bytes = Vec::new();
    // Checked before opening, because opening a FIFO would block forever.
    let read = fs::metadata(path).and_then(|metadata| {
        if !metadata.is_file() {
            return Err(invalid("it is not a regular file".to_owned()));
        }
        within_limit(metadata.len())?;
        bytes.reserve(metadata.len() as usize + 1);
        File::open(path)?.take(MAX_SIZE).read_to_end(&mut bytes)
    });
    read.map(|_| bytes).context("read", path)
}

pub(crate) fn decode<T: DeserializeOwned>(path: &Path, bytes: &[u8]) -> Result<T, FileError> {
    // serde's message quotes the input, which may be secret.
    let place = |error: serde_json::Error| {
        invalid(format!("it is corrupt at line {}, column {}", error.line(), error.column()))
    };
    serde_json::from_slice(bytes).map_err(place).context("read", path)
}

pub(crate) fn read_any<T: DeserializeOwned>(path: &Path) -> Result<T, FileError> {
    decode(path, &read_bytes(path)?)
}

pub fn read<T: DeserializeOwned>(path: &Path, version: u32) -> Result<T, FileError> {
    let bytes = read_bytes(path)?;
    let Version { v } = decode(path, &bytes)?;
    if v != version {
        let why = format!("its format is version {v}, and this upkeep reads version {version}");
        return Err(io::Error::new(io::ErrorKind::Unsupported, why)).context("read", path);
    }
    decode(path, &bytes)
}

fn within_limit(size: u64) -> io::Result<()> {
    match size {
        ..=MAX_SIZE => Ok(()),
        _ => Err(invalid(format!("it has {size} bytes, and the limit is {MAX_SIZE}"))),
    }
}

fn invalid(why: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why)
}
