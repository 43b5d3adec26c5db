//! Keeps one proxy supplied with its latest routes.

use std::io::ErrorKind;
use std::net::SocketAddr;

use tokio::sync::mpsc;
use upkeep_ipc::proxy::{Reply, Request};

use super::{Proxies, Proxy, RETRY, control};
use crate::message::Message;

/// Sends one set of routes at a time, so that an older set cannot overtake a newer one. For the
/// same reason a call has no timeout: it ends when the proxy answers or dies.
pub(super) async fn run(proxies: Proxies, address: SocketAddr, sender: mpsc::Sender<Message>) {
    let outstanding = |proxy: &Proxy| {
        let process = proxy.status.process.filter(|_| proxy.delivered < proxy.generation)?;
        Some((process, proxy.generation, proxy.routes.clone()))
    };
    let mut delay = RETRY.min;
    while let Some((process, generation, routes)) =
        proxies.wait_for_proxy(address, outstanding).await
    {
        match control::call(&proxies.home, address, &Request::SetRoutes(routes)).await {
            Ok(reply) => {
                delay = RETRY.min;
                proxies.update(address, |proxy| {
                    (proxy.delivered, proxy.is_unreachable) = (generation, false);
                    proxy.bad_certificates = match reply {
                        Reply::BadCertificates(bad) => bad,
                        _ => Vec::new(),
                    };
                });
            }
            Err(error) => {
                if delay == RETRY.min {
                    tracing::warn!("cannot send routes to the proxy at {address}: {error}");
                }
                let is_lost = error.kind() == ErrorKind::NotFound;
                let is_unreachable = is_lost || error.kind() == ErrorKind::ConnectionRefused;
                proxies.update(address, |proxy| proxy.is_unreachable = is_unreachable);
                if is_lost {
                    let _ = sender.send(Message::ProxySocketLost(address, process)).await;
                }
                tokio::time::sleep(delay).await;
                delay = RETRY.after(delay);
            }
        }
    }
}
