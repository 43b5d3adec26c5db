//! The relay inside `upkeep mcp connect`. Its client is on stdio, and its child is a connection to
//! the gateway, so a lost connection is replaced like any child.

use std::{cell::RefCell, env, io, rc::Rc, sync::Arc};
use upkeep_client::{NodeName, RunId};
use upkeep_client_core::hosting::Server;
use upkeep_os::{async_io::AsyncLocalStream, socket::LocalStream};

use super::wire::{ConnectRequest, ControlLine};
use crate::{
    child::stream,
    driver::{ChildFuture, ChildLink, ChildSource},
    relay::ChildExit,
    runtime::blocking,
    stdio,
};

const CONNECTION_LOST: &str =
    "the connection to upkeep's gateway was lost; the next call opens another";

/// The requests that `mcp connect` makes on the gateway's socket. Both block, and start the gateway
/// if it is not running.
pub trait Gateway: Send + Sync {
    /// Returns a connection that carries MCP from here on.
    fn connect(&self, request: ConnectRequest) -> Result<LocalStream, String>;

    /// Reports that a [`ControlLine::Offer`] has been acted on, successfully or not.
    fn offered(&self, run: RunId, node: NodeName) -> Result<(), String>;
}

/// Serves the client on stdin and stdout until it disconnects. `offer` makes the server known to
/// the daemon again, in case the daemon has exited or has forgotten it.
pub fn connect(
    gateway: impl Gateway + 'static,
    server: Server,
    offer: impl Fn() + Send + Sync + 'static,
) -> io::Result<()> {
    let Server { run, node, .. } = server;
    let (name, environment) = (node.to_string(), env::vars_os().collect());
    let request =
        ConnectRequest { run, node, environment, replaces: None, is_resumed: false }.into();
    stdio::serve_stdio(
        name,
        Rc::new(GatewaySource { gateway: Arc::new(gateway), request, offer: Arc::new(offer) }),
    )
}

struct GatewaySource {
    gateway: Arc<dyn Gateway>,
    request: RefCell<ConnectRequest>,
    offer: Arc<dyn Fn() + Send + Sync>,
}

impl ChildSource for GatewaySource {
    fn run_child(self: Rc<Self>, link: ChildLink) -> ChildFuture {
        Box::pin(async move {
            match self.dial().await {
                Ok(stream) => {
                    stream::run(
                        &link,
                        stream,
                        |line| self.on_control_line(ControlLine::parse(line)),
                        CONNECTION_LOST,
                    )
                    .await
                }
                Err(reason) => ChildExit::new(reason),
            }
        })
    }
}

impl GatewaySource {
    async fn dial(&self) -> Result<AsyncLocalStream, String> {
        let (gateway, request) = (self.gateway.clone(), self.request.borrow().clone());
        let offer = self.offer.clone();
        let request_connection = move || {
            gateway.connect(request.clone()).or_else(|_| {
                offer();
                gateway.connect(request.clone())
            })
        };
        let stream = blocking(request_connection).await?;
        self.request.borrow_mut().is_resumed = true;
        let stream = AsyncLocalStream::new(stream);
        stream.map_err(|cause| format!("cannot use the gateway's socket: {cause}"))
    }

    fn on_control_line(&self, control: Option<ControlLine>) {
        match control {
            Some(ControlLine::Seated(instance)) => {
                self.request.borrow_mut().replaces = Some(instance)
            }
            Some(ControlLine::Offer) => {
                let (gateway, offer) = (self.gateway.clone(), self.offer.clone());
                let ConnectRequest { run, node, .. } = self.request.borrow().clone();
                // If this fails, the gateway reports an error for the call that needed the server.
                upkeep_os::shortage::spawn_or_run(move || {
                    offer();
                    let _ = gateway.offered(run, node);
                });
            }
            None => {}
        }
    }
}
