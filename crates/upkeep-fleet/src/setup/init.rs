//! `fleet init`: makes a fleet's keys and configs, and writes them to a new folder.
//!
//! All of it is made and checked in memory first, so a refusal writes nothing.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use upkeep_core::RunId;
use upkeep_fleet_model::FleetId;
use upkeep_store::{IoContext, atomic, files, json};

use super::address::check_cluster;
use super::certificates::{Ca, read_ca};
use super::configs::{self, NatsConfig};
use super::jwt::key_error;
use super::{Authority, Credentials, ServerAddress, local_server};
use crate::nats::{Connection, NatsError, Role};
use crate::operator::Folder;
use crate::settings::Settings;
use crate::signing::Signer;
use crate::{Error, ErrorExt, Result};

const HEARTBEATS: RangeInclusive<Duration> = Duration::from_millis(100)..=Duration::from_secs(600);
const MAX_SERVERS: usize = 32;

/// How many servers of a cluster keep a copy of each stream.
const CLUSTER_REPLICAS: usize = 3;

#[derive(Debug)]
pub struct InitOptions {
    pub servers: Vec<ServerAddress>,
    pub tls: bool,
    pub heartbeat: Duration,
    /// `None` means that `init` configures the servers.
    pub existing: Option<ExistingNats>,
    /// The program that is to run the monitor.
    pub upkeep: String,
}

/// How to use servers that somebody else has configured.
#[derive(Debug)]
pub struct ExistingNats {
    /// The operator's `.creds` file, unless the servers ask for none.
    pub credentials: Option<PathBuf>,
    /// The certificates to trust, in place of the system's.
    pub ca: Option<PathBuf>,
    /// A file with the seed of an account key, which may sign the hosts' credentials.
    pub account_key: Option<PathBuf>,
    pub replicas: Option<usize>,
}

#[derive(Debug)]
pub struct Initialized {
    pub settings: Settings,
    /// Empty if the servers exist already.
    pub servers: Vec<ServerFolder>,
    pub warnings: Vec<String>,
}

/// A project that runs one server, in `servers/NAME`.
#[derive(Debug)]
pub struct ServerFolder {
    pub name: String,
    pub address: ServerAddress,
    /// Whether the project of the fleet's folder runs this server too, on this machine.
    pub is_local: bool,
}

/// A fleet's folder that has not been written yet.
struct Draft {
    settings: Settings,
    authority: Option<Authority>,
    servers: Vec<ServerFolder>,
    /// The text of each other file, by its path in the folder.
    files: Vec<(String, String)>,
}

/// Makes a new fleet in `folder`, which must be empty or not exist.
pub async fn init(folder: &Folder, options: InitOptions) -> Result<Initialized> {
    check_is_empty(folder.path())?;
    let mut draft = Draft::new(folder, &options)?;
    match &options.existing {
        Some(existing) => draft.use_existing(existing).await?,
        None => draft.configure_servers(&options.servers)?,
    }
    draft.add("upkeep.toml", configs::fleet_project(&draft.servers, &options.upkeep));
    draft.write(folder)?;
    let warnings = local_server::warnings(&draft.servers);
    Ok(Initialized { settings: draft.settings, servers: draft.servers, warnings })
}

impl Draft {
    fn new(folder: &Folder, options: &InitOptions) -> Result<Self> {
        if !HEARTBEATS.contains(&options.heartbeat) {
            return Err(Error::refused("the heartbeat must be from 100ms to 10m"));
        }
        if options.servers.len() > MAX_SERVERS {
            return Err(Error::refused(format!("a fleet has at most {MAX_SERVERS} servers")));
        }
        let id = FleetId(getrandom::u32().map_err(key_error)?);
        let key = Signer::generate_key()?;
        let name = folder.path().file_name().unwrap_or("fleet".as_ref()).to_string_lossy();
        let settings = Settings {
            id,
            name: RunId::sanitized(&name).to_string(),
            servers: options.servers.iter().map(ToString::to_string).collect(),
            tls: options.tls,
            ca: None,
            operator_key: Signer::new(id, &key).expect("the key is new").public_key(),
            replicas: if options.servers.len() < CLUSTER_REPLICAS { 1 } else { CLUSTER_REPLICAS },
            heartbeat_ms: options.heartbeat.as_millis() as u64,
        };
        let mut draft = Self { settings, authority: None, servers: Vec::new(), files: Vec::new() };
        draft.add(".gitignore", configs::GITIGNORE);
        draft.add("keys/operator.key", key);
        Ok(draft)
    }

    fn add(&mut self, path: impl Into<String>, text: impl Into<String>) {
        self.files.push((path.into(), text.into()));
    }

