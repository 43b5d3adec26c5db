//! Giving the planner what it needs to know, and carrying out what it plans.

use std::collections::BTreeSet;

use upkeep_model::{
    Now, Targets,
    plan::{self, Context, Planned, Request},
};
use upkeep_os::{daemon::own_executable, port};
use upkeep_protocol::{Plan, RunId, StartMode, StartRequest, upgrade::UpgradeRequest};
use upkeep_store::shelf::{self, ReleaseDir};

use super::Driver;
use crate::requests::Denial;

impl Driver {
    /// `other_ports` are those of other runs, and `borrower` is the task run that the start is for.
    pub fn start(
        &mut self,
        now: Now,
        start: &StartRequest,
        other_ports: BTreeSet<u16>,
        borrower: Option<&RunId>,
    ) -> Result<Targets, Denial> {
        self.check_room()?;
        self.files.mend(self.model.state(), &start.environment)?;
        let declared = start.plan.as_ref().filter(|_| start.mode != StartMode::AdHoc);
        let alerts = declared.map(|it| self.store_alerts(it, start, borrower.is_some()));
        let alerts = alerts.transpose()?.flatten();

        let request = borrower.map_or(Request::Start(start), |run| Request::Lend(start, run));
        let context = Context { other_ports, ..self.context(declared)? };
        let planned = plan::plan(self.state(), request, &context, now)?;
        let planned = self.store(planned)?;
        let targets = self.model.apply(now, planned);
        alerts.into_iter().for_each(|fact| self.model.note(now, fact));
        Ok(targets)
    }

    pub fn upgrade(
        &mut self,
        now: Now,
        token: String,
        request: &UpgradeRequest,
    ) -> Result<(), Denial> {
        self.check_room()?;
        let context = self.context(Some(&request.plan))?;
        let planned = plan::plan(self.state(), Request::Upgrade(request), &context, now)?;
        let release = request.plan.releases.iter().find(|it| it.name == request.release);
        let Some(dir) = release.map(|release| &release.dir) else { return Ok(()) };
        let lock = ReleaseDir(dir).lock()?.ok_or_else(|| {
            Denial::Refused(format!("another project or daemon is upgrading {}", dir.display()))
        })?;
        ReleaseDir(dir).current()?;
        let planned = self.store(planned)?;
        self.model.marking(token, |run| run.apply(now, planned));
        self.hire(&request.release, dir, Some(lock));
        Ok(())
    }

    fn context(&mut self, plan: Option<&Plan>) -> Result<Context, Denial> {
        Ok(Context {
            files: self.files.all(self.model.state()).clone(),
            next_file: self.files.next_id()?,
            releases: plan.map(shelf::folders).unwrap_or_default(),
            other_ports: BTreeSet::new(),
            is_port_free: port::is_free,
            seed: fastrand::u64(..),
            program: own_executable(),
        })
    }

    fn store(&mut self, mut planned: Planned) -> Result<Planned, Denial> {
        self.files.put_all(std::mem::take(&mut planned.files))?;
        Ok(planned)
    }
}
