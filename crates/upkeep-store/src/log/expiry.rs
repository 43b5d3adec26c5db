//! Finds and deletes the log files that are older than `max_age`.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use super::Stream;
use super::catalog::Catalog;
use super::index::{self, Kind, Micros};
use crate::files;

#[derive(Clone, Copy, Debug)]
pub(super) struct Written {
    pub(super) first: Micros,
    pub(super) last: Micros,
}

/// `None` if the file is empty or missing. Without an index, its modification time is used.
pub(super) fn written(dir: &Path, stream: Stream, start: u64) -> io::Result<Option<Written>> {
    let metadata = files::if_present(fs::metadata(stream.data_files().path(dir, start)))?;
    let Some(metadata) = metadata.filter(|metadata| metadata.len() > 0) else { return Ok(None) };
    if let Some(file) = files::if_present(File::open(stream.index_files().path(dir, start)))?
        && let Some(count) = index::count(&file)?
        && let Some(first) = index::read(&file, 0)?
        && let Some((_, last)) = index::find_last(&file, count, |entry| entry.kind == Kind::Data)?
    {
        return Ok(Some(Written { first: first.time, last: last.time }));
    }
    let modified = index::micros(metadata.modified()?);
    Ok(Some(Written { first: modified, last: modified }))
}

/// Deletes the closed files of `stream` that have nothing newer than `cutoff`. Returns when the
/// oldest remaining closed file was last written.
pub(super) fn delete_closed(
    dir: &Path,
    stream: Stream,
    cutoff: Micros,
) -> io::Result<Option<Micros>> {
    let catalog = Catalog::of(dir)?;
    let [closed @ .., _newest] = catalog.starts(stream) else { return Ok(None) };
    for &start in closed {
        if let Some(kept) = written(dir, stream, start)?.filter(|times| times.last > cutoff) {
            return Ok(Some(kept.last));
        }
        Catalog::invalidate(dir)?;
        files::remove(&stream.data_files().path(dir, start))?;
        files::remove(&stream.index_files().path(dir, start))?;
    }
    Ok(None)
}
