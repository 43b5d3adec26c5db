//! The names of a fleet's streams and subjects, and which of them a host may use.
//!
//! Every subject starts with `upkeep.FLEET`, and each of a host's own has its name in a fixed place.

use upkeep_core::RunId;
use upkeep_fleet_model::{FleetId, HostName};

use super::StreamKind;

#[derive(Debug, Clone, Copy)]
pub struct Subjects(pub FleetId);

/// The subjects that a NATS user may use. A host may also answer each query that it receives.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Permissions {
    pub publish: Vec<String>,
    pub subscribe: Vec<String>,
}

/// A name as one token of a subject, where `.` separates tokens. No name contains `~`.
fn token(name: &str) -> String {
    name.replace('.', "~")
}

/// The name in the token of `subject` that follows `upkeep.FLEET.KIND` and `skipped` more tokens.
pub fn name_in(subject: &str, skipped: usize) -> Option<String> {
    subject.split('.').nth(3 + skipped).map(|token| token.replace('~', "."))
}

impl Subjects {
    fn subject(self, kind: &str, names: &[&str]) -> String {
        let tokens = Vec::from_iter(names.iter().map(|name| token(name)));
        format!("upkeep.{}.{kind}.{}", self.0, tokens.join("."))
    }

    pub fn stream_name(self, kind: StreamKind) -> String {
        match kind {
            StreamKind::Artifacts => format!("OBJ_{}", self.bucket()),
            _ => format!("upkeep_{}_{}s", self.0, kind.token()),
        }
    }

    /// The object store that holds the artifacts.
    pub fn bucket(self) -> String {
        format!("upkeep_{}", self.0)
    }

    /// Matches every subject of a stream.
    pub fn all(self, kind: StreamKind) -> String {
        match kind {
            StreamKind::Artifacts => format!("$O.{}.>", self.bucket()),
            _ => self.subject(kind.token(), &[">"]),
        }
    }

    /// Matches the notices, without a body, that NATS sends once it has stored a message of `kind`.
    pub fn stored(self, kind: StreamKind) -> String {
        self.subject("stored", &[kind.token(), ">"])
    }

    /// An operator's signed record. `name` may be `*`.
    pub fn record(self, kind: &str, name: &str) -> String {
        self.subject("record", &[kind, name])
    }

    pub fn order(self, host: &HostName, project: &RunId) -> String {
        self.subject("order", &[host.as_str(), "project", project.as_str()])
    }

    /// Matches the orders to a host.
    pub fn orders(self, host: &HostName) -> String {
        self.subject("order", &[host.as_str(), "project", "*"])
    }

    /// The list of the projects for which a host has an order. A host cannot list subjects.
    pub fn order_index(self, host: &HostName) -> String {
        self.subject("order", &[host.as_str(), "index"])
    }

    pub fn report(self, host: &HostName) -> String {
        self.subject("host", &[host.as_str(), "report"])
    }

    /// Matches every host's report.
    pub fn reports(self) -> String {
        self.subject("host", &["*", "report"])
    }

    /// Where a host records that it has used the invite with this `user_key`.
    pub fn claim(self, host: &HostName, user_key: &str) -> String {
        self.subject("host", &[host.as_str(), "claim", user_key])
    }

    /// The events of one journal. `home` is the id of the host's `UPKEEP_HOME`.
    pub fn events(self, host: &HostName, home: &str, run: &RunId) -> String {
        self.subject("event", &[host.as_str(), home, run.as_str()])
    }

    /// Where a host answers questions, such as for its logs. No stream keeps these.
    pub fn query(self, host: &HostName) -> String {
        self.subject("query", &[host.as_str()])
    }

    /// The prefix of the subjects at which a host gets replies.
    pub fn inbox(self, host: &HostName) -> String {
        format!("_INBOX_{}_{}", self.0, token(host.as_str()))
    }

    /// Matches a host's subjects in the stream of orders, hosts or events.
    pub fn of_host(self, kind: StreamKind, host: &HostName) -> String {
        self.subject(kind.token(), &[host.as_str(), ">"])
    }

    /// A host's own subjects, and reading the artifacts.
    pub fn host_permissions(self, host: &HostName) -> Permissions {
        let own = |kind| self.of_host(kind, host);
        // This form of a direct get has the subject in its own, where permissions can limit it.
        let get =
            |kind, subject| format!("$JS.API.DIRECT.GET.{}.{subject}", self.stream_name(kind));
        Permissions {
            publish: vec![
                own(StreamKind::Hosts),
                own(StreamKind::Events),
                get(StreamKind::Hosts, own(StreamKind::Hosts)),
                get(StreamKind::Events, own(StreamKind::Events)),
                get(StreamKind::Orders, own(StreamKind::Orders)),
                get(StreamKind::Records, self.record("member", host.as_str())),
                get(StreamKind::Artifacts, self.all(StreamKind::Artifacts)),
                format!("$JS.API.DIRECT.GET.{}", self.stream_name(StreamKind::Artifacts)),
            ],
            subscribe: vec![self.orders(host), self.query(host), format!("{}.>", self.inbox(host))],
        }
    }
}
