//! A proxy on the test's own thread, and the two ends of its connections.

use std::cell::Cell;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::oneshot;
use tokio::task::{self, JoinHandle};
use tokio::time;
use upkeep_core::{Backend, Expose, Route, RunId, Traffic};
use upkeep_ipc::proxy::{MAX_LINE, Reply, Request, VERSION};
use upkeep_ipc::{AsyncConnection, Versioned};
use upkeep_os::async_io::{AsyncLocalListener, AsyncLocalStream};
use upkeep_os::socket::LocalStream;
use upkeep_proxy::Limits;

/// Longer than any test.
pub const LONG: Duration = Duration::from_secs(3600);
pub const SHORT: Duration = Duration::from_millis(100);

pub const GET: &str = "GET / HTTP/1.1\r\nHost: a.test\r\n\r\n";
pub const POST: &str = "POST / HTTP/1.1\r\nHost: a.test\r\nContent-Length: 4\r\n\r\nbody";

/// Fails the test, where it would otherwise hang.
pub async fn soon<T>(future: impl Future<Output = T>) -> T {
    time::timeout(Duration::from_secs(25), future).await.expect("it never happened")
}

pub async fn eventually(mut condition: impl AsyncFnMut() -> bool) {
    soon(async {
        while !condition().await {
            time::sleep(Duration::from_millis(10)).await;
        }
    })
    .await;
}

pub fn run_id() -> RunId {
    "shop".parse().unwrap()
}

/// A route for any host and path, whose requests and streams never run out of time.
pub fn route(node: &str, apps: &[&App]) -> Route {
    let (run, node) = (run_id(), node.parse().unwrap());
    let expose = Expose { listen: Some(([127, 0, 0, 1], 1).into()), ..Expose::default() };
    let endpoint = expose.endpoint(&node, &run, 0);
    let backends = apps.iter().map(|app| app.backend.clone()).collect();
    Route { run, node, endpoint, backends, wait: LONG, grace: LONG }
}

pub struct Proxy {
    pub address: SocketAddr,
    pub folder: TempDir,
    stop: Cell<Option<oneshot::Sender<()>>>,
    pub task: JoinHandle<std::io::Result<()>>,
    /// As a keeper holds it.
    pub listener: std::net::TcpListener,
}

impl Proxy {
    pub fn start(limits: Limits) -> Self {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, folder) = (listener.local_addr().unwrap(), TempDir::new().unwrap());
        let control = AsyncLocalListener::bind(folder.path().join("control")).unwrap();
        let (stop, stopped) = oneshot::channel();
        let stopped = async { drop(stopped.await) };
        let serve = upkeep_proxy::serve(listener.try_clone().unwrap(), control, limits, stopped);
        Self { address, folder, stop: Some(stop).into(), task: task::spawn_local(serve), listener }
    }

    /// With the default limits, and one route to these apps.
    pub async fn to(apps: &[&App]) -> Self {
        let proxy = Self::start(Limits::default());
        proxy.route_to(apps).await;
        proxy
    }

    pub fn stop(&self) {
        self.stop.take();
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn control(&self) -> AsyncConnection {
        let stream = LocalStream::connect(self.file("control")).unwrap();
        AsyncConnection::new(AsyncLocalStream::new(stream).unwrap(), MAX_LINE)
    }

    /// Sends a request, whose reply the returned task waits for.
    pub async fn begin(&self, body: Request) -> JoinHandle<Reply> {
        let mut control = self.control();
        control.send(&Versioned { v: VERSION, body }).await.unwrap();
        task::spawn_local(async move { control.receive::<Versioned<_>>().await.unwrap().body })
    }

    pub async fn ask(&self, request: Request) -> Reply {
        soon(self.begin(request).await).await.unwrap()
    }

    /// Whether a request is unanswered after later ones have been answered.
    pub async fn is_pending(&self, reply: &JoinHandle<Reply>) -> bool {
        self.ask(Request::Traffic).await;
        self.ask(Request::Traffic).await;
        !reply.is_finished()
    }

    pub async fn set(&self, routes: impl Into<Vec<Route>>) {
        assert_eq!(self.ask(Request::SetRoutes(routes.into())).await, Reply::Done);
    }

    pub async fn route_to(&self, apps: &[&App]) {
        self.set([route("web", apps)]).await;
    }

    /// That of the first service.
    pub async fn traffic(&self) -> Traffic {
        let Reply::Traffic(mut all) = self.ask(Request::Traffic).await else { panic!() };
        all.remove(0).2
    }

    pub async fn until_open(&self, count: u64) {
        eventually(async || self.traffic().await.open == count).await;
    }

    pub async fn connect(&self) -> Wire {
        Wire::new(TcpStream::connect(self.address).await.unwrap())
    }

    /// Sends `text` on a new connection.
    pub async fn send(&self, text: &str) -> Wire {
        let mut client = self.connect().await;
        client.write(text).await;
        client
    }
}

