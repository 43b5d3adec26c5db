//! Large graphs. A recursive walk would overflow the stack here, and a quadratic one take minutes.

use upkeep_core::Definition;

use crate::bench::{Bench, service, task};

const SIZE: usize = 5_000;

fn names() -> Vec<String> {
    (0..SIZE).map(|number| format!("n{number:04}")).collect()
}

fn chain(names: &[String], link: fn(&str, &[&str]) -> Definition) -> Vec<Definition> {
    let rest = names.windows(2).map(|pair| link(&pair[1], &[&pair[0]]));
    std::iter::once(service(&names[0], &[])).chain(rest).collect()
}

/// The order in which the services started, and that in which they stopped.
fn up_and_down(nodes: &[Definition]) -> (Vec<String>, Vec<String>) {
    let mut bench = Bench::new();
    bench.up(nodes);
    bench.down();
    assert!(bench.keepers.is_empty() && bench.run.deadline().is_none());
    (bench.instances_of("service-started"), bench.instances_of("service-stopped"))
}

#[test]
fn a_long_chain_of_services_goes_up_and_down_in_order() {
    let (started, mut stopped) = up_and_down(&chain(&names(), service));
    stopped.reverse();
    assert!(started == names() && stopped == names());
}

#[test]
fn services_keep_their_order_across_a_long_chain_of_tasks() {
    let mut nodes = chain(&names(), task);
    nodes.push(service("web", &["n4999"]));
    let (started, stopped) = up_and_down(&nodes);
    assert_eq!([started, stopped], [["n0000", "web"], ["web", "n0000"]]);
}

#[test]
fn a_long_chain_is_removed_in_order() {
    let mut bench = Bench::with(&chain(&names(), service));
    bench.up(&[]);
    assert!(bench.instances_of("service-stopped").iter().rev().eq(&names()));
}

#[test]
fn a_service_with_many_needs_starts_last_and_stops_first() {
    let names = names();
    let needs: Vec<&str> = names.iter().map(String::as_str).collect();
    let mut nodes: Vec<_> = needs.iter().map(|name| service(name, &[])).collect();
    nodes.push(service("web", &needs));
    let (started, stopped) = up_and_down(&nodes);
    assert_eq!([&started[SIZE], &stopped[0]], ["web"; 2]);
}

#[test]
fn a_service_that_many_need_starts_first_and_stops_last() {
    let mut nodes: Vec<_> = names().iter().map(|name| service(name, &["db"])).collect();
    nodes.push(service("db", &[]));
    let (started, stopped) = up_and_down(&nodes);
    assert_eq!([&started[0], &stopped[SIZE]], ["db"; 2]);
}
