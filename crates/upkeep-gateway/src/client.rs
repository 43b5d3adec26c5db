//! How `upkeep serve`, `tunnel` and `mcp connect` talk to the *gateway*, the process that serves
//! HTTP and MCP. This starts a gateway if none is running, and replaces a gateway that is too old.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{env, thread};

use upkeep_client::Client;
use upkeep_client_core::hosting;
use upkeep_core::{NodeName, RunId, StartMode};
use upkeep_ipc::{Connection, Versioned};
use upkeep_mcp::connect::{ConnectRequest, Gateway};
use upkeep_os::socket::LocalStream;
use upkeep_store::{Home, gateway};
use upkeep_tunnel::device::{Login, Settings, TunnelStatus, stop_hub_commands};

use crate::error::{Error, Result};
use crate::service;
use crate::wire::{self, ListenerInfo, Reply, Request};

/// How long the gateway has to start and reply. The daemon replaces a hung gateway much sooner.
const TIMEOUT: Duration = Duration::from_secs(60);

/// The delay between attempts, as when the previous gateway is still exiting.
const RETRY_DELAY: Duration = Duration::from_millis(20);

/// How long a running gateway may be unreachable before it is asked to recreate its socket.
const SOCKET_TIMEOUT: Duration = Duration::from_millis(500);

/// Talks to the gateway of one home. Every method blocks.
#[derive(Debug, Clone)]
pub struct GatewayClient {
    client: Client,
    program: PathBuf,
}

impl GatewayClient {
    pub fn new(client: Client) -> Result<Self> {
        // Ask now: once an upgrade has replaced the binary, the OS no longer gives its path.
        Ok(Self { client, program: env::current_exe().map_err(Error::OwnPath)? })
    }

    /// Opens the HTTP listener, at `listen` or else at its last address. `fleet` is a fleet's folder.
    pub fn serve(
        &self,
        listen: Option<SocketAddr>,
        no_auth: bool,
        fleet: Option<PathBuf>,
    ) -> Result<ListenerInfo> {
        let request = match fleet {
            Some(fleet) => Request::ServeFleet { listen, no_auth, fleet },
            None => Request::Serve { listen, no_auth },
        };
        match self.request(&request)? {
            Reply::Serving(listener) => Ok(listener),
            _ => Err(Error::Incompatible),
        }
    }

    /// Closes the HTTP listener, and returns whether it was open.
    pub fn stop_serving(&self) -> Result<bool> {
        let stored_is_on = self.settings()?.map(|settings| settings.is_on);
        // A gateway keeps listening even if its settings file was deleted.
        if !stored_is_on.unwrap_or_else(|| service::is_running(&self.client)) {
            return Ok(false);
        }
        let was_listening = !matches!(self.request(&Request::Unserve)?, Reply::NothingToDo);
        Ok(was_listening || stored_is_on == Some(true))
    }

    pub fn last_address(&self) -> Result<Option<SocketAddr>> {
        Ok(self.settings()?.map(|settings| settings.listen))
    }

    /// Has the gateway store `login`, and keep a tunnel open to the remote hub that it names. Only
    /// a hub with `--trust-hub` may run its own commands here, so otherwise those are stopped.
    pub fn log_in(&self, login: Login) -> Result<TunnelStatus> {
        let is_trusting = login.trust.is_some();
        let status = into_status(self.request(&Request::Login(login))?)?;
        if !is_trusting {
            stop_hub_commands(&self.client)?;
        }
        Ok(status)
    }

    /// Closes the tunnel and stops the servers it started. Returns whether there was a tunnel.
    pub fn log_out(&self) -> Result<bool> {
        // A gateway keeps its tunnel open even if the login file was deleted.
        if matches!(Settings::read(&self.home()), Ok(None)) && !service::is_running(&self.client) {
            return Ok(false);
        }
        let had_tunnel = !matches!(self.request(&Request::Logout)?, Reply::NothingToDo);
        if had_tunnel {
            stop_hub_commands(&self.client)?;
        }
        Ok(had_tunnel)
    }

    /// The tunnel's status. If no gateway is running, this does not start one.
    pub fn tunnel_status(&self) -> Result<TunnelStatus> {
        let login = Settings::read(&self.home())?;
        let is_socket_deleted = |cause: &io::Error| {
            cause.kind() == ErrorKind::NotFound && service::is_running(&self.client)
        };
        let reply = match self.exchange(&Request::TunnelStatus) {
            Ok((_, Reply::NotUnderstood)) => self.request(&Request::TunnelStatus)?,
            Ok((_, reply)) => reply,
            Err(cause) if is_socket_deleted(&cause) => self.request(&Request::TunnelStatus)?,
            Err(cause) if is_gone(&cause) => return Ok(TunnelStatus::not_running(login.as_ref())),
            Err(cause) => return Err(Error::Connect(self.home().gateway_socket(), cause)),
        };
        into_status(reply)
    }

