//! All that the fleet asks of NATS: a [`Connection`], and five [`Stream`]s whose names and subjects
//! are in [`Subjects`].
//!
//! The fleet makes no JetStream consumers. A host's permissions cannot limit what a consumer reads,
//! and each would cost the cluster some state. Streams are read with direct gets instead, and a
//! plain subscription says when to read.

pub mod codec;
mod connection;
mod error;
mod layout;
mod stream;
mod subjects;

pub use self::connection::{Connection, Role};
pub(crate) use self::connection::{OLDEST_SERVER, old_server_message};
pub use self::error::NatsError;
pub use self::layout::{EVENT_RETENTION, StreamKind};
pub use self::stream::{Expect, Stored, Stream, StreamInfo};
pub use self::subjects::{Permissions, Subjects, name_in};
