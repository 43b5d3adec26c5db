use std::time::Duration;

use upkeep_core::{Protocol, Route};
use upkeep_ipc::proxy::{Reply, Request};
use upkeep_proxy::Limits;

use crate::support::*;

async fn assert_unavailable(client: &mut Wire) {
    let head = client.head().await;
    assert!(head.starts_with("HTTP/1.1 503") && header(&head, "retry-after") == "1", "{head}");
}

#[tokio::test(flavor = "local")]
async fn a_request_waits_for_a_backend_and_the_daemon_hears_of_it() {
    let (app, proxy) = (App::new(1), Proxy::to(&[]).await);
    let wanted = Request::AwaitRequest { run: run_id(), node: "web".parse().unwrap() };
    let reply = proxy.begin(wanted.clone()).await;
    assert!(proxy.is_pending(&reply).await);
    let mut client = proxy.send(POST).await;
    assert_eq!(soon(reply).await.unwrap(), Reply::Done);
    assert_eq!(proxy.ask(wanted).await, Reply::Done);
    proxy.route_to(&[&app]).await;
    app.answer(200).await;
    assert_eq!(client.status().await, 200);
}

#[tokio::test(flavor = "local")]
async fn a_wait_ends_when_its_time_is_up_or_no_process_is_on_its_way_or_the_route_is_gone() {
    let waiting = |wait| vec![Route { wait, ..route("web", &[]) }];
    for routes in [waiting(SHORT), waiting(Duration::ZERO), vec![]] {
        let proxy = Proxy::to(&[]).await;
        let mut client = proxy.send(GET).await;
        proxy.until_open(1).await;
        proxy.set(routes).await;
        assert_unavailable(&mut client).await;
    }
}

#[tokio::test(flavor = "local")]
async fn a_waiting_request_goes_to_the_service_that_takes_over_its_route() {
    for protocol in [Protocol::Http, Protocol::Tcp] {
        let (app, proxy) = (App::new(1), Proxy::start(Limits::default()));
        let routes = |node: &str, apps: &[&App]| {
            let mut route = route(node, apps);
            route.endpoint.protocol = protocol;
            [route]
        };
        proxy.set(routes("web", &[])).await;
        let mut client = proxy.send(POST).await;
        proxy.until_open(1).await;
        proxy.set(routes("site", &[])).await;
        proxy.ask(Request::AwaitRequest { run: run_id(), node: "site".parse().unwrap() }).await;
        proxy.set(routes("site", &[&app])).await;
        app.take().await.0.reply("").await;
        assert_eq!(client.status().await, 200);
        let traffic = proxy.traffic().await;
        assert_eq!((traffic.arrived, traffic.unserved), (1, 0));
    }
}

#[tokio::test(flavor = "local")]
async fn a_backend_that_refuses_is_tried_again() {
    let (mut app, proxy) = (App::refusing(1), Proxy::start(Limits::default()));
    proxy.route_to(&[&app]).await;
    let mut client = proxy.send(POST).await;
    proxy.ask(Request::AwaitRequest { run: run_id(), node: "web".parse().unwrap() }).await;
    app.listen();
    app.answer(200).await;
    assert_eq!(client.status().await, 200);
}

#[tokio::test(flavor = "local")]
async fn backends_that_keep_refusing_give_a_503_that_counts_against_no_version() {
    let [one, two] = [1, 2].map(App::refusing);
    let proxy = Proxy::start(Limits { refused: SHORT, ..Limits::default() });
    proxy.set([Route { wait: Duration::ZERO, ..route("web", &[&one, &two]) }]).await;
    assert_unavailable(&mut proxy.send(GET).await).await;
    let traffic = proxy.traffic().await;
    assert_eq!((traffic.arrived, traffic.unserved, traffic.versions[0].requests), (1, 1, 0));
}

#[tokio::test(flavor = "local")]
async fn only_so_many_requests_wait_and_one_that_hangs_up_frees_its_place() {
    let (app, proxy) = (App::new(1), Proxy::start(Limits { waiting: 1, ..Limits::default() }));
    proxy.route_to(&[]).await;
    let first = proxy.send(POST).await;
    proxy.until_open(1).await;
    assert_unavailable(&mut proxy.send(GET).await).await;
    drop(first);
    proxy.until_open(0).await;
    let _third = proxy.send(GET).await;
    proxy.until_open(1).await;
    proxy.route_to(&[&app]).await;
    assert!(app.answer(200).await.starts_with("GET"));
    assert_eq!(proxy.traffic().await.unserved, 1);
}
