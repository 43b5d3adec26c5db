//! Routes a request, finds a backend that answers it, and passes the answer on.

use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use hyper::body::{Body, Incoming};
use hyper::{Request, Response, StatusCode, Version};
use tokio::time::Instant;

use super::exchange::{Driver, Exchange, Upgrade};
use super::refusal::Refusal;
use super::{Peer, RequestBody, ResponseBody, headers, target};
use crate::client::Busy;
use crate::proxy::Proxy;
use crate::routing::{Lease, Ticket};
use crate::upstream::{Connection, SendError};

/// A request as a backend will get it.
struct Routed {
    request: Request<RequestBody>,
    ticket: Ticket,
    wants_upgrade: bool,
}

struct Answer {
    response: Response<Incoming>,
    connection: Box<Connection>,
    lease: Lease,
}

pub fn forward(
    request: Request<Incoming>,
    peer: Rc<Peer>,
    busy: Busy,
) -> impl Future<Output = Result<Response<ResponseBody>, Infallible>> {
    let routed = route(request, &peer);
    async move {
        let outcome = async {
            let Routed { request, mut ticket, wants_upgrade } = routed?;
            let upload = request.body().watch();
            let answer = send(request, wants_upgrade, &mut ticket, &peer.proxy).await?;
            let Answer { response, connection, lease } = answer;
            let exchange = Exchange { lease, _ticket: ticket, _busy: busy };
            if response.status() == StatusCode::SWITCHING_PROTOCOLS {
                return Box::pin(switch_protocols(response, connection, exchange, &peer)).await;
            }
            let is_uploading = upload.is_unfinished() || connection.is_write_blocked();
            Ok(pass_on(response, connection, exchange, is_uploading, &peer.proxy))
        };
        Ok(outcome.await.unwrap_or_else(Refusal::into_response))
    }
}

fn route(request: Request<Incoming>, peer: &Peer) -> Result<Routed, Refusal> {
    let proxy = &peer.proxy;
    if peer.mode != proxy.mode() {
        peer.activity.close_soon();
        return Err(Refusal::ModeChanged);
    }
    let (mut head, body) = request.into_parts();
    let host = target::take_host(&mut head, proxy.address)?;
    let (name, port) = target::split_host(&host).ok_or(Refusal::BadHost)?;
    let table = proxy.table.borrow();
    // The backend gets the path unchanged, and might resolve it to one outside its prefix.
    if table.routes_by_path(name) && target::has_parent_segment(head.uri.path()) {
        return Err(Refusal::ParentSegment);
    }
    let service = table.find(name, head.uri.path()).ok_or(Refusal::NoRoute)?;

    let wants_upgrade =
        headers::clean_request(&mut head.headers, head.version == Version::HTTP_11)?;
    peer.origin.describe(&mut head.headers, &host, port);
    if head.version == Version::HTTP_2 {
        headers::join_cookies(&mut head.headers);
    }
    let body = RequestBody::new(body, proxy.limits.stall);
    if body.size_hint().exact().is_none() {
        headers::set_chunked(&mut head.headers);
    }
    head.version = Version::HTTP_11;
    let request = Request::from_parts(head, body);
    Ok(Routed { request, ticket: Ticket::new(service), wants_upgrade })
}

/// Tries backends until one answers. A request that has reached a process is sent again only if
/// that is safe, and only once, because it may be what made the process crash.
async fn send(
    mut request: Request<RequestBody>,
    wants_upgrade: bool,
    ticket: &mut Ticket,
    proxy: &Proxy,
) -> Result<Answer, Refusal> {
    let mut spare = copy_if_repeatable(&request);
    let mut is_repeat = false;
    loop {
        let lease = match ticket.lease(&proxy.limits).await {
            Ok(lease) => lease,
            Err(_) if is_repeat => return Err(Refusal::NoAnswer),
            Err(why) => {
                ticket.service().count_unserved();
                return Err(Refusal::Unavailable(why));
            }
        };
        let sent_at = Instant::now();
        let mut connection = lease.backend().pool.take(sent_at);
        if connection.is_none() {
            connection = Box::pin(connect(&lease, proxy)).await;
        }
        let Some(mut connection) = connection else {
            ticket.avoid(&lease);
            continue;
        };
        let outcome = connection.send(request).await.and_then(|response| {
            let is_unasked = response.status() == StatusCode::SWITCHING_PROTOCOLS && !wants_upgrade;
            if is_unasked { Err(SendError::BadAnswer) } else { Ok(response) }
        });
        request = match outcome {
            Ok(response) => {
                ticket.count_answer(&lease, sent_at, response.status().is_server_error());
                return Ok(Answer { response, connection, lease });
            }
            Err(SendError::Client) => return Err(Refusal::BadBody),
            Err(SendError::BadAnswer) => {
                ticket.count_no_answer(&lease);
                return Err(Refusal::BadAnswer);
            }
            Err(SendError::Unsent(request)) => *request,
            Err(SendError::NoAnswer) => {
                ticket.count_no_answer(&lease);
                // If the process has died, its other connections are about to close too.
                lease.backend().pool.clear();
                is_repeat = true;
                spare.take().ok_or(Refusal::NoAnswer)?
            }
        };
        ticket.avoid(&lease);
    }
}

async fn connect(lease: &Lease, proxy: &Proxy) -> Option<Box<Connection>> {
    Connection::new(lease.backend().connect(&proxy.clients).await?).await
}

fn copy_if_repeatable(request: &Request<RequestBody>) -> Option<Request<RequestBody>> {
    (request.method().is_idempotent() && request.body().is_end_stream()).then(|| {
        let mut copy = Request::new(RequestBody::default());
        *copy.method_mut() = request.method().clone();
        *copy.uri_mut() = request.uri().clone();
        *copy.headers_mut() = request.headers().clone();
        copy
    })
}

fn pass_on(
    response: Response<Incoming>,
    connection: Box<Connection>,
    mut exchange: Exchange,
    is_uploading: bool,
    proxy: &Rc<Proxy>,
) -> Response<ResponseBody> {
    let (mut head, body) = response.into_parts();
    head.version = Version::HTTP_11;
    headers::clean_response(&mut head.headers, false);
    let expiry = headers::is_event_stream(&head.headers).then(|| exchange.start_stream(proxy));
    let driver = if is_uploading {
        // A backend that has rejected the request may never read the rest.
        let extra_time = if head.status.is_success() { proxy.limits.stall } else { Duration::ZERO };
        Driver::spawn(connection, exchange, extra_time)
    } else {
        Driver::Reader { connection: Some(connection), exchange }
    };
    Response::from_parts(head, ResponseBody::Forwarded { body, driver, expiry })
}

/// Leaves the backend's socket with the client's connection, which takes it up after the response.
async fn switch_protocols(
    response: Response<Incoming>,
    connection: Box<Connection>,
    exchange: Exchange,
    peer: &Peer,
) -> Result<Response<ResponseBody>, Refusal> {
    let mut response = response.map(|_| ResponseBody::Text(None));
    let (backend, read_ahead) = connection.into_upgraded().await.ok_or(Refusal::BadAnswer)?;
    peer.upgrade.set(Some(Upgrade { backend, read_ahead, exchange }.into()));
    *response.version_mut() = Version::HTTP_11;
    headers::clean_response(response.headers_mut(), true);
    Ok(response)
}
