//! Which endpoint an exposed service gets, and which endpoints clash.

use std::sync::Arc;

use upkeep_core::{Definition, Endpoint, Expose, Protocol, StartMode, TlsFiles};
use upkeep_model::plan::Request;

use crate::bench::{Bench, id, service};
use crate::support;

fn exposed(name: &str, expose: Expose) -> Definition {
    let mut node = service(name, &[]);
    node.policy.expose = Some(Arc::new(expose));
    node
}

fn at(address: &str) -> Expose {
    Expose { listen: address.parse().ok(), ..Expose::default() }
}

fn endpoint_of(bench: &Bench, name: &str) -> Endpoint {
    let node = &bench.run.state().nodes[id(name).node()];
    *node.definition.endpoint.clone().expect("it is exposed")
}

/// A bench in a home where `site` of the run `blog` has this endpoint.
fn beside_blog(expose: &Expose) -> Bench {
    let (run, node) = ("blog".parse().expect("a valid name"), id("site").node().clone());
    let (endpoint, mut bench) = (expose.endpoint(&node, &run, 25_000), Bench::new());
    bench.context.other_endpoints.push((run, node, endpoint));
    bench
}

#[test]
fn services_on_the_shared_port_differ_by_host_and_keep_the_port_after_down() {
    let nodes = ["web", "api"].map(|name| exposed(name, Expose::default()));
    let mut bench = Bench::with(&nodes);
    let port = endpoint_of(&bench, "web").listen.port();
    assert_eq!(endpoint_of(&bench, "api").url(), format!("http://api.shop.localhost:{port}"));
    let definitions = bench.run.state().nodes.values().map(|node| &node.definition);
    assert!(definitions.flat_map(Definition::ports).all(|own| own != port));

    bench.down();
    bench.context.seed += 1;
    bench.up(&nodes);
    assert_eq!(endpoint_of(&bench, "web").listen.port(), port);
}

#[test]
fn a_second_run_joins_the_shared_port_that_is_in_use() {
    let mut bench = beside_blog(&Expose::default());
    bench.up(&[exposed("web", Expose::default())]);
    assert_eq!(endpoint_of(&bench, "web").url(), "http://web.shop.localhost:25000");
}

#[test]
fn an_endpoint_that_clashes_with_another_runs_is_refused_with_the_rule_that_it_breaks() {
    let theirs = at("127.0.0.1:8000");
    let tls = Some(TlsFiles { cert: "/cert".into(), key: "/key".into() });
    for (ours, rule) in [
        (at("127.0.0.1:8001"), None),
        (Expose { host: Some("shop.example".into()), ..theirs.clone() }, None),
        (Expose { path: Some("/api".into()), ..theirs.clone() }, None),
        (theirs.clone(), Some("must differ in `host` or `path`")),
        (at("0.0.0.0:8000"), Some("the same `listen` address")),
        (Expose { protocol: Protocol::Tcp, ..theirs.clone() }, Some("cannot be shared")),
        (Expose { tls, ..theirs.clone() }, Some("must all have `tls`")),
    ] {
        let mut bench = beside_blog(&theirs);
        let nodes = vec![support::node(&exposed("web", ours))];
        let config = Some(support::config(&bench.project, nodes));
        let (now, request) = (bench.now(), support::start(StartMode::Up, Vec::new(), config));
        let taken =
            support::command(&mut bench.run, &mut bench.context, now, Request::Start(&request));
        let error = taken.err().map(|error| error.to_string());
        assert_eq!(error.is_some(), rule.is_some(), "{error:?}");
        for (error, rule) in error.iter().zip(rule) {
            assert!(error.contains("site of blog") && error.contains(rule), "{error}");
        }
    }
}
