use tokio::io::AsyncWriteExt;

use crate::support::*;

const CHUNKED: &str = "POST / HTTP/1.1\r\nHost: a.test\r\nTransfer-Encoding: chunked\r\n\r\n";

/// More than the sockets on the way can hold.
const LARGE: usize = 32 << 20;

fn large_post() -> String {
    let body = "x".repeat(LARGE - 1);
    format!("POST / HTTP/1.1\r\nHost: a.test\r\nContent-Length: {LARGE}\r\n\r\n{body}$")
}

#[tokio::test(flavor = "local")]
async fn hop_by_hop_headers_are_removed_in_both_directions() {
    let app = App::new(1);
    let proxy = Proxy::to(&[&app]).await;
    let hops = "Connection: private, host\r\nPrivate: 1\r\nKeep-Alive: timeout=5\r\nUpgrade: x";
    let headers = format!("{hops}\r\nKept: 1\r\nKept: 2\r\n\r\n");
    let mut client = proxy.send(&format!("GET / HTTP/1.1\r\nHost: a.test\r\n{headers}")).await;
    let (mut backend, request) = app.take().await;
    backend.write(&format!("HTTP/1.1 204 No Content\r\n{headers}")).await;
    for head in [&request, &client.head().await] {
        let names = ["connection", "private", "keep-alive", "upgrade", "kept"];
        assert_eq!(names.map(|name| header(head, name)), ["", "", "", "", "1|2"], "{head}");
    }
    assert_eq!(header(&request, "host"), "a.test");
}

#[tokio::test(flavor = "local")]
async fn the_origin_is_reported_and_a_proxy_on_this_machine_is_believed() {
    let app = App::new(1);
    let proxy = Proxy::to(&[&app]).await;
    let origin = async |headers: &str| {
        let _client =
            proxy.send(&format!("GET / HTTP/1.1\r\nHost: a.test:81\r\n{headers}\r\n")).await;
        let head = app.answer(200).await;
        ["for", "proto", "host", "port"].map(|name| header(&head, &format!("x-forwarded-{name}")))
    };
    assert_eq!(origin("").await, ["127.0.0.1", "http", "a.test:81", "81"]);
    let reported = origin("X-Forwarded-For: 192.0.2.7\r\nX-Forwarded-Proto: https\r\n").await;
    assert_eq!(reported, ["192.0.2.7, 127.0.0.1", "https", "a.test:81", ""]);
}

#[tokio::test(flavor = "local")]
async fn bodies_stream_in_both_directions_at_once_with_their_trailers() {
    let app = App::new(1);
    let proxy = Proxy::to(&[&app]).await;
    let framing = "Transfer-Encoding: chunked\r\nTrailer: sum\r\n\r\n";
    let head = format!("GET / HTTP/1.1\r\nHost: a.test\r\nTE: trailers\r\n{framing}");
    let mut client = proxy.send(&head).await;
    let (mut backend, _) = app.take().await;
    backend.write(&format!("HTTP/1.1 200 OK\r\n{framing}")).await;
    assert_eq!(client.status().await, 200);
    for piece in ["3\r\none\r\n", "3\r\ntwo\r\n", "0\r\nsum: 6\r\n\r\n"] {
        client.write(piece).await;
        assert_eq!(backend.until(piece).await, piece);
        backend.write(piece).await;
        assert_eq!(client.until(piece).await, piece);
    }
    proxy.until_open(0).await;
}

#[tokio::test(flavor = "local")]
async fn an_upload_goes_on_while_the_client_does_not_read_and_after_the_response() {
    for response in ["done".to_owned(), "y".repeat(LARGE) + "done"] {
        let app = App::new(1);
        let proxy = Proxy::to(&[&app]).await;
        let client = async { proxy.send(&large_post()).await.until("done").await };
        let backend = async {
            let (backend, _) = app.take().await;
            let (reader, writer) = tokio::io::split(backend.stream);
            let mut writer = Wire::new(tokio::io::join(tokio::io::empty(), writer));
            let mut reader = Wire::new(tokio::io::join(reader, tokio::io::sink()));
            tokio::join!(writer.reply(&response), reader.until("$")).1
        };
        let (received, uploaded) = tokio::join!(client, backend);
        assert!(received.ends_with(&response) && uploaded.len() == LARGE);
    }
}

