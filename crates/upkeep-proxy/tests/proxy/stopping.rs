use crate::streams::{open_events, open_websocket};
use crate::support::*;

#[tokio::test(flavor = "local")]
async fn a_stop_finishes_requests_and_closes_idle_connections_and_streams() {
    let app = App::new(1);
    let mut proxy = Proxy::to(&[&app]).await;
    let mut silent = proxy.connect().await;
    let (mut socket, _socket_backend) = open_websocket(&proxy, &app).await;
    let (mut events, _events_backend) = open_events(&proxy, &app).await;
    let (mut busy, (mut backend, _)) = (proxy.send(GET).await, app.take().await);
    let mut idle = proxy.send(GET).await;
    app.answer(204).await;
    idle.head().await;

    proxy.stop();
    for client in [&mut silent, &mut socket, &mut idle] {
        assert_eq!(client.rest().await, "");
    }
    assert_eq!(events.rest().await, "0\r\n\r\n");
    let late = proxy.send(GET).await;
    assert!(!proxy.task.is_finished());
    backend.reply("done").await;
    let response = busy.rest().await;
    assert!(response.ends_with("done") && header(&response, "connection") == "close", "{response}");
    soon(&mut proxy.task).await.unwrap().unwrap();

    // The next proxy finds this connection in the backlog.
    assert_eq!(proxy.listener.accept().unwrap().1, late.stream.get_ref().local_addr().unwrap());
}

#[tokio::test(flavor = "local")]
async fn a_request_that_is_on_its_way_at_a_stop_is_answered() {
    let app = App::new(1);
    let proxy = Proxy::to(&[&app]).await;
    let mut client = proxy.send(GET).await;
    app.answer(204).await;
    client.head().await;
    proxy.stop();
    proxy.traffic().await;
    client.write(POST).await;
    app.answer(204).await;
    assert_eq!(header(&client.head().await, "connection"), "close");
}
