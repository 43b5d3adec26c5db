//! The main loop of the *gateway*, the service that serves HTTP, MCP and the tunnel. It answers its
//! local socket, recreates its files on SIGHUP, and asks the daemon to stop it once it is idle.

use std::cell::RefCell;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use serde_json::Value;
use tokio::io::AsyncReadExt;
use tokio::{task, time};
use upkeep_client::Client;
use upkeep_client_core::{ClientExt, Principal};
use upkeep_ipc::{AsyncConnection, Versioned};
use upkeep_mcp::hosting::{Servers, StdioClient};
use upkeep_mcp::runtime::{self, Activity, accept_from_owner, blocking};
use upkeep_os::async_io::{AsyncLocalListener, AsyncLocalStream, SignalReceiver};
use upkeep_os::daemon;
use upkeep_os::fs::{current_path, is_still_at};
use upkeep_os::lock::Lock;
use upkeep_os::sd_notify::Notifier;
use upkeep_os::signal::Signal;
use upkeep_store::Home;
use upkeep_tunnel::device::Tunnel;

use crate::error::{Error, Result};
use crate::listener::Listener;
use crate::service;
use crate::wire::{self, Reply, Request};

const IDLE_TIMEOUT: Duration = Duration::from_secs(5);

/// How long a client has to send its request after connecting.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

/// How often the gateway tells the daemon's watchdog that its event loop is alive.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(2);

struct Gateway {
    client: Client,
    activity: Activity,
    servers: Rc<Servers>,
    http: Listener,
    tunnel: Tunnel,
    lock: RefCell<Lock>,
}

/// Runs as the gateway of `UPKEEP_HOME` (the home, or state folder) until the daemon stops it.
pub fn main() -> Result<()> {
    daemon::set_name(c"upkeep-gateway");
    daemon::raise_open_file_limit();
    let client = Client::from_env()?;
    let home = Home::at(client.home());
    let failed = |cause| Error::Listen(home.gateway_socket(), cause);
    let lock = Lock::try_acquire(home.gateway_lock()).map_err(failed)?;
    let lock = lock.ok_or(Error::AlreadyRunning)?.into();
    runtime::run(async {
        let (client, activity) = (client.on_behalf_of(Principal::Upkeep), Activity::default());
        let servers = Servers::new(client.clone(), activity.clone());
        let http = Listener::new(client.clone(), activity.clone(), servers.clone());
        let tunnel = Tunnel::resume(client.clone(), activity.clone());
        Rc::new(Gateway { client, activity, servers, http, tunnel, lock }).run(&home).await
    })
    .flatten()
    .map_err(failed)
}

impl Gateway {
    async fn run(self: Rc<Self>, home: &Home) -> io::Result<()> {
        let mut hangup = SignalReceiver::new(Signal::HUP)?;
        self.http.resume().await.unwrap_or_else(log);
        task::spawn_local(send_heartbeats());
        loop {
            let listener = AsyncLocalListener::bind(home.gateway_socket())?;
            Notifier::from_env().ready();
            tokio::select! {
                biased;
                never = self.accept(listener) => never,
                // A client found the socket missing. Other files may have been deleted too.
                _ = hangup.recv() => {
                    if let Some(lock) = Lock::try_acquire(home.gateway_lock())? {
                        self.lock.replace(lock);
                    }
                    self.http.restore_settings().await.unwrap_or_else(log);
                    self.tunnel.restore_login().await;
                    continue;
                }
                () = self.activity.idle_for(IDLE_TIMEOUT) => {}
            }
            // The socket is now closed, so a client that arrives starts the next gateway.
            if self.request_own_stop().await {
                time::sleep(IDLE_TIMEOUT).await;
            }
        }
    }

    /// Asks the daemon to stop this process, so that the exit raises no alarm. True if it agreed.
    /// With no daemon the gateway stays up, or the next daemon would report its absence as a crash.
    async fn request_own_stop(&self) -> bool {
        let client = self.client.clone();
        let stop = move || {
            let run = service::run(&client)?;
            client.daemon().ok().filter(|daemon| daemon.running)?;
            run.stop(&[service::node_name().into()]).ok()
        };
        blocking(move || stop().is_some()).await
    }

    /// Whether upkeep's state folder has moved: the lock file still exists, but at another path.
    fn has_home_moved(&self) -> bool {
        let (lock, path) = (self.lock.borrow(), Home::at(self.client.home()).gateway_lock());
        !is_still_at(&*lock, &path) && current_path(&*lock).is_some()
    }

    async fn accept(self: &Rc<Self>, listener: AsyncLocalListener) {
        loop {
            let stream = accept_from_owner(&listener).await;
            let (gateway, busy) = (self.clone(), self.activity.busy());
            task::spawn_local(async move {
                // An error means that the client is gone, so there is nobody to tell.
                let _ = gateway.handle_connection(stream).await;
                drop(busy);
            });
        }
    }

    async fn handle_connection(&self, stream: AsyncLocalStream) -> io::Result<()> {
        let mut connection = AsyncConnection::new(stream, wire::MAX_LINE);
        let envelope =
            time::timeout(REQUEST_TIMEOUT, connection.receive::<Versioned<Value>>()).await?;
        let envelope = envelope.ok().filter(|envelope| envelope.v <= wire::VERSION);
        let request = envelope.and_then(|envelope| serde_json::from_value(envelope.body).ok());
        let (reply, client) = match request.filter(|_| !self.has_home_moved()) {
            // This reply makes the client start a new gateway, with the home's current path.
            None => (Reply::NotUnderstood, None),
            Some(request) => self
                .answer(request)
                .await
                .unwrap_or_else(|error| (Reply::Failed { message: error.to_string() }, None)),
        };
        connection.send(&wire::envelope(reply)).await?;
        if let Some(client) = client {
            let (mut stream, read_ahead) = connection.into_parts();
            let (reader, writer) = stream.split();
            client.serve(read_ahead.as_slice().chain(reader), writer).await;
        }
        Ok(())
    }

    /// Returns the reply, and the MCP client that the connection is to serve after it, if any.
    async fn answer(&self, request: Request) -> Result<(Reply, Option<StdioClient>)> {
        let done_if = |has_changed| if has_changed { Reply::Done } else { Reply::NothingToDo };
        let reply = match request {
            Request::Connect(request) => {
                return Ok((Reply::Done, Some(self.servers.accept(request).await?)));
            }
            Request::Offered { run, node } => {
                self.servers.offered(run, node);
                Reply::Done
            }
            Request::Serve { listen, no_auth } => {
                Reply::Serving(self.http.open(listen, no_auth, None).await?)
            }
            Request::ServeFleet { listen, no_auth, fleet } => {
                Reply::Serving(self.http.open(listen, no_auth, Some(fleet)).await?)
            }
            Request::Unserve => done_if(self.http.close().await?),
            Request::Login(login) => Reply::Tunnel(self.tunnel.log_in(login).await?),
            Request::Logout => done_if(self.tunnel.log_out().await?),
            Request::TunnelStatus => Reply::Tunnel(self.tunnel.status().await?),
        };
        Ok((reply, None))
    }
}

fn log(error: Error) {
    eprintln!("{error}");
}

async fn send_heartbeats() {
    let notifier = Notifier::from_env();
    loop {
        notifier.ping_watchdog();
        time::sleep(HEARTBEAT_INTERVAL).await;
    }
}
