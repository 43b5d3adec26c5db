//! `mcp connect`: a relay on stdio, whose child is a connection to the gateway.

use std::{cell::RefCell, env, io, rc::Rc, sync::Arc};

use tokio::net::UnixStream;
use upkeep_client::hosting::Server;

use crate::{
    Launcher, blocking,
    mcp::{Life, Link, Loss, Source, peer, stdio},
    wire::{Aside, Connect, Request},
};

const LOST: &str = "the connection to upkeep's gateway was lost; the next call opens another";

/// Serves the client on stdin and stdout until it goes. `offer` makes the server known once more,
/// should the daemon have gone or forgotten it.
pub fn connect(
    launcher: Launcher,
    server: Server,
    offer: impl Fn() + Send + Sync + 'static,
) -> io::Result<()> {
    let Server { run, node, .. } = server;
    let (name, environment) = (node.to_string(), env::vars_os().collect());
    let request = Connect { run, node, environment, replaces: None, is_resumed: false }.into();
    stdio::serve_own(name, Rc::new(Upstream { launcher, request, offer: Arc::new(offer) }))
}

struct Upstream {
    launcher: Launcher,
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
        let (launcher, request) =
            (self.launcher.clone(), Request::Connect(self.request.borrow().clone()));
        let offer = self.offer.clone();
        let ask = move || {
            launcher.ask(&request).or_else(|_| {
                offer();
                launcher.ask(&request)
            })
        };
        let (stream, _) = blocking(ask).await?;
        self.request.borrow_mut().is_resumed = true;
        let stream = stream.set_nonblocking(true).and_then(|()| UnixStream::from_std(stream));
        stream.map_err(|cause| format!("cannot use the gateway's socket: {cause}"))
    }

    fn heed(&self, aside: Option<Aside>) {
        match aside {
            Some(Aside::Seated(instance)) => self.request.borrow_mut().replaces = Some(instance),
            Some(Aside::Offer) => {
                let (launcher, offer) = (self.launcher.clone(), self.offer.clone());
                let Connect { run, node, .. } = self.request.borrow().clone();
                // If this fails, the gateway tells the call that needed it.
                upkeep_os::shortage::spawn_or_run(move || {
                    offer();
                    let _ = launcher.ask(&Request::Offered { run, node });
                });
            }
            None => {}
        }
    }
}
