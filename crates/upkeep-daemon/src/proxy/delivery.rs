//! Keeps one proxy supplied with its latest routes, and reports a proxy that cannot take them.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::time::Instant;

use tokio::sync::mpsc;
use upkeep_ipc::proxy::{Reply, Request};
use upkeep_model::proxies::{ANSWER_TIMEOUT, Fault, FaultKind};

use super::{Proxies, Proxy, RETRY, control};
use crate::clock::STALL_THRESHOLD;
use crate::message::Message;

/// Sends one set of routes at a time, so that an older set cannot overtake a newer one. For the
/// same reason a call is never abandoned: it ends when the proxy answers or dies.
pub(super) async fn run(proxies: Proxies, address: SocketAddr, sender: mpsc::Sender<Message>) {
    let undelivered = |proxy: &Proxy| {
        let incarnation = proxy.status.process.filter(|_| proxy.delivered < proxy.generation)?;
        Some((incarnation, proxy.generation, proxy.routes.clone()))
    };
    let mut delay = RETRY.min;
    while let Some((incarnation, generation, routes)) =
        proxies.wait_for_proxy(address, undelivered).await
    {
        let report = |kind| sender.send(Message::ProxyFault(address, Fault { incarnation, kind }));
        let request = Request::SetRoutes(routes);
        let mut call = pin!(control::call(&proxies.home, address, &request));
        let result = match answer_in_time(call.as_mut()).await {
            Some(result) => result,
            None => {
                tracing::warn!("the proxy at {address} is not responding; replacing it");
                let _ = report(FaultKind::Hung).await;
                call.await
            }
        };
        match result {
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
                let is_first_failure = delay == RETRY.min;
                if is_first_failure {
                    tracing::warn!("cannot send routes to the proxy at {address}: {error}");
                }
                let is_deleted = error.kind() == ErrorKind::NotFound;
                let is_unreachable = is_deleted || error.kind() == ErrorKind::ConnectionRefused;
                proxies.update(address, |proxy| proxy.is_unreachable = is_unreachable);
                if is_deleted {
                    let _ = report(FaultKind::SocketDeleted).await;
                }
                tokio::time::sleep(delay).await;
                delay = RETRY.after(delay);
            }
        }
    }
}

/// Waits for `call` for [`ANSWER_TIMEOUT`]. The wait starts again if the daemon itself was frozen,
/// as when the machine is suspended, since the proxy may have been frozen with it.
async fn answer_in_time<F: Future>(mut call: Pin<&mut F>) -> Option<F::Output> {
    loop {
        let started = Instant::now();
        let answer = tokio::time::timeout(ANSWER_TIMEOUT, call.as_mut()).await.ok();
        let was_frozen = started.elapsed() > ANSWER_TIMEOUT + STALL_THRESHOLD;
        if answer.is_some() || !was_frozen {
            return answer;
        }
    }
}
