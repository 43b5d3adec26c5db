//! Looking up users and groups off the loop, since a directory server may be slow or down.
//!
//! An instance that runs as another user is attached to its keeper only after a fresh look-up, so each
//! launch has the user's present groups. If that is slow or fails, the last answer is used.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use upkeep_core::InstanceId;
use upkeep_model::Now;
use upkeep_os::account::{Account, AccountError};

use crate::{
    ContextError, blocking,
    launch_context::AccountName,
    message::{RunMessage, RunSender},
    run::RunDriver,
};

/// How long an instance waits for a look-up if there is an earlier answer, and if there is none.
const REFRESH_TIMEOUT: Duration = Duration::from_secs(1);
const FIRST_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct Accounts(BTreeMap<AccountName, Entry>);

#[derive(Default)]
struct Entry {
    answer: Option<Result<Account, Arc<AccountError>>>,
    lookup: Lookup,
    /// The instances that are attached once the look-up is over or is found to be slow.
    waiting: BTreeSet<InstanceId>,
}

#[derive(Default, PartialEq)]
enum Lookup {
    #[default]
    Idle,
    Running,
    Slow,
}

impl Accounts {
    /// The last answer. With none, a look-up is started for the next call.
    pub fn get(&mut self, name: AccountName, postbox: &RunSender) -> Result<Account, ContextError> {
        match self.0.get(&name).and_then(|entry| entry.answer.clone()) {
            Some(Err(error)) if matches!(*error, AccountError::Lookup(_)) => {
                self.look_up(name, postbox);
                Err(ContextError::AccountUnavailable(error.to_string()))
            }
            Some(answer) => Ok(answer?),
            None => {
                self.look_up(name, postbox);
                Err(ContextError::AccountUnavailable(
                    "the look-up of its user and group has not answered".into(),
                ))
            }
        }
    }

    /// For an instance that has been attached in another way, or is no longer to be.
    pub fn stop_waiting(&mut self, id: &InstanceId) {
        self.0.values_mut().for_each(|entry| _ = entry.waiting.remove(id));
    }

    /// Starts a look-up, unless one is under way.
    fn look_up(&mut self, name: AccountName, postbox: &RunSender) -> &mut Entry {
        let entry = self.0.entry(name.clone()).or_default();
        if entry.lookup == Lookup::Idle {
            entry.lookup = Lookup::Running;
            let timeout =
                if let Some(Ok(_)) = entry.answer { REFRESH_TIMEOUT } else { FIRST_TIMEOUT };
            tokio::task::spawn_local(report(name, timeout, postbox.clone()));
        }
        entry
    }
}

async fn report(name: AccountName, timeout: Duration, postbox: RunSender) {
    let asked = name.clone();
    let mut lookup = std::pin::pin!(blocking::run(move || asked.resolve()));
    let result = match tokio::time::timeout(timeout, &mut lookup).await {
        Ok(result) => result,
        Err(_) => {
            postbox.send(RunMessage::Account(name.clone(), None)).await;
            lookup.await
        }
    };
    postbox.send(RunMessage::Account(name, Some(result))).await;
}

impl RunDriver {
    pub(crate) fn attach_with_account(&mut self, now: Now, id: &InstanceId) {
        let name = self.with_spec(id, AccountName::of).ok().flatten();
        match name.map(|name| self.accounts.look_up(name, &self.postbox)) {
            Some(entry) if entry.lookup == Lookup::Running => _ = entry.waiting.insert(id.clone()),
            _ => self.attach(now, id),
        }
    }

    pub(crate) fn on_account(
        &mut self,
        now: Now,
        name: AccountName,
        result: Option<Result<Account, AccountError>>,
    ) {
        let entry = self.accounts.0.entry(name).or_default();
        entry.lookup = if result.is_some() { Lookup::Idle } else { Lookup::Slow };
        match (result, &entry.answer) {
            (None, _) | (Some(Err(AccountError::Lookup(_))), Some(Ok(_))) => {}
            (Some(result), _) => entry.answer = Some(result.map_err(Arc::new)),
        }
        for id in std::mem::take(&mut entry.waiting) {
            self.attach(now, &id);
        }
    }
}
