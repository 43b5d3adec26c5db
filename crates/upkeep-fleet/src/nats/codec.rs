//! The form of every message: a JSON object with its format's version under `"v"`. A large message
//! is compressed with gzip, because NATS carries at most 1 MiB.

use std::io::{Read, Write};

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;
const COMPRESS_ABOVE: usize = 64 << 10;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// The default `max_payload` of NATS, less room for headers.
pub const MAX_MESSAGE_BYTES: usize = (1 << 20) - (4 << 10);

/// The most JSON that a message may hold before it is compressed.
pub const MAX_JSON_BYTES: usize = 16 << 20;

#[derive(Debug, thiserror::Error)]
pub enum CodecError {
    #[error("it is larger than a NATS message can be")]
    TooLarge,
    #[error("its format is version {0}, and this upkeep reads version {VERSION}")]
    Version(u32),
    #[error("it is not one of upkeep's messages")]
    Invalid,
}

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    v: u32,
    data: T,
}

pub fn encode(value: &impl Serialize) -> Result<Vec<u8>, CodecError> {
    let envelope = Envelope { v: VERSION, data: value };
    let json = serde_json::to_vec(&envelope).map_err(|_| CodecError::Invalid)?;
    if json.len() <= COMPRESS_ABOVE {
        return Ok(json);
    }
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    let compressed = encoder.write_all(&json).and_then(|()| encoder.finish()).ok();
    let fits = |bytes: &Vec<u8>| bytes.len() <= MAX_MESSAGE_BYTES && json.len() <= MAX_JSON_BYTES;
    compressed.filter(fits).ok_or(CodecError::TooLarge)
}

pub fn decode<T: DeserializeOwned>(payload: &[u8]) -> Result<T, CodecError> {
    let mut json = Vec::new();
    let payload = if payload.starts_with(&GZIP_MAGIC) {
        let mut decoder = GzDecoder::new(payload).take(MAX_JSON_BYTES as u64);
        decoder.read_to_end(&mut json).map_err(|_| CodecError::Invalid)?;
        &json
    } else {
        payload
    };
    match serde_json::from_slice::<Envelope<T>>(payload) {
        Ok(Envelope { v: VERSION, data }) => Ok(data),
        _ => match serde_json::from_slice::<Envelope<serde::de::IgnoredAny>>(payload) {
            Ok(Envelope { v, .. }) if v != VERSION => Err(CodecError::Version(v)),
            _ => Err(CodecError::Invalid),
        },
    }
}

impl From<CodecError> for super::NatsError {
    fn from(error: CodecError) -> Self {
        Self::Refused(format!("cannot use a message: {error}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_above_the_limit_of_nats_is_compressed() {
        let text = "a line of output\n".repeat(200_000);
        let payload = encode(&text).unwrap();
        assert!(payload.len() <= MAX_MESSAGE_BYTES);
        assert_eq!(decode::<String>(&payload).unwrap(), text);
        assert!(matches!(encode(&"x".repeat(MAX_JSON_BYTES)), Err(CodecError::TooLarge)));
    }

    #[test]
    fn a_later_format_is_named() {
        let error = decode::<String>(br#"{"v":2,"data":{}}"#).unwrap_err();
        assert!(matches!(error, CodecError::Version(2)), "{error}");
    }
}
