use std::io;

use http_body_util::BodyExt;
use http_body_util::channel::{Channel, Sender};
use hyper::Request;
use hyper::body::Bytes;
use hyper::client::conn::http2::{self, SendRequest};
use hyper::rt::Executor;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite};
use tokio::task;

use crate::support::*;

type Body = Channel<Bytes, io::Error>;

#[derive(Clone)]
struct LocalExecutor;

impl<F: Future<Output = ()> + 'static> Executor<F> for LocalExecutor {
    fn execute(&self, future: F) {
        task::spawn_local(future);
    }
}

pub async fn handshake(
    wire: Wire<impl AsyncRead + AsyncWrite + Unpin + 'static>,
) -> SendRequest<Body> {
    let handshake = http2::handshake(LocalExecutor, TokioIo::new(wire.stream));
    let (sender, connection) = soon(handshake).await.unwrap();
    task::spawn_local(connection);
    sender
}

/// A request whose body ends when the sender is dropped.
pub fn post(uri: &str) -> (Sender<Bytes, io::Error>, Request<Body>) {
    let (sender, body) = Channel::new(1);
    (sender, Request::post(uri).header("cookie", "a=1").header("cookie", "b=2").body(body).unwrap())
}

#[tokio::test(flavor = "local")]
async fn requests_run_side_by_side_and_reach_the_backend_as_http_1_1() {
    let app = App::new(1);
    let proxy = Proxy::to(&[&app]).await;
    let mut client = handshake(proxy.connect().await).await;
    let (mut upload, request) = post("http://a.test:81/x?y");
    let slow = client.send_request(request);
    let (mut backend, head) = app.take().await;
    assert!(head.starts_with("POST /x?y HTTP/1.1\r\n"), "{head}");
    assert_eq!([header(&head, "host"), header(&head, "cookie")], ["a.test:81", "a=1; b=2"]);

    let fast = client.send_request(post("http://a.test/").1);
    app.answer(201).await;
    assert_eq!(soon(fast).await.unwrap().status(), 201);

    upload.send_data("one".into()).await.unwrap();
    drop(upload);
    assert_eq!(backend.until("0\r\n\r\n").await, "3\r\none\r\n0\r\n\r\n");
    backend.write("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n").await;
    backend.write("3\r\ntwo\r\n0\r\nsum: 3\r\n\r\n").await;
    let body = soon(soon(slow).await.unwrap().into_body().collect()).await.unwrap();
    assert_eq!(body.trailers().unwrap()["sum"], "3");
    assert_eq!(body.to_bytes(), "two");
}

#[tokio::test(flavor = "local")]
async fn a_cancelled_upload_never_looks_complete_and_is_no_error() {
    let app = App::new(1);
    let proxy = Proxy::to(&[&app]).await;
    let mut client = handshake(proxy.connect().await).await;
    let (upload, request) = post("http://a.test/");
    let _response = client.send_request(request);
    let (mut backend, _) = app.take().await;
    upload.abort(io::ErrorKind::Interrupted.into());
    assert_eq!(backend.rest().await, "");
    assert_eq!(proxy.traffic().await.backends[&1], (0, 0));
}

#[tokio::test(flavor = "local")]
async fn a_stop_lets_a_request_finish() {
    let app = App::new(1);
    let mut proxy = Proxy::to(&[&app]).await;
    let mut client = handshake(proxy.connect().await).await;
    let response = client.send_request(post("http://a.test/").1);
    let (mut backend, _) = app.take().await;
    backend.head().await;
    proxy.stop();
    proxy.traffic().await;
    backend.reply("").await;
    assert_eq!(soon(response).await.unwrap().status(), 200);
    soon(&mut proxy.task).await.unwrap().unwrap();
}

#[tokio::test(flavor = "local")]
async fn a_client_is_told_how_many_requests_it_may_have_open() {
    let proxy = Proxy::to(&[]).await;
    let mut client = proxy.send("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n").await;
    let frame = soon(client.stream.fill_buf()).await.unwrap();
    let mut settings = frame[9..][..frame[2].into()].chunks(6);
    assert!(settings.any(|setting| setting == [0, 3, 0, 0, 0, 128]));
}
