//! `mcp connect`: a relay on stdio, whose child is a connection to the gateway.

use std::{cell::RefCell, env, io, rc::Rc, sync::Arc};

use tokio::net::UnixStream;
use upkeep_client::{NodeName, RunId};
use upkeep_client_core::hosting::Server;

use super::wire::{Aside, Connect};
use crate::{
    child::peer,
    driver::{Life, Link, Source},
    relay::Loss,
    runtime::blocking,
    stdio,
};

const LOST: &str = "the connection to upkeep's gateway was lost; the next call opens another";

/// The requests that `mcp connect` makes on the gateway's socket. Both block, and start the gateway
/// if it is not running.
pub trait Gateway: Send + Sync {
    /// Returns a connection that carries MCP from here on.
    fn connect(&self, request: Connect) -> Result<std::os::unix::net::UnixStream, String>;

    /// Reports that an [`Aside::Offer`] has been acted on, successfully or not.
    fn offered(&self, run: RunId, node: NodeName) -> Result<(), String>;
}

/// Serves the client on stdin and stdout until it goes. `offer` makes the server known once more,
/// should the daemon have gone or forgotten it.
pub fn connect(
    gateway: impl Gateway + 'static,
    server: Server,
    offer: impl Fn() + Send + Sync + 'static,
) -> io::Result<()> {
    let Server { run, node, .. } = server;
    let (name, environment) = (node.to_string(), env::vars_os().collect());
    let request = Connect { run, node, environment, replaces: None, is_resumed: false }.into();
    stdio::serve_own(
        name,
        Rc::new(Upstream { gateway: Arc::new(gateway), request, offer: Arc::new(offer) }),
    )
}

struct Upstream {
    gateway: Arc<dyn Gateway>,
    request: RefCell<Connect>,
    offer: Arc<dyn Fn() + Send + Sync>,
}

impl Source for Upstream {
    fn host(self: Rc<Self>, link: Link) -> Life {
        Box::pin(async move {
            match self.dial().await {
                Ok(stream) => {
                    peer::carry(&link, stream, |line| self.heed(Aside::parse(line)), LOST).await
                }
                Err(why) => Loss::new(why),
            }
        })
    }
}

impl Upstream {
    async fn dial(&self) -> Result<UnixStream, String> {
        let (gateway, request) = (self.gateway.clone(), self.request.borrow().clone());
        let offer = self.offer.clone();
        let ask = move || {
            gateway.connect(request.clone()).or_else(|_| {
                offer();
                gateway.connect(request.clone())
            })
        };
        let stream = blocking(ask).await?;
        self.request.borrow_mut().is_resumed = true;
        let stream = stream.set_nonblocking(true).and_then(|()| UnixStream::from_std(stream));
        stream.map_err(|cause| format!("cannot use the gateway's socket: {cause}"))
    }

    fn heed(&self, aside: Option<Aside>) {
        match aside {
            Some(Aside::Seated(instance)) => self.request.borrow_mut().replaces = Some(instance),
            Some(Aside::Offer) => {
                let (gateway, offer) = (self.gateway.clone(), self.offer.clone());
                let Connect { run, node, .. } = self.request.borrow().clone();
                // If this fails, the gateway tells the call that needed it.
                upkeep_os::shortage::spawn_or_run(move || {
                    offer();
                    let _ = gateway.offered(run, node);
                });
            }
            None => {}
        }
    }
}