#[tokio::test(flavor = "local")]
async fn the_rejection_of_a_large_upload_reaches_the_client() {
    let app = App::new(1);
    let proxy = Proxy::to(&[&app]).await;
    let backend = async {
        let rejection = "HTTP/1.1 413 Too Large\r\nConnection: close\r\nContent-Length: 0\r\n\r\n";
        app.take().await.0.write(rejection).await;
    };
    let (mut client, request) = (proxy.connect().await, large_post());
    // A slow machine may not finish the upload while the proxy still reads it.
    let _ = tokio::join!(soon(client.stream.write_all(request.as_bytes())), backend);
    assert_eq!(client.status().await, 413);
    proxy.until_open(0).await;
}

#[tokio::test(flavor = "local")]
async fn a_client_that_expects_it_is_told_to_continue() {
    let app = App::new(1);
    let proxy = Proxy::to(&[&app]).await;
    let head =
        "PUT / HTTP/1.1\r\nHost: a.test\r\nExpect: 100-continue\r\nContent-Length: 4\r\n\r\n";
    let mut client = proxy.send(head).await;
    assert_eq!(client.status().await, 100);
    client.write("body").await;
    let (mut backend, _) = app.take().await;
    assert_eq!(backend.until("body").await, "body");
    backend.reply("").await;
    assert_eq!(client.status().await, 200);
}

#[tokio::test(flavor = "local")]
async fn a_body_that_is_cut_off_never_looks_complete() {
    let app = App::new(1);
    let proxy = Proxy::to(&[&app]).await;
    let client = proxy.send(&format!("{CHUNKED}3\r\none\r\n")).await;
    let (mut backend, _) = app.take().await;
    backend.until("one\r\n").await;
    drop(client);
    assert_eq!(backend.rest().await, "");

    let mut client = proxy.send(GET).await;
    let (mut backend, _) = app.take().await;
    backend.write("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n3\r\none\r\n").await;
    client.until("one\r\n").await;
    drop(backend);
    assert_eq!(client.rest().await, "");
}

#[tokio::test(flavor = "local")]
async fn a_malformed_body_is_the_clients_error_and_not_the_versions() {
    let app = App::new(1);
    let proxy = Proxy::to(&[&app]).await;
    assert_eq!(proxy.send(&format!("{CHUNKED}nonsense\r\n")).await.status().await, 400);
    assert_eq!(proxy.traffic().await.backends[&1], (0, 0));
}

#[tokio::test(flavor = "local")]
async fn either_side_may_speak_http_1_0() {
    let app = App::new(1);
    let proxy = Proxy::to(&[&app]).await;
    let mut client = proxy.send("GET / HTTP/1.0\r\n\r\n").await;
    assert_eq!(header(&app.answer(200).await, "host"), proxy.address.to_string());
    assert!(client.rest().await.starts_with("HTTP/1.0 200"));

    let mut client = proxy.send(GET).await;
    app.take().await.0.write("HTTP/1.0 200 OK\r\n\r\nold").await;
    assert!(client.head().await.starts_with("HTTP/1.1 200"));
    assert_eq!(client.until("0\r\n\r\n").await, "3\r\nold\r\n0\r\n\r\n");
}

#[tokio::test(flavor = "local")]
async fn pipelined_requests_are_answered_in_order() {
    let app = App::new(1);
    let proxy = Proxy::to(&[&app]).await;
    let mut client = proxy.send(&format!("{}{POST}", GET.replace("GET", "HEAD"))).await;
    let (mut backend, _) = app.take().await;
    backend.write("HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n").await;
    assert!(backend.until("body").await.starts_with("POST"));
    backend.reply("second").await;
    assert_eq!(header(&client.head().await, "content-length"), "99");
    assert!(client.until("second").await.starts_with("HTTP/1.1 200"));
}
