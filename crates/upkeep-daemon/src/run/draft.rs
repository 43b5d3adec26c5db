//! Giving the planner what it needs to know, and carrying out what it plans.
//!
//! A plan's side files must be on disk before its events are recorded, and the run goes on meanwhile.
//! So a command is drafted, its files are synced, and the draft is confirmed and applied.

use std::{collections::BTreeSet, mem};

use upkeep_core::{EventData, FileId, NodeName, SideFile, StartMode, upgrade::UpgradeRequest};
use upkeep_model::{
    Now, Targets,
    plan::{self, PlanContext, PlannedCommand, Request},
};
use upkeep_os::{daemon::own_executable, port};
use upkeep_store::{
    FileError,
    release_dir::{self, ReleaseDir},
};

use super::RunDriver;
use crate::command::RequestError;

/// A plan whose side files have been written.
pub(crate) struct Draft {
    planned: PlannedCommand,
    files: Vec<(FileId, SideFile)>,
    alerts: Option<EventData>,
    /// What it was made from.
    context: PlanContext,
    now: Now,
    seq: u64,
    alerts_file: Option<FileId>,
}

impl RunDriver {
    /// `other_ports` are those of other runs.
    pub fn draft(
        &mut self,
        now: Now,
        request: Request<'_>,
        other_ports: BTreeSet<u16>,
    ) -> Result<Draft, RequestError> {
        self.check_room()?;
        let (declared, alerts) = match request {
            Request::Start(start) | Request::Lease(start, _) => {
                self.files.repair_environments(self.model.state(), &start.environment)?;
                let declared = start.plan.as_ref().filter(|_| start.mode != StartMode::AdHoc);
                let is_loan = matches!(request, Request::Lease(..));
                let alerts = declared
                    .map(|plan| self.store_alerts(plan, &start.environment, start.update, is_loan));
                (declared, alerts.transpose()?.flatten())
            }
            Request::Upgrade(UpgradeRequest { plan, environment, update, .. }) => {
                // An upgrade may be what brings the project up, and nothing must run unwatched.
                let state = self.state();
                let has_alerts = state.alerts.file.is_some() && state.has_wanted_nodes();
                let alerts = match has_alerts {
                    true => None,
                    false => self.store_alerts(plan, environment, *update, false)?,
                };
                (Some(plan), alerts)
            }
            Request::Stop(_) | Request::StopThisRun(_) | Request::Down => (None, None),
        };
        let context = PlanContext {
            files: self.files.all(self.model.state()).clone(),
            next_file: self.files.next_id()?,
            releases: declared.map(release_dir::folders).unwrap_or_default(),
            with_logs: self.ad_hoc_names_with_logs(request),
            other_ports,
            is_port_free: port::is_free,
            seed: fastrand::u64(..),
            program: own_executable(),
        };
        let mut planned = plan::plan(self.state(), request, &context, now)?;
        let files = mem::take(&mut planned.files);
        self.files.put_all(files.clone())?;
        let (seq, alerts_file) = (self.state().seq, self.state().alerts.file);
        Ok(Draft { planned, files, alerts, context, now, seq, alerts_file })
    }

    fn ad_hoc_names_with_logs(&self, request: Request<'_>) -> BTreeSet<NodeName> {
        let names = match request {
            Request::Start(start) if start.mode == StartMode::AdHoc => &start.names[..],
            _ => &[],
        };
        let with_logs = names.iter().filter(|id| self.dir.instance(id).exists());
        with_logs.map(|id| id.node().clone()).collect()
    }

    /// Brings a draft up to date. `None` if the run has changed so that it needs other files.
    pub fn confirm(
        &self,
        draft: Draft,
        request: Request<'_>,
    ) -> Result<Option<Draft>, RequestError> {
        if self.state().seq == draft.seq {
            return Ok(Some(draft));
        }
        let mut planned = plan::plan(self.state(), request, &draft.context, draft.now)?;
        let holds = mem::take(&mut planned.files) == draft.files
            && self.state().alerts.file == draft.alerts_file;
        Ok(holds.then_some(Draft { planned, ..draft }))
    }

    pub fn start(&mut self, now: Now, draft: Draft) -> Targets {
        let targets = self.model.apply(now, draft.planned);
        draft.alerts.into_iter().for_each(|fact| self.model.record(now, fact));
        targets
    }

    pub fn upgrade(
        &mut self,
        now: Now,
        token: String,
        request: &UpgradeRequest,
        draft: Draft,
    ) -> Result<(), RequestError> {
        let release = request.plan.releases.iter().find(|it| it.name == request.release);
        let Some(dir) = release.map(|release| &release.dir) else { return Ok(()) };
        let lock = ReleaseDir(dir).lock()?.ok_or_else(|| {
            RequestError::Refused(format!(
                "another project or daemon is upgrading {}",
                dir.display()
            ))
        })?;
        ReleaseDir(dir).current()?;
        draft.alerts.into_iter().for_each(|fact| self.model.record(now, fact));
        self.model.with_token(token, |run| run.apply(now, draft.planned));
        self.hire(&request.release, dir, Some(lock));
        Ok(())
    }

    /// What makes the side files of the command in progress durable, if it has any.
    pub fn side_file_sync(&self) -> Option<impl FnOnce() -> Result<(), FileError> + Send + use<>> {
        self.files.sync_job()
    }

    pub fn mark_side_files_synced(&mut self) {
        self.files.mark_synced();
    }

    pub fn end_command(&mut self) {
        self.files.end_command();
        self.model.set_requester(None);
    }
}
