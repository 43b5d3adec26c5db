//! How the events of hosts' journals travel through a NATS stream, so that each is read once.
//!
//! An event is identified by its journal and its *offset*, the byte of the journal just past it.
//! Its `seq` would not do, because that is reused after a power cut.
//!
//! - A host sends each journal as a series of [`Batch`]es. Its [`Outbox`] appends each by
//!   compare-and-swap, so a retry cannot double one. If NATS has lost a journal, all of the journal
//!   is sent again.
//! - A reader's [`Bookmark`] has the offset that it has reached in each journal, and so drops what
//!   is sent again. A [`Cursor`] is the short name of a bookmark.

mod batch;
mod bookmark;
mod cursor;
mod outbox;

pub use self::batch::{Batch, BatchBuilder, BatchHeader, Entry, JournalId, MAX_EVENT_BYTES, Span};
pub use self::bookmark::{Bookmark, Gap, Source, StreamExtent, StreamPlace, Trimmed, Unread};
pub use self::cursor::{Cursor, CursorError};
pub use self::outbox::{Head, Outbox};
