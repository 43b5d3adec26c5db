//! Derives a node's settings in an isolated run (`upkeep run --isolated`) from those in the config.
//! A service there is a *copy* of the project's own service, which is the *original*.

use upkeep_core::{
    DEFAULT_PRIORITY, Kind, Leftovers, Node, Order, Plan, Policy, Port, RolloutPolicy, Spec,
    port_variable,
};

use super::port_search;
use super::variable_use::VariableUse;

pub(super) fn of(original: &Node, plan: &Plan) -> Node {
    let mut node = original.clone();
    // A scheduled task has its own data here, and so need not wait for the original.
    node.schedule = None;
    if node.kind != Kind::Service {
        return node;
    }
    node.port = node.port.map(|_| Port::Auto);
    // A copy starts at once, is never replaced, and leaves nothing behind.
    node.policy = Policy {
        expose: None,
        on_demand: false,
        idle_stop: None,
        priority: DEFAULT_PRIORITY,
        order: Order::StopFirst,
        rollout: RolloutPolicy::default(),
        restart_schedule: None,
        watches_files: false,
        leftovers: Leftovers::Kill,
        ..node.policy
    };
    node.spec = Spec { watched: Vec::new(), before_stop: None, after_ready: None, ..node.spec };

    // A service with another port beside its socket would need two fresh ports. It is refused.
    let socket_port = original.spec.listen.as_ref().and_then(port_search::listen_port);
    if socket_port.is_some_and(|port| original.port.is_none_or(|own| own == Port::Fixed(port))) {
        node.port = Some(Port::Auto);
        node.spec.listen = format!("${{{}}}", port_variable(&node.name)).parse().ok();
    }
    // A command such as `redis-cli shutdown` would stop the original. The copy gets the signal.
    let variables = VariableUse::new(original, plan);
    node.spec.stop_run.take_if(|command| !variables.tells_copies_apart(command.texts()));
    node
}
