//! The listener of `upkeep serve`, and its routes.

use std::{
    cell::{Cell, RefCell},
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    rc::Rc,
    time::Duration,
};

use hyper::Method;
use percent_encoding::{CONTROLS, percent_decode_str, utf8_percent_encode};
use tokio::{
    net::TcpListener,
    sync::Mutex,
    task::{self, JoinHandle, JoinSet},
    time,
};
use upkeep_client::Client;
use upkeep_client_core::{ClientExt, Principal, hosting::Server};
use upkeep_mcp::{
    http::{self, Directory, Endpoint, Request, Response, guard},
    runtime::{ACCEPT_PAUSE, Activity},
};
use upkeep_os::random;
use upkeep_store::{
    Home,
    gateway::{self, Settings},
};

use crate::{
    api::{Api, Fault},
    dashboard,
    wire::ListenerInfo,
};

/// Where it listens the first time, if that is free.
const DEFAULT_ADDRESS: SocketAddr =
    SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 7433);

/// The most connections at a time. Others wait to be accepted.
const MAX_CONNECTIONS: usize = 4096;

/// How often a new gateway tries the address that it finds taken.
const BIND_RETRY_DELAY: Duration = Duration::from_secs(1);

/// What starts the read-only token, so that people and the dashboard can tell the two apart.
const READ_ONLY_PREFIX: &str = "ro_";

/// What events call the token that may give commands.
const TOKEN_NAME: &str = "serve";

pub struct Listener {
    client: Client,
    activity: Activity,
    directory: Rc<dyn Directory>,
    open: Mutex<Option<Running>>,
}

struct Running {
    routes: Rc<Routes>,
    task: JoinHandle<()>,
}

impl Running {
    fn settings(&self) -> Settings {
        self.routes.settings.borrow().clone()
    }
}

struct Routes {
    settings: RefCell<Settings>,
    is_bound: Cell<bool>,
    mcp: Endpoint,
    api: Api,
}

impl Listener {
    pub fn new(client: Client, activity: Activity, directory: Rc<dyn Directory>) -> Self {
        Self { client, activity, directory, open: Mutex::default() }
    }

    /// Listens again if an earlier gateway did.
    pub async fn resume(&self) {
        match self.stored() {
            Ok(settings) => {
                *self.open.lock().await =
                    settings.filter(|it| it.is_on).map(|it| self.start(it, None));
            }
            Err(why) => eprintln!("{why}"),
        }
    }

    /// Listens at `address`, or else where it last did. Sessions last unless the address changes.
    pub async fn open(
        &self,
        address: Option<SocketAddr>,
        no_auth: bool,
    ) -> Result<ListenerInfo, String> {
        let mut open = self.open.lock().await;
        let stored = self.stored()?.or_else(|| open.as_ref().map(Running::settings));
        let wanted = address.or(stored.as_ref().map(|it| it.listen));
        if let Some(wanted) = wanted.filter(|it| no_auth && !it.ip().is_loopback()) {
            return Err(format!("`--no-auth` is for loopback only, and the address is {wanted}"));
        }
        let (token, read_only_token) = stored.map(|it| (it.token, it.read_only_token)).unzip();
        let token = token.map_or_else(new_token, Ok)?;
        let read_only_token = match read_only_token.flatten() {
            Some(token) => token,
            None => format!("{READ_ONLY_PREFIX}{}", new_token()?),
        };
        let settings = |listen| Settings {
            is_on: true,
            listen,
            no_auth,
            token: token.clone(),
            read_only_token: Some(read_only_token.clone()),
        };

        let current = open.as_ref().map(|it| (it.routes.settings.borrow().listen, &it.routes));
        if let Some((listen, routes)) =
            current.filter(|(it, routes)| Some(*it) == wanted && routes.is_bound.get())
        {
            routes.settings.replace(self.store(settings(listen))?);
            return Ok(ListenerInfo { url: url(listen), token, read_only_token });
        }
        // The old listener may be all that stands in the way of the new.
        let has_same_port =
            current.is_some_and(|(it, _)| wanted.is_some_and(|new| new.port() == it.port()));
        let old = stop(open.take_if(|_| has_same_port)).await;
        let bound = bind(wanted)
            .await
            .and_then(|(socket, listen)| Ok((socket, self.store(settings(listen))?)));
        let (socket, settings) = bound.inspect_err(|_| {
            *open = open.take().or_else(|| old.map(|old| self.start(old, None)));
        })?;
        let url = url(settings.listen);
        stop(open.replace(self.start(settings, Some(socket)))).await;
        Ok(ListenerInfo { url, token, read_only_token })
    }

    /// Stops listening, and ends every connection and session. Says whether it was listening.
    pub async fn close(&self) -> Result<bool, String> {
        let was_open = stop(self.open.lock().await.take()).await.is_some();
        match self.stored()?.filter(|it| it.is_on) {
            Some(stored) => self.store(Settings { is_on: false, ..stored }).map(|_| true),
            None => Ok(was_open),
        }
    }

    /// Writes `gateway.json` again if it was deleted while the listener is open.
    pub async fn restore_settings(&self) {
        if let (Some(open), Ok(None)) = (&*self.open.lock().await, self.stored())
            && let Err(why) = self.store(open.settings())
        {
            eprintln!("{why}");
        }
    }

