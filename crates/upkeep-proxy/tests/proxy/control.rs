use tokio::io::AsyncWriteExt;
use upkeep_ipc::Versioned;
use upkeep_ipc::proxy::{Reply, Request, VERSION};
use upkeep_proxy::Limits;

use crate::support::*;

#[tokio::test(flavor = "local")]
async fn a_connection_waits_in_the_backlog_until_there_are_routes() {
    let (app, proxy) = (App::new(1), Proxy::start(Limits::default()));
    let mut client = proxy.send(GET).await;
    assert_eq!(proxy.ask(Request::Traffic).await, Reply::Traffic(vec![]));
    proxy.route_to(&[&app]).await;
    app.answer(200).await;
    assert_eq!(client.status().await, 200);
}

#[tokio::test(flavor = "local")]
async fn a_request_of_a_later_release_is_not_understood() {
    let proxy = Proxy::start(Limits::default());
    for (v, body) in [(VERSION + 1, "traffic"), (VERSION, "new-request")] {
        let mut control = proxy.control();
        control.send(&Versioned { v, body }).await.unwrap();
        let reply: Versioned<Reply> = soon(control.receive()).await.unwrap();
        assert_eq!(reply.body, Reply::NotUnderstood);
    }
}

#[tokio::test(flavor = "local")]
async fn hanging_up_cancels_a_wait() {
    let app = App::new(1);
    let proxy = Proxy::to(&[&app]).await;
    let mut connection = proxy.control();
    connection.send(&Versioned { v: VERSION, body: app.drained(true) }).await.unwrap();
    connection.stream_mut().shutdown().await.unwrap();
    assert!(matches!(soon(connection.receive_line()).await, Err(upkeep_ipc::Error::Closed)));
}

#[tokio::test(flavor = "local")]
async fn a_process_is_drained_once_it_is_in_no_route_and_its_last_body_has_ended() {
    let app = App::new(1);
    let proxy = Proxy::to(&[&app]).await;
    let drained = proxy.begin(app.drained(false)).await;
    assert!(proxy.is_pending(&drained).await);
    let mut client = proxy.send(GET).await;
    let (mut backend, _) = app.take().await;
    proxy.set([]).await;
    assert!(proxy.is_pending(&drained).await);
    backend.write("HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\none").await;
    client.until("one").await;
    assert!(proxy.is_pending(&drained).await);
    backend.write("two").await;
    assert_eq!(soon(drained).await.unwrap(), Reply::Done);
    assert_eq!((client.until("two").await, backend.rest().await), ("two".into(), String::new()));
}

#[tokio::test(flavor = "local")]
async fn answers_are_counted_by_version_across_changes_of_route() {
    let [mut old, mut new] = [1, 2].map(App::new);
    [old.backend.version, new.backend.version] = ["1", "2"].map(|name| name.parse().ok());
    let proxy = Proxy::to(&[]).await;
    for (app, status) in [(&old, 200), (&new, 500), (&new, 404), (&old, 200), (&new, 503)] {
        proxy.route_to(&[app]).await;
        let _client = proxy.send(GET).await;
        app.answer(status).await;
    }
    let traffic = proxy.traffic().await;
    assert_eq!((traffic.arrived, traffic.backends), (5, [(2, (3, 2))].into()));
    let counts =
        traffic.versions.into_iter().map(|it| (it.version, it.requests, it.errors, it.recent));
    let expected = [(old.backend.version, 2, 0, (2, 0)), (new.backend.version, 3, 2, (3, 2))];
    assert_eq!(counts.collect::<Vec<_>>(), expected);
}

#[tokio::test(flavor = "local")]
async fn a_client_that_gives_up_is_no_error_and_its_backend_is_told() {
    let app = App::new(1);
    let proxy = Proxy::to(&[&app]).await;
    let client = proxy.send(GET).await;
    let (mut backend, _) = app.take().await;
    drop(client);
    assert_eq!(backend.rest().await, "");
    let traffic = proxy.traffic().await;
    assert_eq!((traffic.open, traffic.unserved, traffic.versions[0].errors), (0, 0, 0));
}

#[cfg(target_os = "linux")]
#[tokio::test(flavor = "local")]
async fn a_process_is_not_drained_while_a_request_is_connecting_to_it() {
    let mut app = App::refusing(1);
    let _queued = app.listen_with_full_backlog().await;
    let proxy = Proxy::to(&[&app]).await;
    let mut client = proxy.send(GET).await;
    proxy.until_open(1).await;
    proxy.route_to(&[]).await;
    let drained = proxy.begin(app.drained(false)).await;
    assert!(proxy.is_pending(&drained).await);
    app.accept().await;
    app.answer(200).await;
    assert_eq!((client.status().await, soon(drained).await.unwrap()), (200, Reply::Done));
}
