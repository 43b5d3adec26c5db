//! A proxy with no file descriptors left. The limit is the process's, so this test has its own.

#![allow(clippy::unwrap_used, reason = "test code")]

#[allow(dead_code, reason = "the other tests use the rest")]
#[path = "proxy/support.rs"]
mod support;

use std::fs::File;
use std::iter;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use support::*;

#[tokio::test(flavor = "local")]
async fn with_no_descriptors_left_idle_connections_are_closed_and_requests_wait() {
    setrlimit(Resource::Nofile, Rlimit { current: Some(128), ..getrlimit(Resource::Nofile) })
        .unwrap();
    let app = App::new(1);
    let proxy = Proxy::to(&[&app]).await;
    let (mut idle, mut accepted) = (proxy.connect().await, proxy.connect().await);
    proxy.traffic().await;

    let mut files: Vec<_> = iter::from_fn(|| File::open("/dev/null").ok()).collect();
    files.pop();
    let mut in_backlog = proxy.send(GET).await;
    accepted.write(GET).await;
    assert_eq!(idle.rest().await, "");

    drop(files);
    app.answer(200).await;
    app.answer(200).await;
    assert_eq!((accepted.status().await, in_backlog.status().await), (200, 200));
}
