//! What commands and a running hub say on its private socket: one JSON line each way.

use std::{
    io::{self, BufRead, ErrorKind, Write},
    rc::Rc,
    time::Duration,
};

use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{UnixListener, UnixStream},
    task, time,
};
use upkeep_mcp::runtime::ACCEPT_RETRY_DELAY;
use upkeep_os::socket;

use super::{Error, registry::Registry, state_dir::StateDir};
use crate::device::ServerStatus;

const ADMIN_TIMEOUT: Duration = Duration::from_secs(30);

/// The longest request, in bytes.
const MAX_LINE: u64 = 16 << 20;

/// A request or a reply, with the version of the format.
#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    v: u32,
    body: T,
}

fn encode(body: &impl Serialize) -> String {
    serde_json::to_string(&Envelope { v: 1, body }).unwrap_or_default() + "\n"
}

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
        let (mut stream, mut line) = (socket::connect(&path)?, String::new());
        stream.set_read_timeout(Some(ADMIN_TIMEOUT))?;
        stream.write_all(encode(&order).as_bytes())?;
        io::BufReader::new(stream).read_line(&mut line)?;
        io::Result::Ok(serde_json::from_str::<Envelope<Result<HubStatus, String>>>(&line)?.body)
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

pub fn listen(dir: &StateDir) -> Result<UnixListener, Error> {
    let path = dir.socket();
    socket::bind(&path)
        .and_then(|it| it.set_nonblocking(true).and_then(|()| UnixListener::from_std(it)))
        .map_err(|cause| Error::Failed(format!("cannot listen on {}: {cause}", path.display())))
}

pub async fn accept(listener: UnixListener, registry: &Rc<Registry>) {
    loop {
        match listener.accept().await {
            Ok((stream, _)) if socket::peer_is_owner(&stream) => {
                task::spawn_local(time::timeout(ADMIN_TIMEOUT, answer(stream, registry.clone())));
            }
            Ok(_) => {}
            Err(_) => time::sleep(ACCEPT_RETRY_DELAY).await,
        }
    }
}

async fn answer(mut stream: UnixStream, registry: Rc<Registry>) -> io::Result<()> {
    let mut line = String::new();
    BufReader::new((&mut stream).take(MAX_LINE)).read_line(&mut line).await?;
    let outcome = match serde_json::from_str::<Envelope<AdminRequest>>(&line).map(|it| it.body) {
        Ok(AdminRequest::Status) => Ok(()),
        Ok(AdminRequest::Reload) => registry.reload(),
        Ok(AdminRequest::ReadTokens) => registry.read_tokens(),
        Err(_) => Err("the hub is of another release, and does not understand this one".into()),
    };
    stream.write_all(encode(&outcome.map(|()| registry.status())).as_bytes()).await
}
