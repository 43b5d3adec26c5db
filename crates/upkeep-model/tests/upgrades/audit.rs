//! Checks what an upgrade reports against what is on disk and what is running.

use upkeep_core::upgrade::{Reason, Status, UpgradeRecord, Version};
use upkeep_core::{Event, EventData, InstanceId};
use upkeep_model::ProcessStage;

use crate::case::{name, version};
use crate::world::{Fault, World};

impl World {
    pub fn audit(&mut self, event: &Event) {
        if self.has_begun
            && self.past_faults.is_empty()
            && self.case.new.is_none()
            && !self.case.is_first
        {
            let replicas = self.state.nodes[&name("api")].declared_instances();
            let serving = replicas.filter(|(_, replica)| replica.is_ready()).count();
            assert!(serving + 1 >= self.case.replicas as usize, "replicas go one at a time");
        }
        if let Some(
            EventData::UpgradeSucceeded { record, .. } | EventData::UpgradeFailed { record, .. },
        ) = event.parse_data()
            && self.has_begun
        {
            assert_eq!(event.alarm, record.status != Status::Success);
            self.covered.insert(record.status.to_string());
            self.audit_outcome(&record);
        }
    }

    /// Each version was asked for with its own name as the value of `TOKEN`.
    pub fn audit_launch(&self, id: &InstanceId, version: &Option<Version>) {
        let is_way_back = id.to_string() == "app.undo";
        assert!(
            self.planned.contains(id) || is_way_back,
            "{id} is launched, and the plan does not name it"
        );
        if self.is_undisturbed() && !id.to_string().starts_with("app.") {
            let file = self.state.current(id).and_then(|current| current.environment);
            let token =
                self.context.files.environment(file).and_then(|variables| variables.get("TOKEN"));
            let expected = version.as_ref().map(|version| version.as_str().as_ref());
            assert_eq!(token, expected, "{id} has the environment of another version");
        }
    }

    pub fn audit_disk(&self) {
        match &self.disk.current {
            _ if self.case.is_packaged || !self.has_begun => {}
            Some(current) => assert!(self.disk.versions.contains(current), "`current` dangles"),
            None => assert!(self.case.is_first, "`current` is gone"),
        }
        let has_old = self.disk.versions.contains(&version("1"));
        assert!(
            has_old || self.case.is_packaged || self.case.is_first,
            "the last good one is gone"
        );
    }

    fn audit_outcome(&self, record: &UpgradeRecord) {
        assert_eq!(self.disk.record.as_ref(), Some(record), "the file says something else");
        let old = (!self.case.is_first).then(|| version("1"));
        match record.status {
            Status::Success => self.audit_running_version(Some(version("2"))),
            Status::RolledBack => self.audit_running_version(old),
            Status::Failed if self.case.is_first && self.case.is_packaged => {}
            Status::Failed => {
                assert_eq!(self.disk.current, old);
                let is_excused = matches!(record.reason, Some(Reason::Interrupted))
                    || self.case.is_first
                    || !self.is_undisturbed();
                let is_touched = self.launches.keys().any(|id| id.node().as_str() == "api");
                assert!(is_excused || !is_touched, "it touched what ran");
            }
            Status::RollbackNeeded => assert!(self.case.is_packaged),
            Status::RollbackCriticalFailed => {
                assert!(self.case.old.is_some(), "the old version is fine");
                assert_eq!(self.disk.current, old);
                assert!(
                    record
                        .detail
                        .as_ref()
                        .is_some_and(|detail| detail.contains("manual intervention"))
                );
            }
            status => panic!("{status} is not an end"),
        }
        if self.is_undisturbed() {
            assert_eq!(record.status, self.case.expected());
        }
    }

    /// A command or a reboot may end processes between the decision and the upgrade's last event.
    fn audit_running_version(&self, proved: Option<Version>) {
        assert_eq!(self.disk.current, proved);
        for (id, _) in self.state.services_of(&name("app")).filter(|(_, service)| service.wanted) {
            let process = self.keepers.get(id).and_then(Option::as_ref);
            match process.filter(|process| process.report.stage == ProcessStage::Running) {
                Some(process) => assert_eq!(process.version, proved, "{id}"),
                None => assert!(!self.is_undisturbed(), "{id} does not run"),
            }
        }
        let has_defect = proved == Some(version("2")) && self.case.new.is_some();
        assert!(!has_defect, "a flawed version has passed");
    }

    pub fn audit_rest(&self) {
        let migrations = self.launches.get(&name("migrate").into()).copied().unwrap_or(0);
        let halts = self.past_faults.iter().filter(|fault| **fault == Fault::HaltAndResume).count();
        assert!(migrations as usize <= 1 + halts, "a migration ran again unasked");
        let is_left = |id: &InstanceId, wanted: bool| wanted && id.to_string().starts_with("app.");
        assert!(
            !self.state.instances().any(|(id, instance)| is_left(id, instance.wanted)),
            "a task of the upgrade is left"
        );
        let release = &self.state.releases[&name("app")];
        assert!(self.case.is_packaged || release.current == self.disk.current);
        let snapshot = serde_json::to_string(&self.state).expect("it can be written");
        assert_eq!(self.state, serde_json::from_str(&snapshot).expect("and read back"));
    }

    /// The daemon's death alone changes nothing about how an upgrade ends.
    fn is_undisturbed(&self) -> bool {
        self.past_faults.iter().all(|fault| *fault == Fault::Kill)
    }
}
