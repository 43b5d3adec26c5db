//! What the parts of a run's driver need to do I/O. It holds no state of the run.

use upkeep_store::{Home, RunDir};

use crate::keeper::spawner::Spawner;
use crate::message::RunSender;
use crate::proxy::Proxies;

#[derive(Clone)]
pub(crate) struct RunHandles {
    pub home: Home,
    pub dir: RunDir,
    pub spawner: Spawner,
    pub proxies: Proxies,
    pub sender: RunSender,
}
