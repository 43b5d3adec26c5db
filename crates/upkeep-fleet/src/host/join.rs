//! `fleet join`: makes a home (upkeep's state folder) a host, with an operator's invite.
//!
//! Nothing changes on the machine until the servers have accepted the invite. The claim that uses
//! the invite up names the home, so a `join` that was cut short can be repeated there.

use std::path::{self, Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, thread};

use upkeep_client_core::{Client, ClientExt};
use upkeep_fleet_model::member::Member;
use upkeep_fleet_model::report::Report;
use upkeep_store::{IoContext, origin};

use super::link::{self, Link, Obstacle};
use super::{HostContext, claim, service};
use crate::invite::Invite;
use crate::nats::{Connection, NatsError, StreamKind};
use crate::operator::retry;
use crate::{Error, ErrorExt, Result, runtime};

/// How long a new agent has to store its first report.
const ONLINE_TIMEOUT: Duration = Duration::from_secs(20);
const ONLINE_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Uses the invite, starts the agent, and waits until the host is online.
pub fn join(client: &Client, invite: Invite, root: &Path) -> Result<HostContext> {
    let member = invite.settings.verifier().verify::<Member>(&invite.member);
    let mut host = HostContext {
        client: client.clone(),
        member: member.map_err(|cause| Error::refused(format!("bad invite: {cause}")))?,
        signed_member: invite.member,
        settings: invite.settings,
        credentials: invite.credentials,
        root: check_root(root)?,
        home_id: origin::id(client.home_dir()).unwrap_or_default(),
    };
    if let Some(current) = HostContext::load(client)? {
        check_replacement(&current, &host)?;
    }
    runtime::run(async {
        let connection = check_invite(&host).await.map_err(|it| refusal(&host, it))?;
        host.root = create_root(&host.root)?;
        host.home_id = home_id(client).await?;
        let standing = retry(|| claim::claim(&host, &connection)).await.map_err(Obstacle::from);
        standing.and_then(claim::Standing::require).map_err(|it| refusal(&host, it))
    })?;
    host.store()?;
    start_agent(host)
}

/// Starts the agent of a home that has joined already, and waits until the host is online.
pub fn rejoin(client: &Client) -> Result<HostContext> {
    start_agent(HostContext::load(client)?.ok_or_else(|| {
        Error::refused("this machine is in no fleet, so it needs an invite")
            .with_help("run `upkeep fleet join FILE --root FOLDER` with one from `fleet invite`")
    })?)
}

/// A home that has joined may take only a new invite for the same host, as after a revocation.
fn check_replacement(current: &HostContext, new: &HostContext) -> Result<()> {
    let (name, fleet) = (&current.member.name, &current.settings.name);
    if current.settings.id != new.settings.id || *name != new.member.name {
        return Err(Error::refused(format!(
            "this machine is the host {name} of the fleet {fleet}"
        ))
        .with_help("run `upkeep fleet leave` first"));
    }
    if current.member.user_key == new.member.user_key {
        let message = format!("the invite has already been used: this machine is the host {name}");
        return Err(Error::refused(message)
            .with_help("`upkeep fleet join` with no invite starts its agent again"));
    }
    Ok(())
}

/// Connects, and checks that the invite is free to use.
async fn check_invite(host: &HostContext) -> Result<Connection, Obstacle> {
    let connection = host.connect().await?;
    retry(|| claim::standing(host, &connection)).await?.require()?;
    if retry(|| has_left(host, &connection)).await? {
        return Err(Obstacle::InviteUsed);
    }
    Ok(connection)
}

/// Whether the invite's host has joined and left again.
async fn has_left(host: &HostContext, connection: &Connection) -> Result<bool, NatsError> {
    let subject = connection.subjects.report(&host.member.name);
    let stored = connection.stream(StreamKind::Hosts).last(&subject).await?;
    let report = stored.and_then(|stored| stored.decode::<Report>().ok());
    Ok(report.is_some_and(|report| report.has_left && report.member == host.signed_member))
}

fn refusal(host: &HostContext, obstacle: Obstacle) -> Error {
    let (name, fleet) = (&host.member.name, &host.settings.name);
    let message = format!("cannot join the fleet {fleet} as {name}: {obstacle}");
    let error =
        if obstacle.is_temporary() { Error::failed(message) } else { Error::refused(message) };
    error.with_help(obstacle.help(host))
}

/// The absolute path of a root that is a folder, or does not exist yet.
fn check_root(root: &Path) -> Result<PathBuf> {
    let root = path::absolute(root).map_err(|cause| Error::refused(format!("--root: {cause}")))?;
    let problem = match root.to_str() {
        None => "is not UTF-8",
        Some(_) if root.exists() && !root.is_dir() => "is not a folder",
        Some(_) => return Ok(root),
    };
    Err(Error::refused(format!("the root {} {problem}", root.display())))
}

/// Makes the root if it is missing, checks that projects can be put there, and gives its real path.
fn create_root(root: &Path) -> Result<PathBuf> {
    let is_writable = fs::create_dir_all(root).and_then(|()| tempfile::tempfile_in(root));
    let real = is_writable.and_then(|_| root.canonicalize()).context("write in", root);
    check_root(&real.map_err(|error| {
        Error::refused(error).with_help("give this user the folder, or name another with --root")
    })?)
}

/// Starts the daemon, which gives a new or copied home its id.
async fn home_id(client: &Client) -> Result<String> {
    let starter = client.clone();
    runtime::blocking(move || starter.start_daemon().map(drop)).await?;
    origin::id(client.home_dir()).ok_or_else(|| {
        Error::refused(format!("cannot read {}", client.home_dir().origin().display()))
            .with_help("`upkeep doctor` checks the state folder and its disk")
    })
}

fn start_agent(host: HostContext) -> Result<HostContext> {
    service::restart(&host.client)?;
    let started = Instant::now();
    loop {
        let is_late = started.elapsed() > ONLINE_TIMEOUT;
        match link::read(&host) {
            Link::Online => return Ok(host),
            Link::Offline(obstacle) if is_late || !obstacle.is_temporary() => {
                return Err(obstacle.into_error(&host));
            }
            _ if is_late => return link::check(&host.client).map(|_| host),
            _ => thread::sleep(ONLINE_POLL_INTERVAL),
        }
    }
}
