//! Why a request to NATS failed.

use async_nats::{RequestError, RequestErrorKind};

use crate::{Error, ErrorExt};

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum NatsError {
    /// No server could be reached, or JetStream has no leader. A write may still have been stored.
    #[error("NATS is not available: {0}")]
    Unavailable(String),
    /// The servers have lost their storage, or no operator has connected yet.
    #[error("the fleet's streams do not exist on the NATS servers")]
    NoStream,
    /// A compare-and-swap lost. Nothing was stored.
    #[error("another writer changed it first")]
    Conflict,
    /// The servers do not accept the credentials, which may have been revoked.
    #[error("NATS refused these credentials")]
    Unauthorized,
    /// Something that a retry will not cure, such as a wrong certificate or an old server.
    #[error("{0}")]
    Refused(String),
}

impl NatsError {
    /// Whether the same request may succeed later, with no action by a person.
    pub fn is_temporary(&self) -> bool {
        matches!(self, Self::Unavailable(_) | Self::NoStream | Self::Conflict)
    }
}

impl From<RequestError> for NatsError {
    fn from(error: RequestError) -> Self {
        match error.kind() {
            RequestErrorKind::TimedOut => Self::Unavailable("a request timed out".into()),
            RequestErrorKind::NoResponders => Self::Unavailable("no server answered".into()),
            RequestErrorKind::Other => Self::Unavailable(error.to_string()),
            RequestErrorKind::InvalidSubject | RequestErrorKind::MaxPayloadExceeded => {
                Self::Refused(format!("cannot send to NATS: {error}"))
            }
        }
    }
}

impl From<async_nats::jetstream::Error> for NatsError {
    fn from(error: async_nats::jetstream::Error) -> Self {
        use async_nats::jetstream::ErrorCode as Code;
        /// A cluster's answer while another write to the same subject is in flight.
        const WRITE_IN_FLIGHT: u64 = 10164;
        match error.error_code() {
            Code::STREAM_NOT_FOUND => Self::NoStream,
            Code::STREAM_WRONG_LAST_SEQUENCE | Code(WRITE_IN_FLIGHT) => Self::Conflict,
            Code::CLUSTER_NO_PEERS => Self::Unavailable(error.to_string()),
            _ if error.code() >= 500 => Self::Unavailable(error.to_string()),
            _ => Self::Refused(format!("NATS refused a request: {error}")),
        }
    }
}

impl From<NatsError> for Error {
    fn from(error: NatsError) -> Self {
        match error {
            NatsError::Unauthorized | NatsError::Refused(_) => Self::refused(error),
            _ => Self::failed(error),
        }
    }
}