    fn start(&self, settings: Settings, socket: Option<TcpListener>) -> Running {
        let (address, is_bound) = (settings.listen, socket.is_some().into());
        let mcp = Endpoint::new(self.directory.clone());
        let api = Api::new(self.client.clone().on_behalf_of(Principal::Token(TOKEN_NAME)));
        let routes = Rc::new(Routes { settings: settings.into(), is_bound, mcp, api });
        let (busy, shared) = (self.activity.busy(), routes.clone());
        let task = task::spawn_local(async move {
            let socket = match socket {
                Some(socket) => socket,
                None => bind_with_retry(address).await,
            };
            shared.is_bound.set(true);
            accept(socket, shared).await;
            drop(busy);
        });
        Running { routes, task }
    }

    fn stored(&self) -> Result<Option<Settings>, String> {
        stored_settings(&self.client)
    }

    fn store(&self, settings: Settings) -> Result<Settings, String> {
        let written = gateway::write(&Home::at(self.client.home()), &settings);
        written.map(|()| settings).map_err(|error| error.to_string())
    }
}

/// The last word of `upkeep serve`, if there has been one.
pub fn stored_settings(client: &Client) -> Result<Option<Settings>, String> {
    gateway::read(&Home::at(client.home()))
        .map_err(|error| format!("{error}\nhelp: remove it, and `upkeep serve` makes a new token"))
}

/// Where a server is, on the listener at `base`.
pub fn url_of(base: &str, server: &Server) -> String {
    // Of ASCII, a name holds only what a path may.
    format!(
        "{base}{}",
        utf8_percent_encode(&format!("/mcp/{}/{}", server.run, server.node), CONTROLS)
    )
}

/// Gives its settings, once its port is free.
async fn stop(open: Option<Running>) -> Option<Settings> {
    let Running { routes, task } = open?;
    task.abort();
    let _cancelled = task.await;
    Some(routes.settings.borrow().clone())
}

async fn bind(address: Option<SocketAddr>) -> Result<(TcpListener, SocketAddr), String> {
    let socket = match address {
        Some(address) => TcpListener::bind(address).await,
        None => {
            TcpListener::bind(&[DEFAULT_ADDRESS, SocketAddr::new(DEFAULT_ADDRESS.ip(), 0)][..])
                .await
        }
    };
    socket.and_then(|socket| socket.local_addr().map(|bound| (socket, bound))).map_err(|cause| {
        let address = address.unwrap_or(DEFAULT_ADDRESS);
        format!("cannot listen on {address}: {cause}\nhelp: choose another address with `--listen`")
    })
}

/// At boot the address may not exist yet.
async fn bind_with_retry(address: SocketAddr) -> TcpListener {
    let mut is_reported = false;
    loop {
        match bind(Some(address)).await {
            Ok((socket, _)) => return socket,
            Err(why) if !std::mem::replace(&mut is_reported, true) => eprintln!("{why}"),
            Err(_) => {}
        }
        time::sleep(BIND_RETRY_DELAY).await;
    }
}

async fn accept(socket: TcpListener, routes: Rc<Routes>) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            Some(_) = connections.join_next() => {}
            accepted = socket.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((stream, _)) => {
                    // Without this, a connection is only slower.
                    let _ = stream.set_nodelay(true);
                    let routes = routes.clone();
                    connections.spawn_local(http::serve(stream, move |it| routes.clone().answer(it)));
                }
                Err(_) => time::sleep(ACCEPT_PAUSE).await,
            }
        }
    }
}

impl Routes {
    async fn answer(self: Rc<Self>, request: Request) -> Response {
        let decode = |part| percent_decode_str(part).decode_utf8_lossy().into_owned();
        let path: Vec<String> =
            request.uri().path().trim_matches('/').split('/').map(decode).collect();
        let file = dashboard::file(request.method(), &path);
        if let Some(response) = self.check(&request, &path, file.is_some()).or(file) {
            return response;
        }
        match path.as_slice() {
            [first, run, node] if first == "mcp" => {
                self.mcp.answer([run.clone(), node.clone()], request).await
            }
            path => self.api.answer(path, request).await,
        }
    }

    fn check(&self, request: &Request, path: &[String], is_public: bool) -> Option<Response> {
        let (settings, headers) = (self.settings.borrow(), request.headers());
        let is_local = settings.listen.ip().is_loopback();
        let is_mcp = path.first().is_some_and(|it| it == "mcp");
        let is_open = is_public || settings.no_auth && is_local && is_mcp;
        let check_token = || {
            let denial = guard::against_strangers(headers, &settings.token)?;
            let bears = |token: &String| guard::against_strangers(headers, token).is_none();
            if !settings.read_only_token.as_ref().is_some_and(bears) {
                return Some(denial);
            }
            // Even a GET of an MCP endpoint can start its server.
            (is_mcp || request.method() != Method::GET).then_some(guard::READ_ONLY)
        };
        let denial = guard::against_other_sites(headers, is_local)
            .or_else(|| check_token().filter(|_| !is_open))?;
        let as_fault = |status, why| Fault::new(status, why).into_response();
        Some(if is_mcp { denial.in_json_rpc() } else { denial.worded_by(as_fault) })
    }
}

/// 256 random bits.
fn new_token() -> Result<String, String> {
    let token = random::secret();
    token.map_err(|cause| format!("cannot get random bytes: {cause}"))
}

/// An address at which this machine can reach the listener.
fn url(mut address: SocketAddr) -> String {
    match address {
        SocketAddr::V4(it) if it.ip().is_unspecified() => {
            address.set_ip(Ipv4Addr::LOCALHOST.into())
        }
        SocketAddr::V6(it) if it.ip().is_unspecified() => {
            address.set_ip(Ipv6Addr::LOCALHOST.into())
        }
        _ => {}
    }
    format!("http://{address}")
}
