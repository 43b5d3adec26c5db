use std::time::Duration;

use tokio::io::AsyncWriteExt;
use upkeep_core::{Protocol, Route};
use upkeep_ipc::proxy::Reply;

use crate::support::*;

pub fn tcp_route(apps: &[&App]) -> Route {
    let mut route = route("db", apps);
    route.endpoint.protocol = Protocol::Tcp;
    route
}

async fn start(apps: &[&App]) -> Proxy {
    let proxy = Proxy::to(&[]).await;
    proxy.set([tcp_route(apps)]).await;
    proxy
}

#[tokio::test(flavor = "local")]
async fn the_server_may_speak_first_and_each_direction_closes_by_itself() {
    let (dead, app) = (App::refusing(1), App::new(2));
    let proxy = start(&[&dead, &app]).await;
    let (mut client, mut backend) = (proxy.connect().await, app.accept().await);
    backend.write("hello").await;
    client.until("hello").await;
    client.write("question").await;
    client.stream.shutdown().await.unwrap();
    assert_eq!(backend.rest().await, "question");
    backend.write("answer").await;
    drop(backend);
    assert_eq!(client.rest().await, "answer");
}

#[tokio::test(flavor = "local")]
async fn a_connection_waits_for_a_backend_unless_its_client_has_left() {
    let (app, proxy) = (App::new(1), start(&[]).await);
    let (mut client, probe) = (proxy.send("early").await, proxy.connect().await);
    client.stream.shutdown().await.unwrap();
    proxy.until_open(2).await;
    drop(probe);
    proxy.until_open(1).await;
    proxy.set([tcp_route(&[&app])]).await;
    assert_eq!(app.accept().await.rest().await, "early");

    proxy.set([Route { wait: Duration::ZERO, ..tcp_route(&[]) }]).await;
    assert_eq!(proxy.connect().await.rest().await, "");
    assert_eq!(proxy.traffic().await.unserved, 1);
}

#[tokio::test(flavor = "local")]
async fn a_connection_is_in_flight_until_it_ends_or_the_grace_period_does() {
    let [one, two] = [1, 2].map(App::new);
    let proxy = start(&[&one, &two]).await;
    let first = (proxy.connect().await, one.accept().await);
    let (mut second, _backend) = (proxy.connect().await, two.accept().await);
    proxy.set([tcp_route(&[&two])]).await;
    let drained = proxy.begin(one.drained(false)).await;
    proxy.set([Route { grace: SHORT, ..tcp_route(&[]) }]).await;
    assert_eq!(second.rest().await, "");
    assert!(proxy.is_pending(&drained).await);
    drop(first);
    assert_eq!(soon(drained).await.unwrap(), Reply::Done);
}

#[tokio::test(flavor = "local")]
async fn a_connection_from_before_a_change_of_protocol_is_not_forwarded() {
    let app = App::new(1);
    let proxy = Proxy::to(&[&app]).await;
    let mut client = proxy.send(GET).await;
    app.answer(204).await;
    client.head().await;
    proxy.set([tcp_route(&[&app])]).await;
    client.write(GET).await;
    assert!(client.rest().await.starts_with("HTTP/1.1 503"));
}
