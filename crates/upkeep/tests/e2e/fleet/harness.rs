//! The whole way from a new fleet to a deployed version, as the other tests here take it.

use super::fleet;

#[test]
fn a_host_that_has_joined_runs_what_is_deployed() {
    let ops = fleet();
    let web1 = ops.add_host("web1", "role=web");
    ops.deploy("1").exits(0);
    assert_eq!(web1.served(), "1");
    assert_eq!(web1.migrations(), ["1"]);
}
