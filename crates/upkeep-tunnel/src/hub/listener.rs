//! Taking connections, and routing their requests.

use std::{future, rc::Rc, time::Duration};

use hyper::{
    Method, StatusCode,
    header::{CONNECTION, HeaderValue, SEC_WEBSOCKET_ACCEPT, UPGRADE},
};
use hyper_util::rt::TokioIo;
use percent_encoding::percent_decode_str;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
    task, time,
};
use tokio_rustls::TlsAcceptor;
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{handshake::derive_accept_key, protocol::Role},
};
use upkeep_mcp::{
    http::{self, Body, Request, Response, guard, rejection},
    runtime::ACCEPT_RETRY_DELAY,
};

use super::registry::{ClientGrant, NO_SUCH_SERVER, Registry};
use crate::wire::{
    frame::{DEVICE_HEADER, PATH},
    socket,
};

/// How long a connection has to show a valid token, and a device then to say hello.
pub const HELLO_TIMEOUT: Duration = Duration::from_secs(10);

/// Whose a connection is, as far as its requests have shown.
#[derive(Clone)]
enum Caller {
    Unknown,
    Device,
    Client(Rc<ClientGrant>),
}

struct Connection {
    registry: Rc<Registry>,
    caller: watch::Sender<Caller>,
    /// It counts towards the limit for as long as it has this.
    _slot: Rc<()>,
}

pub async fn accept(socket: TcpListener, registry: &Rc<Registry>) {
    let slots = Rc::new(());
    loop {
        match socket.accept().await {
            Ok(_) if Rc::strong_count(&slots) > registry.config().max_connections => {}
            Ok((stream, _)) => {
                let caller = watch::Sender::new(Caller::Unknown);
                let connection =
                    Connection { registry: registry.clone(), caller, _slot: slots.clone() };
                task::spawn_local(Rc::new(connection).run(stream));
            }
            Err(_) => time::sleep(ACCEPT_RETRY_DELAY).await,
        }
    }
}

impl Connection {
    async fn run(self: Rc<Self>, stream: TcpStream) {
        // Without this, a connection is only slower.
        let _ = stream.set_nodelay(true);
        let tls = self.registry.config().tls.clone().map(TlsAcceptor::from);
        let answer = |request| self.clone().answer(request);
        let serve = async {
            match tls {
                None => http::serve(stream, answer).await,
                // rustls has told the other side of any error.
                Some(tls) => {
                    if let Ok(stream) = tls.accept(stream).await {
                        http::serve(stream, answer).await;
                    }
                }
            }
        };
        tokio::select! {
            biased;
            () = self.auth_expired() => {}
            () = serve => {}
        }
    }

    /// Waits until it has been a stranger for too long, or its client's pass is void.
    async fn auth_expired(&self) {
        let mut callers = self.caller.subscribe();
        loop {
            let caller = callers.borrow_and_update().clone();
            let end = async {
                match caller {
                    Caller::Unknown => time::sleep(HELLO_TIMEOUT).await,
                    Caller::Device => future::pending().await,
                    Caller::Client(pass) => pass.revoked().await,
                }
            };
            tokio::select! {
                biased;
                _ = callers.changed() => {}
                () = end => return,
            }
        }
    }

    async fn answer(self: Rc<Self>, request: Request) -> Response {
        if request.uri().path() == PATH {
            return self.upgrade(request);
        }
        if let Some(denial) =
            guard::check_origin(request.headers(), self.registry.config().is_local)
        {
            return denial.into_json_rpc();
        }
        let decode = |part| percent_decode_str(part).decode_utf8_lossy().into_owned();
        let path: Vec<_> = request.uri().path().trim_matches('/').split('/').map(decode).collect();
        // Before the token is looked at, since 401 tells a device that it has been revoked.
        let Some([_, device, server]) =
            <[String; 3]>::try_from(path).ok().filter(|[first, ..]| first == "mcp")
        else {
            let why = "there is nothing here: MCP servers are at /mcp/DEVICE/SERVER";
            return rejection(StatusCode::NOT_FOUND, why);
        };
        let Some(pass) =
            guard::bearer_token(request.headers()).and_then(|it| self.registry.client(it))
        else {
            return guard::unauthorized();
        };
        self.caller.send_replace(Caller::Client(pass.clone()));
        if !pass.grants.borrow().allows(&device, Some(&server)) {
            return rejection(StatusCode::NOT_FOUND, NO_SUCH_SERVER);
        }
        pass.endpoint.answer([device, server], request).await
    }

    fn upgrade(self: Rc<Self>, request: Request) -> Response {
        let header = |name| guard::single_header(request.headers(), name).unwrap_or_default();
        let token = guard::bearer_token(request.headers()).unwrap_or_default().to_owned();
        let Some(device) = self.registry.device(&token) else { return guard::unauthorized() };
        // The token says which device it is. Its id is most often just the name of its host.
        let claimed = header(DEVICE_HEADER);
        if claimed != device.name && self.registry.config().devices.contains_key(claimed) {
            log!("refused the token of {} from a device that calls itself {claimed}", device.name);
            return rejection(StatusCode::FORBIDDEN, "this token is another device's");
        }
        let key = header("sec-websocket-key");
        let is_websocket = request.method() == Method::GET
            && header("upgrade").eq_ignore_ascii_case("websocket")
            && header("sec-websocket-version") == "13"
            && !key.is_empty();
        let accept = HeaderValue::from_str(&derive_accept_key(key.as_bytes())).ok();
        let Some(accept) = accept.filter(|_| is_websocket) else {
            return rejection(StatusCode::BAD_REQUEST, "this takes a WebSocket, of version 13");
        };

        self.caller.send_replace(Caller::Device);
        task::spawn_local(async move {
            let upgrade = time::timeout(HELLO_TIMEOUT, hyper::upgrade::on(request));
            let Ok(Ok(stream)) = upgrade.await else { return };
            let (stream, config) = (TokioIo::new(stream), Some(socket::config()));
            let socket = WebSocketStream::from_raw_socket(stream, Role::Server, config).await;
            // It may be revoked before it has said hello.
            device.run_link(socket, || self.registry.device(&token).is_some()).await;
        });
        let mut response = Body::empty(StatusCode::SWITCHING_PROTOCOLS);
        let headers = response.headers_mut();
        headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
        headers.insert(SEC_WEBSOCKET_ACCEPT, accept);
        response
    }
}
