//! The values of each instance's secrets, which the daemon holds only in memory. They are those of
//! the instance's latest incarnation: its running process, or the last one that was launched.

use std::collections::BTreeMap;

use upkeep_core::{InstanceId, SecretValues};

#[derive(Default)]
pub(super) struct HeldSecrets(BTreeMap<InstanceId, Held>);

#[derive(Default)]
struct Held {
    values: SecretValues,
    /// The incarnation that this daemon has chosen `values` for. A repeated launch reads no more.
    incarnation: Option<u64>,
    /// Whether values that were lost are being read again, and why the last such read failed.
    is_rereading: bool,
    reread_error: Option<String>,
}

impl HeldSecrets {
    pub fn values(&self, id: &InstanceId) -> SecretValues {
        self.0.get(id).map(|held| held.values.clone()).unwrap_or_default()
    }

    pub fn are_for(&self, id: &InstanceId, incarnation: u64) -> bool {
        self.0.get(id).is_some_and(|held| held.incarnation == Some(incarnation))
    }

    pub fn set(&mut self, id: &InstanceId, incarnation: u64, values: SecretValues) {
        self.0
            .insert(id.clone(), Held { values, incarnation: Some(incarnation), ..Held::default() });
    }

    /// Takes the values that a keeper has held since an earlier daemon, unless there are newer ones.
    pub fn inherit(&mut self, id: &InstanceId, values: SecretValues) {
        if !values.is_empty() {
            self.0.entry(id.clone()).or_insert(Held { values, ..Held::default() });
        }
    }

    pub fn forget(&mut self, id: &InstanceId) {
        self.0.remove(id);
    }

    /// Returns false if the values are being read again already.
    pub fn begin_reread(&mut self, id: &InstanceId) -> bool {
        !std::mem::replace(&mut self.0.entry(id.clone()).or_default().is_rereading, true)
    }

    /// The result is dropped if a launch has read values of its own meanwhile.
    pub fn end_reread(&mut self, id: &InstanceId, result: Result<SecretValues, String>) {
        let Some(held) = self.0.get_mut(id).filter(|held| held.is_rereading) else { return };
        held.is_rereading = false;
        match result {
            Ok(values) => (held.values, held.reread_error) = (values, None),
            Err(error) => held.reread_error = Some(error),
        }
    }

    pub fn reread_error(&self, id: &InstanceId) -> Option<&str> {
        self.0.get(id)?.reread_error.as_deref()
    }
}
