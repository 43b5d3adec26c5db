//! Task runs: graphs of tasks and gates that run once, each with its own journal. A task run leases
//! (borrows) services from the standing run, which holds the project's services. Only an isolated
//! run has services of its own, which are copies of those.

pub mod admission;
mod arguments;
mod completion;
mod crashes;
mod edit;
mod forwarded_prompts;
mod leases;
mod ready_queue;
mod selection;
mod target;

pub(crate) use self::completion::{
    announce_completion, dependents_to_skip, record_end, stop_copies,
};
pub(crate) use self::crashes::LeasedProcesses;
pub(crate) use self::edit::record_edits;
pub(crate) use self::forwarded_prompts::ForwardedPrompts;
pub(crate) use self::leases::{Leases, StandingRun};
pub(crate) use self::ready_queue::ReadyQueue;
pub use self::selection::TaskSelection;
