use tokio::net::TcpListener;

use crate::support::*;

#[tokio::test(flavor = "local")]
async fn backends_take_turns_unless_one_is_busier() {
    let [one, two] = [1, 2].map(App::new);
    let proxy = Proxy::to(&[&one, &two]).await;
    let answered_by = async |app: &App| {
        let _client = proxy.send(GET).await;
        app.answer(200).await;
    };
    for app in [&one, &two, &one, &two] {
        answered_by(app).await;
    }
    let _slow = (proxy.send(GET).await, one.take().await);
    for app in [&two, &two, &two] {
        answered_by(app).await;
    }
    assert_eq!(proxy.traffic().await.backends, [(1, (2, 0)), (2, (5, 0))].into());
}

#[tokio::test(flavor = "local")]
async fn a_connection_is_shared_by_clients_and_closed_once_it_is_idle() {
    let app = App::new(1);
    let proxy = Proxy::to(&[&app]).await;
    let mut client = proxy.send(GET).await;
    let (mut backend, _) = app.take().await;
    let mut next = proxy.connect().await;
    backend.reply("one").await;
    client.until("one").await;
    next.write(POST).await;
    backend.until("body").await;
    backend.reply("two").await;
    next.until("two").await;
    assert_eq!(backend.rest().await, "");
}

#[tokio::test(flavor = "local")]
async fn a_new_process_on_the_same_port_gets_no_connection_of_the_old_one() {
    let mut app = App::new(1);
    let proxy = Proxy::to(&[&app]).await;
    let mut client = proxy.send(GET).await;
    let (mut old, _) = app.take().await;
    old.reply("old").await;
    client.until("old").await;
    app.backend.incarnation = 2;
    proxy.route_to(&[&app]).await;
    client.write(GET).await;
    app.answer(201).await;
    assert_eq!((client.status().await, old.rest().await), (201, String::new()));
}

#[tokio::test(flavor = "local")]
async fn a_backend_that_listens_only_on_ipv6_is_found_and_remembered() {
    let mut app = App::refusing(1);
    let Ok(listener) = TcpListener::bind(("::1", app.backend.port)).await else {
        return eprintln!("skipped: this machine has no IPv6 loopback");
    };
    let proxy = Proxy::to(&[&app]).await;
    let answer_on_ipv6 = async || {
        let mut client = proxy.send(POST).await;
        let mut backend = Wire::new(soon(listener.accept()).await.unwrap().0);
        backend.until("body").await;
        backend.write("HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n").await;
        assert_eq!(client.status().await, 204);
    };
    answer_on_ipv6().await;
    app.listen();
    answer_on_ipv6().await;
}
