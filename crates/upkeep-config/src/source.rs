//! Reads and decodes text files, and refers to spans within them.

use std::fs::{self, File};
use std::io::{self, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;

pub(crate) const MAX_CONFIG_BYTES: u64 = 16 << 20;

/// The text of a config or env file, without a byte order mark and with Unix line endings.
pub(crate) struct SourceFile {
    pub name: String,
    pub text: String,
    /// Sorts problems by file: 0 for a config, then each env file in the order read.
    pub order: usize,
    /// The *position* of the first byte. A project's config files are numbered as one long text,
    /// so that a range of positions also says which file it is in.
    pub start: usize,
    /// Where a config's relative paths start: a path from the project's folder, or an absolute one.
    pub folder: PathBuf,
    /// The offset of the first replacement for bytes that could not be decoded.
    first_invalid: Option<usize>,
}

#[derive(Clone)]
pub(crate) struct Span {
    pub source: Rc<SourceFile>,
    pub range: Range<usize>,
}

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("it does not exist")]
    Missing,
    #[error("it is a folder")]
    IsFolder,
    #[error("it is a pipe, a socket or a device")]
    NotRegular,
    #[error("it is larger than the limit of {} MiB", .0 >> 20)]
    TooLarge(u64),
    #[error(transparent)]
    Other(io::Error),
}

impl From<io::Error> for ReadError {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::NotFound { Self::Missing } else { Self::Other(error) }
    }
}

pub(crate) fn check_regular(path: &Path) -> Result<(), ReadError> {
    match fs::metadata(path)? {
        metadata if metadata.is_file() => Ok(()),
        metadata if metadata.is_dir() => Err(ReadError::IsFolder),
        _ => Err(ReadError::NotRegular),
    }
}

/// Reads a regular file of at most `limit` bytes.
pub fn read(path: &Path, limit: u64) -> Result<Vec<u8>, ReadError> {
    // Check the type first, because opening a FIFO blocks until it has a writer.
    check_regular(path)?;
    let mut bytes = Vec::new();
    File::open(path)?.take(limit + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit { Err(ReadError::TooLarge(limit)) } else { Ok(bytes) }
}

impl SourceFile {
    pub fn decode(name: String, order: usize, bytes: &[u8]) -> Rc<Self> {
        Rc::new(Self { order, ..Self::from_bytes(name, bytes) })
    }

    /// Decodes one of a project's config files.
    pub fn decode_config(name: String, start: usize, folder: PathBuf, bytes: &[u8]) -> Rc<Self> {
        Rc::new(Self { start, folder, ..Self::from_bytes(name, bytes) })
    }

    /// Decodes UTF-8, or UTF-16 that has a byte order mark, as PowerShell writes it.
    fn from_bytes(name: String, bytes: &[u8]) -> Self {
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
        let first_invalid = text.find(char::REPLACEMENT_CHARACTER).filter(|_| is_malformed);
        // A `\r` in a multi-line script would break it in the shell.
        let unix = |text: &str| text.replace("\r\n", "\n").replace('\r', "\n");
        let first_invalid = first_invalid.map(|offset| unix(&text[..offset]).len());
        Self { name, text: unix(&text), order: 0, start: 0, folder: PathBuf::new(), first_invalid }
    }

    /// The first invalid UTF-8 or else the first NUL, with a message for it.
    pub fn find_non_text(self: &Rc<Self>) -> Option<(Span, &'static str)> {
        let (offset, message) = match self.first_invalid {
            Some(offset) => (offset, "these bytes are not UTF-8"),
            None => (self.text.find('\0')?, "a NUL character is not allowed"),
        };
        Some((self.span(offset..offset), message))
    }

    pub fn is_config(&self) -> bool {
        self.order == 0
    }

    pub fn span(self: &Rc<Self>, range: Range<usize>) -> Span {
        let boundary = |offset| self.text.floor_char_boundary(offset);
        let range = boundary(range.start)..boundary(range.end.max(range.start));
        Span { source: Rc::clone(self), range }
    }

    /// Like [`Self::span`], for positions in place of offsets.
    pub fn span_at(self: &Rc<Self>, positions: Range<usize>) -> Span {
        self.span(positions.start - self.start..positions.end - self.start)
    }
}

impl Span {
    pub fn text(&self) -> &str {
        &self.source.text[self.range.clone()]
    }

    /// The first occurrence of `needle` in this span, or the whole span if there is none.
    pub fn narrow(&self, needle: &str) -> Self {
        let Some(index) = self.text().find(needle) else { return self.clone() };
        let start = self.range.start + index;
        self.source.span(start..start + needle.len())
    }

    /// The line on which the span starts, without its newline.
    pub fn line(&self) -> Range<usize> {
        let (before, after) = self.source.text.split_at(self.range.start);
        let start = before.rfind('\n').map_or(0, |newline| newline + 1);
        start..before.len() + after.find('\n').unwrap_or(after.len())
    }

    /// The file and line, for a message that is about another place.
    pub fn place(&self) -> String {
        format!("{}:{}", self.source.name, self.line_and_column().0)
    }

    pub fn line_and_column(&self) -> (usize, usize) {
        let before = &self.source.text[..self.range.start];
        (before.matches('\n').count() + 1, before[self.line().start..].chars().count() + 1)
    }
}
