//! Looks up users and groups on other threads, because a directory server may be slow or down.
//!
//! An instance that runs as another user waits for a fresh lookup before it is launched, so that it
//! has the user's current groups. If the lookup is slow or fails, the last result is used.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use upkeep_core::{EnvLayers, InstanceId, Spec};
use upkeep_os::account::{Account, AccountError};

use crate::blocking;
use crate::launch_context::{AccountName, ContextError, LaunchContext};
use crate::message::{RunMessage, RunSender};

/// How long an instance waits for a lookup that has an earlier result, and for a first lookup.
const REFRESH_TIMEOUT: Duration = Duration::from_secs(1);
const FIRST_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Accounts {
    sender: RunSender,
    entries: BTreeMap<AccountName, Entry>,
}

#[derive(Default)]
struct Entry {
    last_result: Option<Result<Account, Arc<AccountError>>>,
    lookup: Lookup,
    waiting: BTreeSet<InstanceId>,
}

#[derive(Default, PartialEq)]
enum Lookup {
    #[default]
    Idle,
    Running,
    /// Still running after its timeout, so instances no longer wait for it.
    Slow,
}

impl Accounts {
    pub fn new(sender: RunSender) -> Self {
        Self { sender, entries: BTreeMap::new() }
    }

    /// Builds a launch context without blocking, from the last result for the node's user.
    pub fn launch_context(&mut self, layers: EnvLayers) -> Result<LaunchContext, ContextError> {
        let account = self.account_of(&layers.spec)?;
        LaunchContext::with_account(layers, account)
    }

    /// The last result for the user and group in `spec`, or `None` if it has neither.
    pub fn account_of(&mut self, spec: &Spec) -> Result<Option<Account>, ContextError> {
        AccountName::of(spec).map(|name| self.get(name)).transpose()
    }

    /// Starts a lookup for an instance. Returns whether the instance must wait for the result.
    pub fn refresh_for(&mut self, name: AccountName, id: &InstanceId) -> bool {
        let entry = self.start_lookup(name);
        let must_wait = entry.lookup == Lookup::Running;
        entry.waiting.extend(must_wait.then(|| id.clone()));
        must_wait
    }

    pub fn stop_waiting(&mut self, id: &InstanceId) {
        self.entries.values_mut().for_each(|entry| _ = entry.waiting.remove(id));
    }

    /// Takes a lookup's result, or `None` for its timeout. Returns the instances that waited.
    pub fn on_result(
        &mut self,
        name: AccountName,
        result: Option<Result<Account, AccountError>>,
    ) -> BTreeSet<InstanceId> {
        let entry = self.entries.entry(name).or_default();
        entry.lookup = if result.is_some() { Lookup::Idle } else { Lookup::Slow };
        match (result, &entry.last_result) {
            // A slow or failed lookup does not replace a good result.
            (None, _) | (Some(Err(AccountError::Lookup(_))), Some(Ok(_))) => {}
            (Some(result), _) => entry.last_result = Some(result.map_err(Arc::new)),
        }
        std::mem::take(&mut entry.waiting)
    }

    /// The last result. If there is no usable result, this starts a lookup for the next call.
    fn get(&mut self, name: AccountName) -> Result<Account, ContextError> {
        let reason = match self.entries.get(&name).and_then(|entry| entry.last_result.clone()) {
            Some(Err(error)) if matches!(*error, AccountError::Lookup(_)) => error.to_string(),
            Some(result) => return Ok(result?),
            None => "the lookup of its user and group is not responding".into(),
        };
        self.start_lookup(name);
        Err(ContextError::AccountUnavailable(reason))
    }

    fn start_lookup(&mut self, name: AccountName) -> &mut Entry {
        let entry = self.entries.entry(name.clone()).or_default();
        if entry.lookup == Lookup::Idle {
            entry.lookup = Lookup::Running;
            let has_result = matches!(entry.last_result, Some(Ok(_)));
            let timeout = if has_result { REFRESH_TIMEOUT } else { FIRST_TIMEOUT };
            tokio::task::spawn_local(look_up(name, timeout, self.sender.clone()));
        }
        entry
    }
}

async fn look_up(name: AccountName, timeout: Duration, sender: RunSender) {
    let owned_name = name.clone();
    let mut lookup = std::pin::pin!(blocking::run(move || owned_name.resolve()));
    let result = match tokio::time::timeout(timeout, &mut lookup).await {
        Ok(result) => result,
        Err(_) => {
            sender.send(RunMessage::Account(name.clone(), None)).await;
            lookup.await
        }
    };
    sender.send(RunMessage::Account(name, Some(result))).await;
}
