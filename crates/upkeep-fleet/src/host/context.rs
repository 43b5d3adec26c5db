//! [`HostContext`]: who a host is in its fleet. `fleet join` stores it as `fleet/host.json` in the
//! home, which is upkeep's state folder.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use upkeep_client_core::{Client, ClientExt};
use upkeep_fleet_model::Signed;
use upkeep_fleet_model::member::Member;
use upkeep_fleet_model::report::Report;
use upkeep_os::process;
use upkeep_store::origin::{self, Origin};
use upkeep_store::{IoContext, files, json};

use crate::nats::{Connection, NatsError, Role};
use crate::settings::Settings;
use crate::{Error, ErrorExt, Result};

const VERSION: u32 = 1;

#[derive(Clone)]
pub struct HostContext {
    pub client: Client,
    pub settings: Settings,
    /// The text of the host's NATS `.creds` file.
    pub credentials: String,
    /// As in the invite. The operator's record may have changed since.
    pub member: Member,
    pub signed_member: Signed,
    /// The real path of the folder under which the host acts on orders.
    pub root: PathBuf,
    /// The id that the home had when it joined.
    pub home_id: String,
}

#[derive(Serialize, Deserialize)]
struct HostFile {
    settings: Settings,
    credentials: String,
    member: Signed,
    root: PathBuf,
    home: String,
}

impl HostContext {
    /// `None` if the home is in no fleet. A copy of a host's home is in none.
    pub fn load(client: &Client) -> Result<Option<Self>> {
        let path = file_path(client);
        let file = json::optional(json::read::<HostFile>(&path, VERSION))?;
        let is_copy = || matches!(origin::of(client.home_dir()), Origin::CopyOf(_));
        let Some(file) = file.filter(|_| !is_copy()) else { return Ok(None) };
        let member = file.settings.verifier().verify(&file.member).map_err(|cause| {
            Error::failed(format!("cannot use the invite in {}: {cause}", path.display()))
        })?;
        Ok(Some(Self {
            client: client.clone(),
            settings: file.settings,
            credentials: file.credentials,
            member,
            signed_member: file.member,
            root: file.root,
            home_id: file.home,
        }))
    }

    /// Makes the home this host, durably.
    pub(super) fn store(&self) -> Result<()> {
        let file = HostFile {
            settings: self.settings.clone(),
            credentials: self.credentials.clone(),
            member: self.signed_member.clone(),
            root: self.root.clone(),
            home: self.home_id.clone(),
        };
        files::create_dir_synced(&self.dir()).context("create", &self.dir())?;
        Ok(json::write_versioned(&file_path(&self.client), VERSION, &file)?)
    }

    /// The folder of the agent's files.
    pub fn dir(&self) -> PathBuf {
        self.client.home_dir().fleet_dir()
    }

    /// A report that says only which host and machine this is.
    pub fn empty_report(&self) -> Report {
        Report {
            member: self.signed_member.clone(),
            home: self.home_id.clone(),
            writer: format!("{}/{:016x}", process::epoch(), self.client.home_dir().seed()),
            upkeep_version: env!("CARGO_PKG_VERSION").into(),
            root: self.root.display().to_string(),
            ..Report::default()
        }
    }

    /// Tries each of the fleet's servers once.
    pub async fn connect(&self) -> Result<Connection, NatsError> {
        Connection::open(&self.settings, &self.credentials, Role::Host(&self.member.name)).await
    }
}

/// Leaves out the credentials, so that they reach no log.
impl fmt::Debug for HostContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HostContext").field("member", &self.member).finish_non_exhaustive()
    }
}

pub(super) fn file_path(client: &Client) -> PathBuf {
    client.home_dir().fleet_dir().join("host.json")
}
