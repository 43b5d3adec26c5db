use upkeep_core::Route;

use crate::support::*;

fn at(node: &str, app: &App, host: Option<&str>, path: Option<&str>) -> Route {
    let mut route = route(node, &[app]);
    (route.endpoint.host, route.endpoint.path) = (host.map(Into::into), path.map(Into::into));
    route
}

async fn get(proxy: &Proxy, host: &str, target: &str) -> Wire {
    proxy.send(&format!("GET {target} HTTP/1.1\r\nHost: {host}\r\n\r\n")).await
}

#[tokio::test(flavor = "local")]
async fn an_exact_host_wins_and_then_the_longest_prefix_of_whole_segments() {
    let [any, any_api, site, api, v2] = [1, 2, 3, 4, 5].map(App::new);
    let (proxy, host) = (Proxy::to(&[]).await, Some("a.test"));
    let routes = [
        at("any", &any, None, None),
        at("any-api", &any_api, None, Some("/api/v2/all")),
        at("site", &site, host, None),
        at("api", &api, host, Some("/api")),
        at("v2", &v2, host, Some("/api/v2")),
    ];
    proxy.set(routes).await;
    for (host, target, app) in [
        ("b.test", "/api", &any),
        ("b.test", "/api/v2/all", &any_api),
        ("A.Test.:8000", "/", &site),
        ("a.test", "/apiary", &site),
        ("a.test", "/api%2Fv2", &site),
        ("a.test", "/api?v2", &api),
        ("a.test", "/%61pi/", &api),
        ("a.test", "/api/v2/all", &v2),
    ] {
        let _client = get(&proxy, host, target).await;
        let head = app.answer(200).await;
        assert!(head.starts_with(&format!("GET {target} HTTP/1.1\r\n")), "{head}");
        assert_eq!(header(&head, "host"), host);
    }
}

#[tokio::test(flavor = "local")]
async fn a_request_that_matches_nothing_gets_a_404_that_names_no_route() {
    let (app, proxy) = (App::new(1), Proxy::to(&[]).await);
    proxy.set([at("secret", &app, Some("a.test"), Some("/hidden"))]).await;
    for (host, target) in [("b.test", "/hidden"), ("a.test", "/")] {
        let mut client = get(&proxy, host, target).await;
        let head = client.head().await;
        assert!(head.starts_with("HTTP/1.1 404") && head.contains("text/plain"), "{head}");
        assert_eq!(client.until("\n").await, "No service is exposed at this host and path.\n");
    }
}

#[tokio::test(flavor = "local")]
async fn a_path_cannot_climb_out_of_its_prefix() {
    let (app, proxy) = (App::new(1), Proxy::to(&[]).await);
    proxy.set([at("api", &app, None, Some("/api")), at("b", &app, Some("b.test"), None)]).await;
    for target in ["/api/../x", "/api/%2e%2E/x", "/api/..%2fx", "/api/..%5cx", "/api/..;/x"] {
        assert_eq!(get(&proxy, "a.test", target).await.status().await, 400, "{target}");
    }
    for (host, target) in [("a.test", "/api/a..b?up=../"), ("b.test", "/api/../x")] {
        let _client = get(&proxy, host, target).await;
        assert!(app.answer(200).await.contains(target));
    }
}

#[tokio::test(flavor = "local")]
async fn the_host_of_an_absolute_target_overrides_the_header() {
    let (app, proxy) = (App::new(1), Proxy::to(&[]).await);
    proxy.set([at("web", &app, Some("a.test"), None)]).await;
    for (target, path) in [("http://a.test/x?y", "/x?y"), ("http://a.test", "/")] {
        let _client = get(&proxy, "b.test", target).await;
        let head = app.answer(200).await;
        assert!(head.starts_with(&format!("GET {path} HTTP/1.1")), "{head}");
        assert_eq!(header(&head, "host"), "a.test");
    }
}

#[tokio::test(flavor = "local")]
async fn an_ambiguous_request_reaches_no_backend() {
    let proxy = Proxy::to(&[]).await;
    for (head, status) in [
        ("GET / HTTP/1.1", 400),
        ("GET / HTTP/1.1\r\nHost: a.test\r\nHost: b.test", 400),
        ("GET / HTTP/1.1\r\nHost: a.test:1@b.test", 400),
        ("GET http://a.test@b.test/ HTTP/1.1\r\nHost: a.test", 400),
        ("GET a.test HTTP/1.1\r\nHost: a.test", 400),
        ("GET * HTTP/1.1\r\nHost: a.test", 400),
        ("CONNECT a.test:80 HTTP/1.1\r\nHost: a.test", 501),
        ("POST / HTTP/1.1\r\nHost: a.test\r\nTransfer-Encoding: gzip, chunked", 501),
    ] {
        assert_eq!(proxy.send(&format!("{head}\r\n\r\n")).await.status().await, status, "{head}");
    }
    assert_eq!(proxy.traffic().await.arrived, 0);
}
