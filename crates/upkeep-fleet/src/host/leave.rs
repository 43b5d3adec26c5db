//! `fleet leave`: takes a home (upkeep's state folder) out of its fleet. Its projects keep running.

use std::fs;

use upkeep_client_core::{Client, ClientExt};
use upkeep_fleet_model::HostName;
use upkeep_fleet_model::report::Report;
use upkeep_store::{IoContext, files};

use super::context::file_path;
use super::{HostContext, ReportWriter, claim, service};
use crate::nats::{Connection, NatsError};
use crate::operator::retry;
use crate::{Result, runtime};

#[derive(Debug)]
pub struct Left {
    /// `None` if the host's file could not be read.
    pub host: Option<HostName>,
    /// Why the fleet could not be told, in which case it shows the host as unreachable.
    pub untold: Option<String>,
}

/// Stops the agent, tells the fleet if it can be reached, and deletes the host's credentials.
/// `None` if the home is in no fleet.
pub fn leave(client: &Client) -> Result<Option<Left>> {
    let Some(loaded) = HostContext::load(client).transpose() else { return Ok(None) };
    service::stop(client)?;
    let host = loaded.as_ref().ok().map(|host| host.member.name.clone());
    let told: Result<()> = loaded.and_then(|host| {
        runtime::run(async {
            match host.connect().await {
                // The host has been revoked, so the fleet no longer shows it.
                Err(NatsError::Unauthorized) => Ok(()),
                connection => Ok(announce(&host, &connection?).await?),
            }
        })
    });
    forget(client)?;
    Ok(Some(Left { host, untold: told.err().map(|error| error.to_string()) }))
}

/// Stores a last report, which says that the host has left. It stores none if the host's name now
/// belongs to another machine: one with a later invite, or the original of this clone.
pub(crate) async fn announce(host: &HostContext, connection: &Connection) -> Result<(), NatsError> {
    let report = Report { has_left: true, ..host.empty_report() };
    retry(|| async {
        if claim::standing(host, connection).await?.require().is_ok() {
            ReportWriter::new(connection, &host.settings, &host.member.name).write(&report).await?;
        }
        Ok(())
    })
    .await
}

/// Deletes the agent's files. The credentials go first, and with them the home's membership.
pub(crate) fn forget(client: &Client) -> Result<()> {
    files::remove_synced(&file_path(client))?;
    let dir = client.home_dir().fleet_dir();
    files::if_present(fs::remove_dir_all(&dir)).context("remove", &dir)?;
    Ok(())
}
