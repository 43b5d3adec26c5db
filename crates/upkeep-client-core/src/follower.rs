//! [`Follower`] keeps a run's state current by reading its journal, and sleeps until that grows.

use std::path::Path;
use std::time::Duration;

use upkeep_core::{Cursor, Event, RunState};
use upkeep_os::handle::BorrowedHandle;
use upkeep_os::watch::{Watcher, Woken};
use upkeep_store::RunDir;
use upkeep_store::journal::{self, Reader};

use crate::{Error, ErrorExt, Result};

pub(crate) struct Follower {
    pub dir: RunDir,
    pub state: RunState,
    reader: Reader,
    watcher: Option<Watcher>,
    _hold: Option<upkeep_os::lock::Lock>,
}

impl Follower {
    /// Continues from `state`, which is the fold of the journal up to `offset`.
    pub fn new(dir: RunDir, (state, offset): (RunState, u64)) -> Result<Self> {
        let _hold = crate::run::hold(&dir);
        Ok(Self { reader: Reader::at(&dir, offset)?, dir, state, watcher: None, _hold })
    }

    /// As [`Self::new`], and then reads on until it reaches `cursor` or the end of the journal.
    pub fn up_to(dir: &RunDir, from: (RunState, u64), cursor: &Cursor) -> Result<Self> {
        let mut follower = Self::new(dir.clone(), from)?;
        while follower.offset() < cursor.byte() && follower.next()?.is_some() {}
        Ok(follower)
    }

    pub fn load(dir: &RunDir) -> Result<Self> {
        Self::new(dir.clone(), journal::load(dir)?)
    }

    pub fn cursor(&self) -> Cursor {
        Cursor::new(self.dir.id().clone(), self.reader.offset())
    }

    pub fn offset(&self) -> u64 {
        self.reader.offset()
    }

    pub fn is_watching(&self) -> bool {
        self.watcher.is_some()
    }

    /// Watches the journal, and drops all other watches. Read once more before sleeping.
    pub fn reset_watcher(&mut self) -> Result<()> {
        self.watcher.insert(Watcher::new()).add(&self.dir.journal()).map_err(watch_error)
    }

    pub fn next(&mut self) -> Result<Option<Event>> {
        Ok(self.reader.next()?.inspect(|event| self.state.apply(event)))
    }

    pub fn also_watch(&mut self, dir: &Path) {
        if let Some(watcher) = &mut self.watcher {
            let _ = watcher.add(dir);
        }
    }

    /// Sleeps until the journal grows, one of `also` is readable, or `timeout` passes.
    ///
    /// The first call only starts watching, and returns so that the caller reads once more.
    pub fn sleep(
        &mut self,
        timeout: Option<Duration>,
        also: &[BorrowedHandle<'_>],
    ) -> Result<Woken> {
        match &mut self.watcher {
            Some(watcher) => watcher.wait(timeout, also).map_err(watch_error),
            None => self.reset_watcher().map(|()| Woken::default()),
        }
    }
}

pub(crate) fn watch_error(cause: std::io::Error) -> Error {
    Error::failed(format!("cannot watch the journal: {cause}"))
}
