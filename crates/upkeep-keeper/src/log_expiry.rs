//! Applying `log.max_age` to an instance that has no keeper to do it.

use std::io;
use std::path::Path;
use std::time::{Duration, SystemTime};

use upkeep_os::lock::Lock;
use upkeep_store::log::Writer;

use crate::names::{LOCK, LOG};
use crate::record;

/// Deletes the output that is older than the `max_age` that the instance last ran with. Returns how
/// soon to call this again, or `None` if nothing more can expire.
pub fn expire_log(dir: &Path) -> io::Result<Option<Duration>> {
    let max_age = record::read(dir)?.and_then(|record| record.log.max_age);
    if max_age.is_none() {
        return Ok(None);
    }
    // A log has only one writer. A running keeper expires output itself, but may be gone by the
    // next call.
    let Some(_lock) = Lock::try_acquire(dir.join(LOCK))? else {
        return Ok(max_age.map(|age| age / 2));
    };
    // A keeper may have come and gone with other limits before the lock was taken.
    let Some(record) = record::read(dir)? else { return Ok(None) };
    Writer::open(&dir.join(LOG), record.log).expire(SystemTime::now())
}
