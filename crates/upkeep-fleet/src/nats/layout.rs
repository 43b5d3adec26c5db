//! A fleet's five streams, and how each is configured.

use std::time::Duration;

use async_nats::jetstream::stream::{Config, DiscardPolicy, Republish, StorageType};

use super::Subjects;

/// How long NATS keeps an event. Each host's journal has its own limits.
pub const EVENT_RETENTION: Duration = Duration::from_secs(7 * 24 * 60 * 60);

const MAX_EVENT_BYTES: i64 = 1 << 30;

/// The key in a stream's metadata of [`super::StreamInfo::id`].
pub(super) const ID_KEY: &str = "upkeep.id";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StreamKind {
    /// The latest of each signed record: members, rollouts and histories.
    Records,
    /// The latest order for each host and project.
    Orders,
    /// The latest report of each host, and its claim to its invite.
    Hosts,
    Events,
    /// An object store.
    Artifacts,
}

impl StreamKind {
    pub const ALL: [Self; 5] =
        [Self::Records, Self::Orders, Self::Hosts, Self::Events, Self::Artifacts];

    /// What follows `upkeep.FLEET` in the stream's subjects.
    pub(super) fn token(self) -> &'static str {
        match self {
            Self::Records => "record",
            Self::Orders => "order",
            Self::Hosts => "host",
            Self::Events => "event",
            Self::Artifacts => "artifact",
        }
    }

    pub(super) fn config(self, subjects: Subjects, replicas: usize, id: String) -> Config {
        let common = Config {
            name: subjects.stream_name(self),
            subjects: vec![subjects.all(self)],
            storage: StorageType::File,
            num_replicas: replicas,
            allow_direct: true,
            metadata: [(ID_KEY.into(), id)].into(),
            ..Config::default()
        };
        let (source, destination) = (subjects.all(self), subjects.stored(self));
        let republish = Some(Republish { source, destination, headers_only: true });
        match self {
            Self::Orders => Config { max_messages_per_subject: 1, ..common },
            Self::Records | Self::Hosts => {
                Config { max_messages_per_subject: 1, republish, ..common }
            }
            Self::Events => {
                Config { max_age: EVENT_RETENTION, max_bytes: MAX_EVENT_BYTES, republish, ..common }
            }
            Self::Artifacts => Config {
                subjects: ["C", "M"]
                    .map(|part| format!("$O.{}.{part}.>", subjects.bucket()))
                    .into(),
                discard: DiscardPolicy::New,
                allow_rollup: true,
                ..common
            },
        }
    }
}
