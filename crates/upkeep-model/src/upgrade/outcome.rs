//! Where a fault leads, how an upgrade ends, and the words for that.

use upkeep_core::{
    InstanceId, UpgradeState, duration,
    upgrade::{
        Method, Reason, ReleaseInfo, Status, UpgradeError, UpgradeStep, UpgradeTask, Version,
        VersionOrigin, shell_word,
    },
};

use super::steps::{NextMove, UpgradeContext};

impl UpgradeContext<'_> {
    /// Goes back if there is a way, and otherwise ends in the status that is true.
    pub fn fail(&self, fault: UpgradeError) -> NextMove {
        let UpgradeState { step, has_previous: has_forerunner, .. } = self.upgrade;
        let is_packaged = self.release.is_packaged;
        let is_interrupted = fault.reason == Reason::Interrupted;
        let may_be_installed = is_packaged
            && (*step == UpgradeStep::BeforeSwap
                || *step == UpgradeStep::Installing && is_interrupted);
        let turn =
            |step, nodes, fault| NextMove::Take(Box::new(self.stride(step, nodes, Some(fault))));

        if self.is_rolling_back() {
            // A reboot says nothing against the old version, which gets its turn again.
            return match is_interrupted {
                true => self.go(UpgradeStep::Draining, self.first_rollback_batch()),
                false => self.fail_critical(None, &fault.detail),
            };
        }
        let is_same = self.is_reinstall();
        match (*step >= UpgradeStep::Draining, may_be_installed) {
            _ if !has_forerunner => {
                self.end(Status::Failed, Some(fault.reason), None, fault.detail)
            }
            (false, false) => self.fail_before_swap(fault.reason, fault.detail),
            (false, true) if is_same => self.fail_before_swap(fault.reason, fault.detail),
            (true, _) if is_same && !is_interrupted => {
                self.fail_critical(Some(fault.reason), &fault.detail)
            }
            _ if is_packaged && !self.has(UpgradeTask::Undo) => {
                self.require_manual_rollback(Some(fault.reason), &fault.detail)
            }
            (false, true) => turn(UpgradeStep::Undoing, Vec::new(), fault),
            (true, _) => turn(UpgradeStep::Draining, self.first_rollback_batch(), fault),
        }
    }

    pub fn succeed_unchanged(&self) -> NextMove {
        let detail = format!("{} is current and healthy already", self.upgrade.plan.target);
        self.end(Status::Success, None, self.release.current.as_ref(), detail)
    }

    /// The version that it was heading for has proved itself.
    pub fn succeed(&self) -> NextMove {
        let (current, target) = (self.release.current.as_ref(), &self.upgrade.plan.target);
        let proof = match self.wanted().next() {
            Some(_) => {
                format!("stayed healthy for {}", duration::format(self.upgrade.plan.settle))
            }
            None => "has no service to prove".into(),
        };
        match &self.upgrade.cause {
            None => self.end(
                Status::Success,
                None,
                current,
                format!("{target} is current, and {proof}"),
            ),
            Some(cause) => {
                let old = self.old();
                let detail = format!("{target} failed: {cause}. {old} is back, and {proof}");
                self.end(Status::RolledBack, None, current, detail)
            }
        }
    }

    /// The old files are back, and no process ever ran the new ones.
    pub fn fail_after_undo(&self) -> NextMove {
        let detail = format!("{}; `undo` has put {} back", self.cause(), self.old());
        self.end(Status::Failed, None, self.upgrade.previous.as_ref(), detail)
    }

    /// The old files are back, and a command has stopped all that could prove them.
    pub fn fail_unverified(&self) -> NextMove {
        let (cause, old) = (self.cause(), self.old());
        let detail = format!("{cause}. {old} is current again, and its services are left stopped");
        self.end(Status::Failed, Some(Reason::Interrupted), self.upgrade.previous.as_ref(), detail)
    }

    /// There is no way back but by hand. Which files are installed is known only after a swap.
    pub fn require_manual_rollback(&self, reason: Option<Reason>, why: &str) -> NextMove {
        let (target, recover) = (&self.upgrade.plan.target, self.rollback_advice());
        let (detail, current) = match &self.upgrade.cause {
            Some(cause) => (format!("{target} failed: {cause}. Then {why}. {recover}"), None),
            None => (
                format!("{target} failed: {why}. The release has no undo command. {recover}"),
                Some(target).filter(|_| self.upgrade.step >= UpgradeStep::Draining),
            ),
        };
        self.end(Status::RollbackNeeded, reason, current, detail)
    }

    /// The old version has failed too, or is the very one that failed.
    pub fn fail_critical(&self, reason: Option<Reason>, why: &str) -> NextMove {
        let (target, old) = (&self.upgrade.plan.target, self.old());
        let story = match &self.upgrade.cause {
            Some(cause) => format!("{target} failed: {cause}. Then {old} failed too: {why}"),
            None => format!("{target} was current already, and failed: {why}"),
        };
        let detail = format!("manual intervention is needed. {story}. {}", self.reinstall_advice());
        self.end(Status::RollbackCriticalFailed, reason, self.upgrade.previous.as_ref(), detail)
    }

    fn fail_before_swap(&self, reason: Reason, detail: String) -> NextMove {
        self.end(Status::Failed, Some(reason), self.release.current.as_ref(), detail)
    }

    /// With no `reason`, it keeps the one that it turned back for.
    fn end(
        &self,
        status: Status,
        reason: Option<Reason>,
        current: Option<&Version>,
        detail: String,
    ) -> NextMove {
        let mut stride = self.stride(UpgradeStep::Concluding, Vec::new(), None);
        let mut verdict = stride.record.clone();
        (verdict.status, verdict.detail) = (status, Some(detail));
        verdict.reason = reason.or(verdict.reason);
        (stride.current, stride.final_record) = (current.cloned(), Some(verdict));
        NextMove::Take(Box::new(stride))
    }

    /// The version to recover to. An installed one may be current without ever having worked.
    fn last_good(&self) -> Option<&Version> {
        let is_good = |it: &&Version| !self.release.is_packaged || self.release.has_proved(it);
        let latest = self.release.proved.last().map(|(version, _)| version);
        self.upgrade.previous.as_ref().filter(is_good).or(latest)
    }

    /// The sentence that ends with the command which puts a package back. It is a rollback, since
    /// that runs no migration.
    fn rollback_advice(&self) -> String {
        let (name, run) = (self.name, self.run.ledger.run());
        match self.last_good() {
            Some(old) => format!("To recover, run `upkeep rollback {name} --to {old} --run {run}`"),
            None => format!(
                "No earlier version is known to be good; name one in `upkeep rollback {name} --to \
                 VERSION --run {run}`"
            ),
        }
    }

    /// The same for a version that has failed too, and is to be had afresh.
    fn reinstall_advice(&self) -> String {
        let (name, run) = (self.name, self.run.ledger.run());
        let Some(old) = self.last_good() else { return self.rollback_advice() };
        match self.release.origin(old) {
            _ if self.upgrade.previous.as_ref() != Some(old) => self.rollback_advice(),
            _ if self.release.is_packaged => {
                format!("To recover, run `upkeep upgrade {name} --version {old} --run {run}`")
            }
            Some(VersionOrigin { source, sha256 }) => {
                let hash =
                    sha256.as_ref().map_or(String::new(), |hash| format!(" --sha256 {hash}"));
                let source = shell_word(source);
                format!(
                    "To recover, run `upkeep upgrade {name} {source} --version {old}{hash} --run {run}`"
                )
            }
            None => format!(
                "To recover, restore the files in {}, and run `upkeep rollback {name} --to {old} \
                 --run {run}`",
                ReleaseInfo::version_dir(&self.release.dir, old).display()
            ),
        }
    }

    /// What a step does, for the record.
    pub fn describe(
        &self,
        step: UpgradeStep,
        nodes: &[InstanceId],
        heading: Option<&Version>,
    ) -> String {
        let version = heading.map_or("the earlier version", Version::as_str);
        let names = |ids: &mut dyn Iterator<Item = &InstanceId>| {
            let names: Vec<String> = ids.map(ToString::to_string).collect();
            match names.len() {
                0 => "nothing".into(),
                1..=4 => names.join(", "),
                count => format!("{count} instances"),
            }
        };
        match step {
            UpgradeStep::Fetching if self.is_rollback() => {
                format!("checking the files of {version}")
            }
            UpgradeStep::Fetching => format!("fetching {version}"),
            UpgradeStep::Installing => format!("installing {version}"),
            UpgradeStep::BeforeSwap => format!("running {} in {version}", names(&mut nodes.iter())),
            UpgradeStep::Draining => {
                let runs = |id: &&InstanceId| self.run.state().current(id).is_some();
                match nodes.iter().any(|id| runs(&id)) {
                    true => format!("stopping {}", names(&mut nodes.iter().filter(runs))),
                    false => "nothing needs to be stopped".into(),
                }
            }
            UpgradeStep::Linking => format!("making {version} current"),
            UpgradeStep::Undoing => format!("putting {version} back"),
            UpgradeStep::Starting if nodes.is_empty() => {
                format!("starting {} in {version}", names(&mut self.upgrade.moved.iter()))
            }
            UpgradeStep::Starting => format!("moving {} to {version}", names(&mut nodes.iter())),
            UpgradeStep::Checking => format!("checking that it is {version}"),
            UpgradeStep::Settling => {
                format!("watching {version} for {}", duration::format(self.upgrade.plan.settle))
            }
            UpgradeStep::Requested | UpgradeStep::Concluding => "finishing".into(),
        }
    }

    fn is_rollback(&self) -> bool {
        self.record.method == Method::Rollback
    }

    fn cause(&self) -> &str {
        self.upgrade.cause.as_deref().unwrap_or_default()
    }

    fn old(&self) -> &str {
        self.upgrade.previous.as_ref().map_or("the earlier version", Version::as_str)
    }
}
