//! A run's journal: its events as JSON lines, from which its state is computed.
//!
//! The lines are spread over segment files, each named after the byte offset at which it starts. An
//! offset always means the same place. Trimming deletes whole segments and renumbers nothing. If
//! events that a reader has seen may have been lost, the writer leaves a gap in the offsets rather
//! than reuse them.

mod layout;
mod load;
mod reader;
mod segment;
mod snapshot;
mod sync;
mod unsynced;
mod writer;

pub(crate) use layout::first_segment;
pub use layout::{KEEP_SEGMENTS, MAX_LINE, RESERVE, SEGMENT_SIZE, segments};
pub use load::{CheckReport, check, end, load};
pub use reader::{ReadError, Reader};
pub use sync::{SyncJob, Synced};
pub use writer::{AppendError, Writer};
