//! What upkeep asks of a service manager. `systemd` and `launchd` each implement it.

use crate::problem::InstallProblem;
use crate::tool::ToolError;

pub trait ManagerControl {
    fn check_reachable(&self) -> Result<(), ToolError>;
    /// Loads the units, and starts the daemon at each boot from now on.
    fn enable(&self) -> Result<(), ToolError>;
    fn start(&self) -> Result<(), ToolError>;
    /// Tells the manager to stop the daemon and not restart it. Does not wait.
    fn stop(&self) -> Result<(), ToolError>;
    /// Moves processes into the daemon's unit. In the login session that started them, they would
    /// be killed early in a shutdown, and in no order.
    fn attach_processes(&self, pids: &[u32]) -> Result<(), ToolError>;
    /// Stops the daemon and undoes [`enable`](Self::enable). Services keep running.
    fn disable(&self) -> Result<(), ToolError>;
    /// Makes the manager forget the units, once their files have been removed.
    fn reload_after_removal(&self) -> Result<(), ToolError>;
    /// The manager's settings that would keep the daemon from starting at boot.
    fn problems(&self) -> Vec<InstallProblem>;
}
