//! Opens the source of an application's new version (a folder, a file or a URL), and verifies its
//! hash and signature before anything unpacks it.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use upkeep_http::Url;
use upkeep_os::fs::FileExt;

use crate::checksum::Checksum;
use crate::error::{IoContext, ReasonExt, quote_path};
use crate::{Context, Progress, Reason, Result, StageRequest, download, signature};

const MAX_SIDECAR_LEN: u64 = 1 << 20;

pub enum Source {
    Folder(PathBuf),
    /// A file and its name. It stays open, so that the unpacked bytes are the verified ones.
    File(File, String),
}

enum Origin {
    Path(PathBuf),
    Url(Url),
}

impl Source {
    pub fn open(
        request: &StageRequest,
        download_path: &Path,
        context: &mut Context<'_>,
    ) -> Result<Self> {
        let given = request.sha256.as_deref().map(Checksum::given).transpose()?;
        let key = request.public_key.as_deref().map(signature::parse_key).transpose()?;
        let origin = Origin::parse(&request.source)?;
        let ((mut file, encodings), name) = match &origin {
            Origin::Path(path) if path.is_dir() => return Self::folder(path, request),
            Origin::Path(path) => {
                let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
                let read_error = |error| Reason::Download.io_error("read", path, &error);
                ((open_file(path).map_err(read_error)?, Vec::new()), name)
            }
            Origin::Url(url) => (download::to_file(url, download_path, context)?, url.file_name()),
        };

        let checksum = match given {
            Some(given) => Some(given),
            None => (origin.read_sidecar(".sha256", Reason::Checksum, context)?)
                .map(|list| Checksum::listed(&list, &name))
                .transpose()?,
        };
        let signature = match key {
            Some(_) => origin.read_sidecar(".minisig", Reason::Signature, context)?,
            None => None,
        };
        if checksum.is_some() || key.is_some() {
            (context.progress)(Progress::Verifying);
        }
        let verify_hash = |file: &File| checksum.as_ref().map(|hash| hash.verify(file, &name));
        let verify_signature = |file: &File| {
            key.as_ref().map(|key| signature::verify(key, signature.as_deref(), file, &name))
        };
        // A server's `Content-Encoding` may only describe the published file. So bytes that have the
        // hash, or else the signature, are the file whatever their label, and are not decoded.
        for encoding in encodings {
            if let Some(Ok(())) = verify_hash(&file).or_else(|| verify_signature(&file)) {
                break;
            }
            file = download::decode(file, encoding, download_path, context)?;
        }
        verify_hash(&file).transpose()?;
        verify_signature(&file).transpose()?;
        Ok(Self::File(file, name))
    }

    fn folder(path: &Path, request: &StageRequest) -> Result<Self> {
        let (reason, what) = match request {
            StageRequest { public_key: Some(_), .. } => (Reason::Signature, "signature"),
            StageRequest { sha256: Some(_), .. } => (Reason::Checksum, "hash"),
            _ => return Ok(Self::Folder(path.into())),
        };
        let path = quote_path(path);
        Err(reason.because(format!("{path} is a folder, which has no {what}; give an archive")))
    }
}

impl Origin {
    fn parse(source: &str) -> Result<Self> {
        if source.starts_with('/') {
            return Ok(Self::Path(source.into()));
        }
        // The source is not quoted, because any part of an invalid URL might be a password.
        let neither = "the source is neither an absolute path nor a valid http or https URL";
        Url::parse(source).map(Self::Url).ok_or_else(|| Reason::Download.because(neither))
    }

    /// Reads a sidecar, the file whose name is the source's name plus `suffix`, if it exists.
    fn read_sidecar(
        &self,
        suffix: &str,
        reason: Reason,
        context: &mut Context<'_>,
    ) -> Result<Option<String>> {
        let bytes = match self {
            Self::Url(url) => match url.with_suffix(suffix) {
                Some(url) => download::fetch_optional(&url, MAX_SIDECAR_LEN, context)?,
                None => None,
            },
            Self::Path(path) => {
                let (path, mut bytes) = (format!("{}{suffix}", path.display()), Vec::new());
                let file = open_file(path.as_ref());
                match file.and_then(|file| file.take(MAX_SIDECAR_LEN).read_to_end(&mut bytes)) {
                    Ok(_) => Some(bytes),
                    Err(error) if error.kind() == io::ErrorKind::NotFound => None,
                    Err(error) => return Err(reason.io_error("read", path.as_ref(), &error)),
                }
            }
        };
        Ok(bytes.map(|bytes| encoding_rs::UTF_8.decode(&bytes).0.into()))
    }
}

/// The text of `SOURCE.minisig`, if there is such a file.
pub fn read_signature(source: &str, context: &mut Context<'_>) -> Result<Option<String>> {
    Origin::parse(source)?.read_sidecar(".minisig", Reason::Signature, context)
}

/// Opens only regular files, because opening a named pipe could block forever.
fn open_file(path: &Path) -> io::Result<File> {
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    File::open(path)
}

/// Passes the whole file to `take` in chunks, without moving the file's position.
pub fn scan(file: &File, name: &str, mut take: impl FnMut(&[u8])) -> Result<()> {
    let (mut buffer, mut offset) = (vec![0; 1 << 16], 0);
    while let count @ 1.. = file.read_at(&mut buffer, offset).context("read", name.as_ref())? {
        take(&buffer[..count]);
        offset += count as u64;
    }
    Ok(())
}
