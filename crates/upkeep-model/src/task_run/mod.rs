//! Task runs: graphs of tasks and gates that run once, each graph with its own journal.
//!
//! A task run has no services. It leases those that it needs from the project's standing run.

mod completion;
mod edit;
mod forwarded_prompts;
mod leases;
mod ready_queue;
mod selection;

pub use self::selection::TaskSelection;
pub(crate) use self::{
    completion::{announce_completion, dependents_to_skip, record_end},
    edit::record_edits,
    forwarded_prompts::ForwardedPrompts,
    leases::{LeaseCheck, Leases, StandingRun},
    ready_queue::ReadyQueue,
};
