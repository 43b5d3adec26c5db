use tokio::io::AsyncWriteExt;
use upkeep_proxy::Limits;

use crate::support::*;

async fn start(limits: Limits) -> (App, Proxy) {
    let (app, proxy) = (App::new(1), Proxy::start(limits));
    proxy.route_to(&[&app]).await;
    (app, proxy)
}

#[tokio::test(flavor = "local")]
async fn a_head_over_the_limit_gets_a_431() {
    let (app, proxy) = start(Limits::default()).await;
    let of_size = |size| format!("GET / HTTP/1.1\r\nHost: a\r\nBig: {}\r\n\r\n", "x".repeat(size));
    assert_eq!(proxy.send(&of_size(65 << 10)).await.status().await, 431);
    let _client = proxy.send(&of_size(63 << 10)).await;
    assert_eq!(header(&app.answer(200).await, "big").len(), 63 << 10);
}

#[tokio::test(flavor = "local")]
async fn a_connection_that_sends_no_whole_head_is_closed() {
    let (_app, proxy) = start(Limits { first_head: SHORT, ..Limits::default() }).await;
    for sent in ["", "PRI * HTTP/2", "GET / HTTP/1.1\r\nHost: a"] {
        assert_eq!(proxy.send(sent).await.rest().await, "");
    }
}

#[tokio::test(flavor = "local")]
async fn an_idle_connection_is_closed_but_not_one_that_waits_for_an_answer() {
    let (app, proxy) = start(Limits { idle: SHORT, ..Limits::default() }).await;
    let (mut slow, (mut backend, _)) = (proxy.send(GET).await, app.take().await);
    let mut idle = proxy.send(GET).await;
    app.answer(204).await;
    assert!(idle.rest().await.starts_with("HTTP/1.1 204"));
    backend.reply("late").await;
    assert!(slow.rest().await.ends_with("late"));
}

#[tokio::test(flavor = "local")]
async fn a_client_that_stops_sending_or_reading_is_dropped() {
    let (app, proxy) = start(Limits { stall: SHORT, ..Limits::default() }).await;
    let mut client = proxy.send(POST.strip_suffix("dy").unwrap()).await;
    assert!(app.accept().await.rest().await.ends_with("bo"));
    assert_eq!(client.status().await, 400);

    let (_client, (mut backend, _)) = (proxy.send(GET).await, app.take().await);
    backend.write("HTTP/1.1 200 OK\r\n\r\n").await;
    soon(async { while backend.stream.write_all(&[b'x'; 1 << 16]).await.is_ok() {} }).await;
    assert_eq!(proxy.traffic().await.versions[0].errors, 0);
}

#[tokio::test(flavor = "local")]
async fn with_too_many_connections_the_one_that_has_been_idle_longest_makes_room() {
    let (app, proxy) = start(Limits { connections: 2, ..Limits::default() }).await;
    let (mut busy, (mut backend, _)) = (proxy.send(GET).await, app.take().await);
    let (mut oldest, mut newer) = (proxy.connect().await, proxy.connect().await);
    assert_eq!(oldest.rest().await, "");
    newer.write(GET).await;
    app.answer(204).await;
    backend.reply("").await;
    assert_eq!((newer.status().await, busy.status().await), (204, 200));
}