/// A backend. It holds its port from the start, but refuses connections until it listens.
pub struct App {
    pub backend: Backend,
    socket: Option<TcpSocket>,
    listener: Option<TcpListener>,
}

impl App {
    pub fn new(incarnation: u64) -> Self {
        let mut app = Self::refusing(incarnation);
        app.listen();
        app
    }

    pub fn refusing(incarnation: u64) -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let port = socket.local_addr().unwrap().port();
        let backend = Backend { incarnation, port, version: None };
        Self { backend, socket: Some(socket), listener: None }
    }

    pub fn listen(&mut self) {
        self.listener = self.socket.take().map(|socket| socket.listen(128).unwrap());
    }

    /// Listens with a backlog that is full, so that Linux leaves the next connection unanswered.
    #[cfg(target_os = "linux")]
    pub async fn listen_with_full_backlog(&mut self) -> TcpStream {
        self.listener = self.socket.take().map(|socket| socket.listen(0).unwrap());
        TcpStream::connect(("127.0.0.1", self.backend.port)).await.unwrap()
    }

    pub async fn accept(&self) -> Wire {
        Wire::new(soon(self.listener.as_ref().unwrap().accept()).await.unwrap().0)
    }

    /// Accepts a connection, and reads the head of a request from it.
    pub async fn take(&self) -> (Wire, String) {
        let mut wire = self.accept().await;
        let head = wire.head().await;
        (wire, head)
    }

    /// Answers one request with this status, closes the connection, and returns the request's head.
    pub async fn answer(&self, status: u16) -> String {
        let (mut wire, head) = self.take().await;
        wire.write(&format!("HTTP/1.1 {status} X\r\nConnection: close\r\n\r\n")).await;
        wire.stream.shutdown().await.unwrap();
        wire.rest().await;
        head
    }

    pub fn drained(&self, streams: bool) -> Request {
        Request::AwaitDrained { run: run_id(), incarnation: self.backend.incarnation, streams }
    }
}

/// One end of a connection.
pub struct Wire<S = TcpStream> {
    pub stream: BufReader<S>,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Wire<S> {
    pub fn new(stream: S) -> Self {
        Self { stream: BufReader::new(stream) }
    }

    pub async fn write(&mut self, text: &str) {
        soon(self.stream.write_all(text.as_bytes())).await.unwrap();
        self.stream.flush().await.unwrap();
    }

    /// Sends a response that leaves the connection open.
    pub async fn reply(&mut self, body: &str) {
        let length = body.len();
        self.write(&format!("HTTP/1.1 200 OK\r\nContent-Length: {length}\r\n\r\n{body}")).await;
    }

    /// Reads up to the end of `end`.
    pub async fn until(&mut self, end: &str) -> String {
        let (mut read, last) = (Vec::new(), end.bytes().last().unwrap());
        while !read.ends_with(end.as_bytes()) {
            let count = soon(self.stream.read_until(last, &mut read)).await.unwrap();
            assert!(count > 0, "closed after {:?}", String::from_utf8_lossy(&read));
        }
        String::from_utf8(read).unwrap()
    }

    pub async fn head(&mut self) -> String {
        self.until("\r\n\r\n").await
    }

    pub async fn status(&mut self) -> u16 {
        self.head().await[9..12].parse().unwrap()
    }

    /// Reads until the other end closes or resets the connection.
    pub async fn rest(&mut self) -> String {
        let mut read = Vec::new();
        let _ = soon(self.stream.read_to_end(&mut read)).await;
        String::from_utf8(read).unwrap()
    }
}

/// The values of a header, joined by `|`.
pub fn header(head: &str, name: &str) -> String {
    let values = head.lines().filter_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
    values.collect::<Vec<_>>().join("|")
}
