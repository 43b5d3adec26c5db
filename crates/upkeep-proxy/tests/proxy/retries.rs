use crate::support::*;

#[tokio::test(flavor = "local")]
async fn any_request_that_is_refused_goes_to_another_backend() {
    let (dead, alive) = (App::refusing(1), App::new(2));
    let proxy = Proxy::to(&[&dead, &alive]).await;
    let mut client = proxy.send(POST).await;
    let (mut backend, _) = alive.take().await;
    assert_eq!(backend.until("body").await, "body");
    backend.reply("").await;
    assert_eq!(client.status().await, 200);
    assert_eq!(proxy.traffic().await.backends, [(1, (0, 0)), (2, (1, 0))].into());
}

#[tokio::test(flavor = "local")]
async fn a_connection_that_the_backend_has_closed_is_not_used() {
    let app = App::new(1);
    let proxy = Proxy::to(&[&app]).await;
    let mut client = proxy.send(GET).await;
    let (mut backend, _) = app.take().await;
    backend.reply("one").await;
    client.until("one").await;
    drop(backend);
    proxy.until_open(0).await;
    client.write(POST).await;
    app.answer(201).await;
    assert_eq!(client.status().await, 201);
}

#[tokio::test(flavor = "local")]
async fn an_unanswered_get_is_repeated_on_another_backend_and_counts_against_the_first() {
    let [one, two] = [1, 2].map(App::new);
    let proxy = Proxy::to(&[&one, &two]).await;
    let mut client = proxy.send("GET /é?a=%2F HTTP/1.1\r\nHost: a\r\nB: é\r\nB:\r\n\r\n").await;
    let first = one.take().await.1;
    assert_eq!(two.answer(200).await, first);
    assert_eq!(client.status().await, 200);
    assert_eq!(proxy.traffic().await.backends, [(1, (1, 1)), (2, (1, 0))].into());
}

#[tokio::test(flavor = "local")]
async fn an_unanswered_get_is_repeated_on_the_only_backend() {
    let app = App::new(1);
    let proxy = Proxy::to(&[&app]).await;
    let mut client = proxy.send(GET).await;
    app.take().await;
    app.answer(200).await;
    assert_eq!(client.status().await, 200);
}

#[tokio::test(flavor = "local")]
async fn a_request_is_repeated_only_once() {
    let [one, two, three] = [1, 2, 3].map(App::new);
    let proxy = Proxy::to(&[&one, &two, &three]).await;
    let mut client = proxy.send(GET).await;
    one.take().await;
    two.take().await;
    assert_eq!(client.status().await, 502);
}

#[tokio::test(flavor = "local")]
async fn a_request_that_is_not_safe_to_repeat_gets_a_502() {
    let (empty_post, put) = (GET.replace("GET", "POST"), POST.replace("POST", "PUT"));
    let upgrade = "HTTP/1.1 101 Switching Protocols\r\n\r\n";
    for (request, answer) in
        [(POST, ""), (&empty_post, ""), (&put, ""), (GET, "HTTP/1.1 2"), (GET, upgrade)]
    {
        let [one, two] = [1, 2].map(App::new);
        let proxy = Proxy::to(&[&one, &two]).await;
        let mut client = proxy.send(request).await;
        one.take().await.0.write(answer).await;
        assert_eq!(client.status().await, 502, "{request}");
        let traffic = proxy.traffic().await;
        assert_eq!((traffic.versions[0].recent, traffic.unserved), ((1, 1), 0));
    }
}
