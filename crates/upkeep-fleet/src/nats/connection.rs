//! A connection to a fleet's NATS servers, which reconnects by itself.

use std::time::Duration;

use async_nats::connection::State;
use async_nats::{Client, ConnectError, ConnectErrorKind, ConnectOptions, Subscriber};
use futures_util::future::join_all;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use upkeep_fleet_model::HostName;

use super::{NatsError, Stream, StreamKind, Subjects};
use crate::settings::Settings;

pub(crate) const OLDEST_SERVER: (i64, i64, i64) = (2, 12, 3);

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

/// The client gives up a connection after three pings with no answer.
const PING_INTERVAL: Duration = Duration::from_secs(4);

const FIRST_RECONNECT_DELAY: Duration = Duration::from_millis(100);
const MAX_RECONNECT_DELAY: Duration = Duration::from_secs(3);

/// Subscriptions only say when to read a stream, so messages beyond these are dropped.
const SUBSCRIPTION_CAPACITY: usize = 256;

#[derive(Debug, Clone, Copy)]
pub enum Role<'a> {
    Operator,
    Host(&'a HostName),
}

/// Clones share one connection.
#[derive(Debug, Clone)]
pub struct Connection {
    pub client: Client,
    pub subjects: Subjects,
}

impl Connection {
    /// Tries each server once. `credentials` is the text of a NATS `.creds` file, and is empty for
    /// servers that ask for none.
    pub async fn open(
        settings: &Settings,
        credentials: &str,
        role: Role<'_>,
    ) -> Result<Self, NatsError> {
        let subjects = Subjects(settings.id);
        let mut options = ConnectOptions::new()
            .connection_timeout(CONNECT_TIMEOUT)
            .request_timeout(Some(REQUEST_TIMEOUT))
            .ping_interval(PING_INTERVAL)
            .subscription_capacity(SUBSCRIPTION_CAPACITY)
            .reconnect_delay_callback(reconnect_delay)
            // A cluster announces its servers by addresses that their certificates may lack.
            .ignore_discovered_servers();
        options = match role {
            Role::Operator => options.name("upkeep operator"),
            Role::Host(host) => {
                options.name(format!("upkeep {host}")).custom_inbox_prefix(subjects.inbox(host))
            }
        };
        if !credentials.is_empty() {
            let invalid = |cause| NatsError::Refused(format!("bad NATS credentials: {cause}"));
            options = options.credentials(credentials).map_err(invalid)?;
        }
        if settings.tls {
            options = options.require_tls(true).tls_client_config(tls_config(settings)?);
        }
        let client = match options.clone().connect(settings.servers.as_slice()).await {
            Ok(client) => client,
            Err(error) => return Err(best_cause(&error, &options, &settings.servers).await),
        };
        let connection = Self { client, subjects };
        connection.check_server()?;
        Ok(connection)
    }

    pub fn stream(&self, kind: StreamKind) -> Stream {
        Stream::new(self.clone(), kind)
    }

    /// Messages may be missed, as during a reconnect, so the subscriber must also read now and then.
    pub async fn subscribe(&self, subject: String) -> Result<Subscriber, NatsError> {
        self.ready()?;
        self.client.subscribe(subject).await.map_err(|it| NatsError::Unavailable(it.to_string()))
    }

    /// Fails while the client is reconnecting. It would queue a request, and send it too late.
    pub fn ready(&self) -> Result<(), NatsError> {
        if self.client.connection_state() != State::Connected {
            return Err(NatsError::Unavailable("the connection was lost".into()));
        }
        self.check_server()
    }

    /// Checks the server that is connected now, which can change at each reconnect.
    fn check_server(&self) -> Result<(), NatsError> {
        let (major, minor, patch) = OLDEST_SERVER;
        let server = self.client.server_info();
        if !self.client.is_server_compatible(major, minor, patch) {
            return Err(NatsError::Refused(old_server_message(&server.version)));
        }
        if !server.jetstream {
            return Err(NatsError::Refused("the NATS server does not have JetStream on".into()));
        }
        Ok(())
    }
}

pub(crate) fn old_server_message(version: &str) -> String {
    let (major, minor, patch) = OLDEST_SERVER;
    format!(
        "the NATS server is version {version}, and a fleet needs {major}.{minor}.{patch} or later: \
         earlier versions can lose writes that they have acknowledged"
    )
}

/// Doubles up to a limit. It is partly random, so that a thousand hosts do not come back at once.
fn reconnect_delay(attempt: usize) -> Duration {
    let Some(doublings) = attempt.checked_sub(2) else { return Duration::ZERO };
    let delay = (FIRST_RECONNECT_DELAY * (1 << doublings.min(8))).min(MAX_RECONNECT_DELAY);
    delay.mul_f64(0.5 + fastrand::f64() / 2.0)
}

fn tls_config(settings: &Settings) -> Result<ClientConfig, NatsError> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match &settings.ca {
        Some(pem) => CertificateDer::pem_slice_iter(pem.as_bytes()).flatten().collect(),
        None => upkeep_http::tls::roots(&|name| std::env::var(name).ok()),
    });
    if roots.is_empty() {
        return Err(NatsError::Refused("there is no CA certificate to check NATS with".into()));
    }
    let builder = upkeep_http::tls::client().map_err(|it| NatsError::Refused(it.to_string()))?;
    Ok(builder.with_root_certificates(roots).with_no_client_auth())
}

/// The client gives only the error of the server that it tried last. If that server is down,
/// another may have a cause that waiting will not cure, such as a wrong certificate.
async fn best_cause(
    last: &ConnectError,
    options: &ConnectOptions,
    servers: &[String],
) -> NatsError {
    let cause = connect_error(last, servers);
    if !cause.is_temporary() || servers.len() == 1 {
        return cause;
    }
    let mut attempts = Vec::new();
    for server in servers {
        attempts.push(async move {
            let error = options.clone().connect(server.as_str()).await.err()?;
            Some(connect_error(&error, std::slice::from_ref(server)))
        });
    }
    // `None` means that a server has just come back, so that the next attempt may work.
    let causes: Option<Vec<_>> = join_all(attempts).await.into_iter().collect();
    causes.into_iter().flatten().find(|cause| !cause.is_temporary()).unwrap_or(cause)
}

fn connect_error(error: &ConnectError, servers: &[String]) -> NatsError {
    let servers = upkeep_text::list(servers);
    match error.kind() {
        ConnectErrorKind::Authentication | ConnectErrorKind::AuthorizationViolation => {
            NatsError::Unauthorized
        }
        _ if is_certificate_error(error) => NatsError::Refused(format!(
            "the certificate of {servers} is not one that this fleet's CA has issued for that \
             address: {error}"
        )),
        ConnectErrorKind::ServerParse | ConnectErrorKind::Configuration => {
            NatsError::Refused(format!("cannot connect to {servers}: {error}"))
        }
        _ => NatsError::Unavailable(format!("cannot connect to {servers}: {error}")),
    }
}

fn is_certificate_error(error: &ConnectError) -> bool {
    let first: &(dyn std::error::Error + 'static) = error;
    let causes = std::iter::successors(Some(first), |cause| cause.source());
    let mut tls_errors = causes
        .filter_map(|cause| cause.downcast_ref::<std::io::Error>()?.get_ref()?.downcast_ref());
    tls_errors.any(|cause: &rustls::Error| matches!(cause, rustls::Error::InvalidCertificate(_)))
}
