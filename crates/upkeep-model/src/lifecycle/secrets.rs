//! Decides what follows when a launch cannot read a secret: a variable whose value comes from a
//! file or a command. An incarnation is one process of an instance, from spawn to exit.

use upkeep_core::{EventData, Instance, Kind, StartFailure};

use super::context::Context;
use super::phase::Phase;
use super::transition::Transition;
use crate::Action;

/// An outage of a secret store must not keep a crashed service down, so an automatic restart reuses
/// the last values. A start that a command asked for fails, and so do its retries: the command may
/// be meant to take an old value out of use.
pub(super) fn on_unread(
    phase: &Phase,
    cx: &mut Context<'_>,
    failure: StartFailure,
    has_last_values: bool,
) -> Transition {
    let is_automatic = cx.kind == Kind::Service
        && (cx.instance().is_some_and(Instance::restarts_by_itself) || cx.is_rolling_back());
    if !(is_automatic && has_last_values && matches!(phase, Phase::Launching(_))) {
        return Transition::start_failed(failure);
    }
    cx.record(EventData::SecretsReused { incarnation: cx.incarnation, reason: failure.message });
    cx.act(Action::ReuseSecrets(cx.incarnation));
    Transition::None
}
