use upkeep_core::Route;
use upkeep_ipc::proxy::Reply;

use crate::support::*;

const UPGRADE: &str = "Connection: keep-alive, Upgrade\r\nUpgrade: websocket\r\n\r\n";

/// The client's end and the backend's.
pub async fn open_websocket(proxy: &Proxy, app: &App) -> (Wire, Wire) {
    let mut client = proxy.send(&format!("GET / HTTP/1.1\r\nHost: a.test\r\n{UPGRADE}early")).await;
    let (mut backend, request) = app.take().await;
    backend.write(&format!("HTTP/1.1 101 Switching Protocols\r\n{UPGRADE}hello")).await;
    for head in [request, client.head().await] {
        assert_eq!(
            [header(&head, "connection"), header(&head, "upgrade")],
            ["Upgrade", "websocket"]
        );
    }
    assert_eq!([client.until("hello").await, backend.until("early").await], ["hello", "early"]);
    (client, backend)
}

pub async fn open_events(proxy: &Proxy, app: &App) -> (Wire, Wire) {
    let mut client = proxy.send(GET).await;
    let (mut backend, _) = app.take().await;
    backend
        .write("HTTP/1.1 200 OK\r\nContent-Type: text/event-stream; charset=utf-8\r\n\r\n")
        .await;
    assert_eq!(client.status().await, 200);
    (client, backend)
}

#[tokio::test(flavor = "local")]
async fn streams_outlive_the_route_and_are_awaited_only_on_request() {
    let app = App::new(1);
    let proxy = Proxy::to(&[&app]).await;
    let mut streams = vec![open_websocket(&proxy, &app).await, open_events(&proxy, &app).await];
    proxy.route_to(&[]).await;
    assert_eq!(proxy.ask(app.drained(false)).await, Reply::Done);
    let drained = proxy.begin(app.drained(true)).await;
    while let Some((mut client, mut backend)) = streams.pop() {
        assert!(proxy.is_pending(&drained).await);
        backend.write("data: more").await;
        client.until("data: more").await;
    }
    assert_eq!(soon(drained).await.unwrap(), Reply::Done);
}

#[tokio::test(flavor = "local")]
async fn streams_are_closed_after_the_grace_period_but_requests_are_not() {
    let app = App::new(1);
    let proxy = Proxy::to(&[&app]).await;
    let (mut socket, mut socket_backend) = open_websocket(&proxy, &app).await;
    let (mut events, mut events_backend) = open_events(&proxy, &app).await;
    let (mut slow, (mut slow_backend, _)) = (proxy.send(GET).await, app.take().await);
    proxy.set([Route { grace: SHORT, ..route("web", &[]) }]).await;
    assert_eq!(events.head().await, "0\r\n\r\n");
    for end in [&mut socket, &mut socket_backend, &mut events_backend] {
        assert_eq!(end.rest().await, "");
    }
    slow_backend.reply("").await;
    assert_eq!(slow.status().await, 200);
    assert_eq!(proxy.ask(app.drained(true)).await, Reply::Done);
}

#[tokio::test(flavor = "local")]
async fn a_backend_that_returns_to_the_route_keeps_its_streams() {
    let [returning, gone] = [1, 2].map(App::new);
    let proxy = Proxy::to(&[&returning, &gone]).await;
    let (mut client, mut backend) = open_websocket(&proxy, &returning).await;
    let (mut other, _backend) = open_websocket(&proxy, &gone).await;
    proxy.set([Route { grace: 20 * SHORT, ..route("web", &[]) }]).await;
    proxy.route_to(&[&returning]).await;
    assert_eq!(other.rest().await, "");
    client.write("ping").await;
    assert_eq!(backend.until("ping").await, "ping");
}

#[tokio::test(flavor = "local")]
async fn an_upgrade_that_the_backend_declines_leaves_the_connection_speaking_http() {
    let app = App::new(1);
    let proxy = Proxy::to(&[&app]).await;
    let mut client = proxy.send(&format!("GET / HTTP/1.1\r\nHost: a.test\r\n{UPGRADE}")).await;
    app.answer(403).await;
    assert!(client.until("0\r\n\r\n").await.starts_with("HTTP/1.1 403"));
    client
        .write(&format!("GET / HTTP/1.1\r\nHost: a.test\r\n{UPGRADE}").replace("websocket", "h2c"))
        .await;
    assert_eq!(header(&app.answer(200).await, "upgrade"), "");
}
