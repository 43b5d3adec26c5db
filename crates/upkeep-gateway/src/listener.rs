//! The HTTP listener of `upkeep serve`: opening, moving and closing it, and keeping its address and
//! tokens in `gateway.json`. The requests themselves go to `dispatch`.

use std::cell::Cell;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::sync::Mutex;
use tokio::task::{self, JoinHandle, JoinSet};
use tokio::time;
use upkeep_client::Client;
use upkeep_mcp::http::{self, ServerDirectory};
use upkeep_mcp::runtime::{ACCEPT_RETRY_DELAY, Activity};
use upkeep_os::random;
use upkeep_store::gateway::Settings;
use upkeep_store::{Home, gateway};

use crate::dispatch::Dispatcher;
use crate::error::{Error, Result};
use crate::wire::ListenerInfo;

/// The address if none has ever been given. If its port is taken, the OS picks another.
const DEFAULT_ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 7433);

/// Further connections wait to be accepted.
const MAX_CONNECTIONS: usize = 4096;

const BIND_RETRY_DELAY: Duration = Duration::from_secs(1);

/// Lets people and the dashboard tell the read-only token from the full one.
const READ_ONLY_PREFIX: &str = "ro_";

pub struct Listener {
    client: Client,
    activity: Activity,
    servers: Rc<dyn ServerDirectory>,
    running: Mutex<Option<Running>>,
}

/// The task that accepts connections. Until `is_bound`, it is still trying to bind its address.
struct Running {
    dispatcher: Rc<Dispatcher>,
    is_bound: Rc<Cell<bool>>,
    task: JoinHandle<()>,
}

impl Running {
    fn settings(&self) -> Settings {
        self.dispatcher.settings.borrow().clone()
    }
}

impl Listener {
    pub fn new(client: Client, activity: Activity, servers: Rc<dyn ServerDirectory>) -> Self {
        Self { client, activity, servers, running: Mutex::default() }
    }

    /// Listens again if the previous gateway (the process that hosts this listener) was listening.
    pub async fn resume(&self) -> Result<()> {
        let settings = self.load()?.filter(|settings| settings.is_on);
        *self.running.lock().await = settings.map(|settings| self.start(settings, None));
        Ok(())
    }

    /// Listens at `address`, or else at the last address. A new address ends the MCP sessions.
    /// With no `fleet`, the last one stays.
    pub async fn open(
        &self,
        address: Option<SocketAddr>,
        no_auth: bool,
        fleet: Option<PathBuf>,
    ) -> Result<ListenerInfo> {
        let mut running = self.running.lock().await;
        let stored = self.load()?.or_else(|| running.as_ref().map(Running::settings));
        let target = address.or(stored.as_ref().map(|stored| stored.listen));
        if let Some(target) = target.filter(|target| no_auth && !target.ip().is_loopback()) {
            return Err(Error::NoAuthOffLoopback(target));
        }
        let fleet = fleet.or_else(|| stored.as_ref()?.fleet.clone());
        let (token, read_only_token) = stored.map(|old| (old.token, old.read_only_token)).unzip();
        let token = token.map_or_else(|| new_token(""), Ok)?;
        let read_only_token =
            read_only_token.flatten().map_or_else(|| new_token(READ_ONLY_PREFIX), Ok)?;
        let save = |listen| {
            let (token, read_only_token) = (token.clone(), Some(read_only_token.clone()));
            let fleet = fleet.clone();
            self.save(Settings { is_on: true, listen, no_auth, token, read_only_token, fleet })
        };

        let current = running.as_ref().map(|running| running.settings().listen);
        if let Some(listen) = current.filter(|_| current == target)
            && let Some(running) = running.as_ref().filter(|running| running.is_bound.get())
        {
            running.dispatcher.settings.replace(save(listen)?);
            return Ok(ListenerInfo { url: local_url(listen), token, read_only_token });
        }
        // An old listener on the same port must stop first. It is restored if the new one fails.
        let is_same_port = current.zip(target).is_some_and(|(old, new)| old.port() == new.port());
        let old = stop(running.take_if(|_| is_same_port)).await;
        let bound = bind(target).await.and_then(|(socket, listen)| Ok((socket, save(listen)?)));
        let (socket, settings) = bound.inspect_err(|_| {
            *running = running.take().or_else(|| old.map(|old| self.start(old, None)));
        })?;
        let url = local_url(settings.listen);
        stop(running.replace(self.start(settings, Some(socket)))).await;
        Ok(ListenerInfo { url, token, read_only_token })
    }