    fn configure_servers(&mut self, addresses: &[ServerAddress]) -> Result<()> {
        check_cluster(addresses).map_err(Error::refused)?;
        let Settings { id: fleet, tls, .. } = self.settings;
        let (authority, trust) = Authority::generate()?;
        self.add("keys/operator.creds", authority.operator_credentials()?.text);
        self.authority = Some(authority);
        let ca = tls.then(|| Ca::generate(fleet)).transpose()?;
        if let Some(identity) = ca.as_ref().map(Ca::identity) {
            self.add("keys/ca.key", identity.key);
            self.settings.ca = Some(identity.certificate);
        }
        let cluster_password = &upkeep_os::random::secret().map_err(key_error)?;
        let config = NatsConfig { fleet, servers: addresses, tls, trust: &trust, cluster_password };
        let is_single = addresses.len() == 1;
        for (address, number) in addresses.iter().zip(1..) {
            let name = if is_single { "nats".into() } else { format!("nats{number}") };
            let is_local = is_single || address.is_this_machine();
            let server = ServerFolder { name, address: address.clone(), is_local };
            let path = |file: &str| format!("servers/{}/{file}", server.name);
            self.add(path("nats.conf"), config.text(&server.name, address));
            self.add(path("upkeep.toml"), configs::server_project(&self.settings.name, &server));
            if let Some(ca) = &ca {
                let identity = ca.issue(&server.name, address.host())?;
                self.add(path("server.crt"), identity.certificate);
                self.add(path("server.key"), identity.key);
                self.add(path("ca.crt"), ca.identity().certificate);
            }
            self.servers.push(server);
        }
        Ok(())
    }

    /// Connects with each kind of credentials, so that a mistake is found before it is written down.
    async fn use_existing(&mut self, existing: &ExistingNats) -> Result<()> {
        self.settings.ca = existing.ca.as_deref().map(read_ca).transpose()?;
        self.settings.replicas = existing.replicas.unwrap_or(self.settings.replicas);
        let credentials = existing.credentials.as_deref().map(Credentials::read).transpose()?;
        if let Some((credentials, seed_file)) =
            credentials.as_ref().zip(existing.account_key.as_ref())
        {
            self.authority = Some(Authority::of_account(credentials.account.clone(), seed_file)?);
        }

        let text = credentials.as_ref().map_or("", |credentials| &credentials.text);
        let help = "give --creds the file of a user whose account has JetStream";
        self.check_connection(text, help).await?;
        if let Some(authority) = &self.authority {
            let host = "check".parse().expect("a valid name");
            let sample = authority.host_credentials(self.settings.id, &host)?;
            let help = "--account-key must be a key of the same account as --creds, with no scope";
            self.check_connection(&sample.text, help).await?;
        }
        if let Some(credentials) = credentials {
            self.add("keys/operator.creds", credentials.text);
        }
        Ok(())
    }

    async fn check_connection(&self, credentials: &str, help_if_refused: &str) -> Result<()> {
        match Connection::open(&self.settings, credentials, Role::Operator).await {
            Ok(_) => Ok(()),
            Err(error @ NatsError::Unauthorized) => {
                Err(Error::refused(error).with_help(help_if_refused))
            }
            Err(error @ NatsError::Unavailable(_)) if self.settings.tls => {
                Err(Error::failed(error)
                    .with_help("check the address; a server without TLS needs --no-tls"))
            }
            Err(error) => Err(error.into()),
        }
    }

    /// Leaves the folder empty if it fails.
    fn write(&self, folder: &Folder) -> Result<()> {
        let root = folder.path();
        files::create_dir_synced(root).context("create", root).map_err(Error::refused)?;
        // Of two `init`s at once, only the one that makes this folder goes on.
        let keys = root.join("keys");
        match upkeep_os::fs::private_dir().create(&keys) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                return Err(not_empty_error(root));
            }
            created => created.context("create", &keys).map_err(Error::refused)?,
        }
        self.write_files(folder).inspect_err(|_| {
            // The error of the write is more useful than one from this cleanup.
            let _ = ["keys", "servers"].map(|name| fs::remove_dir_all(root.join(name)));
            let _ = [".gitignore", "upkeep.toml"].map(|name| fs::remove_file(root.join(name)));
        })
    }

    fn write_files(&self, folder: &Folder) -> Result<()> {
        for (path, text) in &self.files {
            let path = folder.path().join(path);
            let parent = path.parent().unwrap_or(folder.path());
            files::create_dir_synced(parent).context("create", parent)?;
            atomic::write(&path, text.as_bytes())?;
        }
        if let Some(authority) = &self.authority {
            authority.save(folder)?;
        }
        // Written last, because this file makes the folder a fleet's.
        Ok(json::write_versioned(&folder.settings_file(), Folder::VERSION, &self.settings)?)
    }
}

fn check_is_empty(path: &Path) -> Result<()> {
    let entries = files::if_present(fs::read_dir(path)).context("use", path);
    match entries.map_err(Error::refused)?.and_then(|mut entries| entries.next()) {
        Some(_) => Err(not_empty_error(path)),
        None => Ok(()),
    }
}

fn not_empty_error(path: &Path) -> Error {
    Error::refused(format!("{} is not empty, and `fleet init` never overwrites", path.display()))
        .with_help("name a new folder; a fleet's folder has the only copy of its keys")
}