    fn home(&self) -> Home {
        Home::at(self.client.home())
    }

    fn settings(&self) -> Result<Option<gateway::Settings>> {
        gateway::read(&self.home()).map_err(Error::ReadSettings)
    }

    fn request(&self, request: &Request) -> Result<Reply> {
        self.open(request).map(|(_, reply)| reply)
    }

    /// Sends `request`, and starts or replaces the gateway until a gateway replies.
    fn open(&self, request: &Request) -> Result<(LocalStream, Reply)> {
        let (began, mut delay, mut is_replaced) = (Instant::now(), Duration::ZERO, false);
        let mut running_since: Option<Instant> = None;
        while began.elapsed() < TIMEOUT {
            let mode = match self.exchange(request) {
                Ok((_, Reply::Failed { message })) => return Err(Error::Reported(message)),
                Ok((_, Reply::NotUnderstood)) if is_replaced => return Err(Error::Incompatible),
                Ok((_, Reply::NotUnderstood)) => StartMode::Restart,
                Ok(replied) => return Ok(replied),
                Err(cause) if cause.kind() == ErrorKind::PermissionDenied => {
                    return Err(Error::Connect(self.home().gateway_socket(), cause));
                }
                Err(_) => {
                    if running_since.take_if(|since| since.elapsed() > SOCKET_TIMEOUT).is_some()
                        && let Some(run) = service::run(&self.client)
                    {
                        // On HUP the gateway recreates its files. The next attempt shows if it has.
                        let _ = run.signal(&service::node_name().into(), "HUP");
                    }
                    StartMode::Start
                }
            };
            thread::sleep(std::mem::replace(&mut delay, RETRY_DELAY));
            is_replaced |= mode == StartMode::Restart;
            let not_utf8 = || Error::OwnPath(io::Error::other("it is not valid UTF-8"));
            service::start(&self.client, self.program.to_str().ok_or_else(not_utf8)?, mode)?;
            running_since.get_or_insert_with(Instant::now);
        }
        Err(Error::Timeout)
    }

    fn exchange(&self, request: &Request) -> io::Result<(LocalStream, Reply)> {
        let stream = LocalStream::connect(self.home().gateway_socket())?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        stream.set_write_timeout(Some(TIMEOUT))?;
        let mut connection = Connection::new(stream, wire::MAX_LINE);
        connection.send(&wire::envelope(request))?;
        // MCP messages may follow the reply.
        let reply = match connection.receive_unbuffered::<Versioned<Reply>>() {
            Err(upkeep_ipc::Error::Malformed) => Reply::NotUnderstood,
            envelope => envelope?.body,
        };
        Ok((connection.into_stream(), reply))
    }
}

impl Gateway for GatewayClient {
    type Error = Error;

    fn connect(&self, request: ConnectRequest) -> Result<LocalStream> {
        self.open(&Request::Connect(request)).map(|(stream, _)| stream)
    }

    /// Unlike `connect`, starts no gateway, and gives up on a server that the user has stopped.
    fn reconnect(&self, request: ConnectRequest) -> Option<LocalStream> {
        let instance = request.replaces.clone().unwrap_or_else(|| request.node.clone().into());
        if !hosting::may_resume(&self.client, &request.run, &instance) {
            return None;
        }
        let (stream, reply) = self.exchange(&Request::Connect(request)).ok()?;
        matches!(reply, Reply::Done).then_some(stream)
    }

    /// Reports that this client has tried to register the server with the daemon again, as asked.
    fn offered(&self, run: RunId, node: NodeName) -> Result<()> {
        self.request(&Request::Offered { run, node }).map(drop)
    }
}

/// Whether the error means that no gateway is listening, or that it has just exited.
fn is_gone(cause: &io::Error) -> bool {
    use ErrorKind::{BrokenPipe, ConnectionRefused, ConnectionReset, NotFound, UnexpectedEof};
    matches!(
        cause.kind(),
        NotFound | ConnectionRefused | ConnectionReset | BrokenPipe | UnexpectedEof
    )
}

fn into_status(reply: Reply) -> Result<TunnelStatus> {
    match reply {
        Reply::Tunnel(status) => Ok(status),
        Reply::Failed { message } => Err(Error::Reported(message)),
        _ => Err(Error::Incompatible),
    }
}