    /// Stops listening, and ends every connection and session. Returns whether it was listening.
    pub async fn close(&self) -> Result<bool> {
        let was_open = stop(self.running.lock().await.take()).await.is_some();
        match self.load()?.filter(|stored| stored.is_on) {
            Some(stored) => {
                self.save(Settings { is_on: false, fleet: None, ..stored }).map(|_| true)
            }
            None => Ok(was_open),
        }
    }

    /// Writes `gateway.json` again if it was deleted while the listener is open.
    pub async fn restore_settings(&self) -> Result<()> {
        if let (Some(running), Ok(None)) = (&*self.running.lock().await, self.load()) {
            self.save(running.settings())?;
        }
        Ok(())
    }

    /// Accepts connections on `socket`. With no socket, binds the address in `settings` first.
    fn start(&self, settings: Settings, socket: Option<TcpListener>) -> Running {
        let (address, is_bound) = (settings.listen, Rc::new(Cell::new(socket.is_some())));
        let dispatcher =
            Rc::new(Dispatcher::new(settings, self.client.clone(), self.servers.clone()));
        // While `busy` is held, the gateway does not exit for being idle.
        let (busy, shared, bound) = (self.activity.busy(), dispatcher.clone(), is_bound.clone());
        let task = task::spawn_local(async move {
            let socket = match socket {
                Some(socket) => socket,
                None => bind_with_retry(address).await,
            };
            bound.set(true);
            accept(socket, shared).await;
            drop(busy);
        });
        Running { dispatcher, is_bound, task }
    }

    fn load(&self) -> Result<Option<Settings>> {
        gateway::read(&Home::at(self.client.home())).map_err(Error::ReadSettings)
    }

    fn save(&self, settings: Settings) -> Result<Settings> {
        gateway::write(&Home::at(self.client.home()), &settings).map_err(Error::WriteSettings)?;
        Ok(settings)
    }
}

/// Stops a listener, waits until its port is free, and returns its settings.
async fn stop(running: Option<Running>) -> Option<Settings> {
    let mut running = running?;
    running.task.abort();
    let _cancelled = (&mut running.task).await;
    Some(running.settings())
}

async fn bind(address: Option<SocketAddr>) -> Result<(TcpListener, SocketAddr)> {
    let any_port = SocketAddr::new(DEFAULT_ADDRESS.ip(), 0);
    let candidates = address.map_or(vec![DEFAULT_ADDRESS, any_port], |address| vec![address]);
    let socket = TcpListener::bind(&candidates[..]).await;
    let bound = socket.and_then(|socket| socket.local_addr().map(|address| (socket, address)));
    bound.map_err(|cause| Error::Bind(candidates[0], cause))
}

/// Retries forever, because at boot the address may not exist yet. Logs only the first failure.
async fn bind_with_retry(address: SocketAddr) -> TcpListener {
    let mut is_logged = false;
    loop {
        match bind(Some(address)).await {
            Ok((socket, _)) => return socket,
            Err(error) if !std::mem::replace(&mut is_logged, true) => eprintln!("{error}"),
            Err(_) => {}
        }
        time::sleep(BIND_RETRY_DELAY).await;
    }
}

async fn accept(socket: TcpListener, dispatcher: Rc<Dispatcher>) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            Some(_) = connections.join_next() => {}
            accepted = socket.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((stream, _)) => {
                    // If this fails, the connection is merely slower.
                    let _ = stream.set_nodelay(true);
                    let dispatcher = dispatcher.clone();
                    let respond = move |request| dispatcher.clone().respond(request);
                    connections.spawn_local(http::serve(stream, respond));
                }
                Err(_) => time::sleep(ACCEPT_RETRY_DELAY).await,
            }
        }
    }
}

fn new_token(prefix: &str) -> Result<String> {
    Ok(format!("{prefix}{}", random::secret().map_err(Error::Random)?))
}

/// The URL at which this machine can reach a listener on `address`.
fn local_url(mut address: SocketAddr) -> String {
    match address.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
        _ => {}
    }
    format!("http://{address}")
}
