//! What commands and a running hub say on its private socket: one JSON line each way.

use std::{
    io::{self, ErrorKind},
    rc::Rc,
    time::Duration,
};

use serde::{Deserialize, Serialize};
use tokio::{task, time};
use upkeep_ipc::{AsyncConnection, Connection, Versioned};
use upkeep_mcp::runtime::ACCEPT_RETRY_DELAY;
use upkeep_os::{
    async_io::{AsyncLocalListener, AsyncLocalStream},
    socket::LocalStream,
};

use super::{Error, registry::Registry, state_dir::StateDir};
use crate::device::ServerStatus;

const ADMIN_TIMEOUT: Duration = Duration::from_secs(30);

const VERSION: u32 = 1;

/// The longest message, in bytes.
const MAX_LINE: usize = 16 << 20;

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum AdminRequest {
    Status,
    Reload,
    /// Leave the config, which someone may be in the middle of changing.
    ReadTokens,
}

/// What a running hub sees.
#[derive(Debug, Serialize, Deserialize)]
pub struct HubStatus {
    /// Where it listens.
    pub url: String,
    /// Those in its config.
    pub devices: Vec<DeviceStatus>,
    /// The same.
    pub clients: Vec<ClientStatus>,
}

/// One `[device.NAME]`.
#[derive(Debug, Serialize, Deserialize)]
pub struct DeviceStatus {
    /// Its name.
    pub name: String,
    /// Whether it has a token.
    pub has_token: bool,
    /// Whether it has a link.
    pub connected: bool,
    /// What it said of itself on that.
    pub hostname: Option<String>,
    /// The same.
    pub os: Option<String>,
    /// The same.
    pub version: Option<String>,
    /// Its servers.
    pub servers: Vec<ServerStatus>,
}

/// One `[client.NAME]`.
#[derive(Debug, Serialize, Deserialize)]
pub struct ClientStatus {
    /// Its name.
    pub name: String,
    /// Whether it has a token.
    pub has_token: bool,
}

/// `None` if no hub runs.
pub fn send(dir: &StateDir, order: AdminRequest) -> Result<Option<HubStatus>, Error> {
    let path = dir.socket();
    let exchange = || {
        let mut connection = Connection::new(LocalStream::connect(&path)?, MAX_LINE);
        connection.stream().set_read_timeout(Some(ADMIN_TIMEOUT))?;
        connection.send(&Versioned { v: VERSION, body: order })?;
        io::Result::Ok(connection.receive::<Versioned<Result<HubStatus, String>>>()?.body)
    };
    match exchange() {
        Ok(reply) => reply.map(Some).map_err(Error::Refused),
        Err(it) if [ErrorKind::NotFound, ErrorKind::ConnectionRefused].contains(&it.kind()) => {
            Ok(None)
        }
        Err(cause) => {
            Err(Error::Failed(format!("the hub does not answer at {}: {cause}", path.display())))
        }
    }
}

pub fn listen(dir: &StateDir) -> Result<AsyncLocalListener, Error> {
    let path = dir.socket();
    AsyncLocalListener::bind(&path)
        .map_err(|cause| Error::Failed(format!("cannot listen on {}: {cause}", path.display())))
}

pub async fn accept(listener: AsyncLocalListener, registry: &Rc<Registry>) {
    loop {
        match listener.accept().await {
            Ok(stream) if stream.peer_is_owner() => {
                task::spawn_local(time::timeout(ADMIN_TIMEOUT, answer(stream, registry.clone())));
            }
            Ok(_) => {}
            Err(_) => time::sleep(ACCEPT_RETRY_DELAY).await,
        }
    }
}

async fn answer(stream: AsyncLocalStream, registry: Rc<Registry>) -> io::Result<()> {
    let mut connection = AsyncConnection::new(stream, MAX_LINE);
    let outcome = match connection.receive::<Versioned<AdminRequest>>().await.map(|it| it.body) {
        Ok(AdminRequest::Status) => Ok(()),
        Ok(AdminRequest::Reload) => registry.reload(),
        Ok(AdminRequest::ReadTokens) => registry.read_tokens(),
        Err(_) => Err("the hub is of another release, and does not understand this one".into()),
    };
    Ok(connection
        .send(&Versioned { v: VERSION, body: outcome.map(|()| registry.status()) })
        .await?)
}
