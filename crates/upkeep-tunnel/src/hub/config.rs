//! A hub's config file.

use std::{
    collections::BTreeMap,
    fs::File,
    io::Read,
    net::{Ipv4Addr, SocketAddr},
    num::NonZeroUsize,
    path::{Path, PathBuf},
    sync::Arc,
};

use serde::Deserialize;
use upkeep_client::NodeName;

use super::{TokenOwner, tls};
use crate::wire::frame::{Frame, MAX_CONTROL, MAX_SERVERS, ServerEntry, VERSION};

/// The longest file, in bytes.
const MAX_SIZE: u64 = 64 << 20;

const MAX_CONNECTIONS: usize = 16_384;

/// A config that has been checked.
pub struct Config {
    pub listen: SocketAddr,
    pub tls: Option<Arc<rustls::ServerConfig>>,
    /// Whether only this machine can reach it, and so by no name but `localhost`.
    pub is_local: bool,
    pub max_connections: usize,
    /// The entries of each device, by their ids.
    pub devices: BTreeMap<String, BTreeMap<String, ServerEntry>>,
    pub clients: BTreeMap<String, Grants>,
}

/// What a client may use: each is `DEVICE`, or `DEVICE/SERVER`.
#[derive(Debug, Clone, Default, Deserialize)]
pub struct Grants(Vec<String>);

impl Grants {
    /// Whether they cover a server, or with none all of a device.
    pub fn allows(&self, device: &str, server: Option<&str>) -> bool {
        self.parts().any(|(it, only)| it == device && only.is_none_or(|it| Some(it) == server))
    }

    /// Whether they cover all that those do.
    pub fn includes(&self, others: &Self) -> bool {
        others.parts().all(|(device, server)| self.allows(device, server))
    }

    fn parts(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        self.0.iter().map(|it| it.split_once('/').map_or((&**it, None), |(a, b)| (a, Some(b))))
    }
}

/// The file as it is written.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Document {
    listen: Option<SocketAddr>,
    tls: Option<Tls>,
    #[serde(default)]
    behind_proxy: bool,
    max_connections: Option<NonZeroUsize>,
    #[serde(default)]
    device: BTreeMap<NodeName, Device>,
    #[serde(default)]
    client: BTreeMap<NodeName, Client>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Tls {
    cert: PathBuf,
    key: PathBuf,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Device {
    #[serde(default)]
    server: BTreeMap<NodeName, Server>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Server {
    run: Option<Vec<String>>,
    #[serde(default)]
    env: BTreeMap<String, String>,
    dir: Option<String>,
    enabled: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Client {
    allow: Grants,
}

impl Config {
    pub fn read(file: &Path) -> Result<Self, String> {
        let Document { listen, tls, behind_proxy, max_connections, device, client } =
            Self::parse(file)?;
        let listen = listen.unwrap_or((Ipv4Addr::LOCALHOST, 7434).into());
        let is_local = tls.is_none() && !behind_proxy;
        if is_local && !listen.ip().is_loopback() {
            return Err(format!(
                "{listen} is open to other machines, and nothing on it would be encrypted\n\
                 help: set `tls` in {}, or else `behind_proxy = true`",
                file.display()
            ));
        }
        let beside = |path| file.parent().unwrap_or(file).join(path);
        let tls = tls.map(|Tls { cert, key }| tls::load(&beside(cert), &beside(key)));
        Ok(Self {
            listen,
            tls: tls.transpose()?,
            is_local,
            max_connections: max_connections.map_or(MAX_CONNECTIONS, NonZeroUsize::get),
            devices: device.iter().map(|(name, it)| (name.to_string(), it.entries())).collect(),
            clients: client.into_iter().map(|(name, it)| (name.to_string(), it.allow)).collect(),
        })
    }

    /// Checks all that does not depend on other files.
    pub fn parse(file: &Path) -> Result<Document, String> {
        let (mut text, name) = (String::new(), file.display());
        let read = File::open(file).and_then(|it| it.take(MAX_SIZE + 1).read_to_string(&mut text));
        let size = read.map_err(|cause| {
            format!("cannot read {name}: {cause}\nhelp: name the hub's config with `--config`")
        })?;
        if size as u64 > MAX_SIZE {
            return Err(format!("{name} is over the limit of {} MiB", MAX_SIZE >> 20));
        }
        upkeep_config::check_toml_size(&text)
            .map_err(|why| format!("{name} is too large: {why}"))?;
        let document: Document = toml::from_str(&text).map_err(|error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            let line = before.matches('\n').count() + 1;
            format!("{name}:{line}: {}", reworded(error.message()))
        })?;
        document.check().map_err(|why| format!("{name}: {why}"))?;
        Ok(document)
    }
}

/// The parser speaks of Rust's types, and quotes a wrong value, which may be a secret.
fn reworded(message: &str) -> String {
    let expected = match message.rsplit_once(", expected ") {
        Some((_, expected)) if message.starts_with("invalid ") => expected,
        None if message.contains("socket address") => "socket address",
        _ => return message.into(),
    };
    let wanted = match expected {
        "socket address" => r#"an IP address and a port, such as "0.0.0.0:7434""#,
        "a sequence" => "an array of strings",
        "a nonzero usize" => "a whole number above 0",
        "path string" => "a string",
        _ if expected == "a map" || expected.starts_with("struct ") => "a table",
        _ => expected,
    };
    format!("this must be {wanted}")
}

impl Document {
    pub fn has(&self, owner: &TokenOwner) -> bool {
        match owner {
            TokenOwner::Device(name) => self.device.contains_key(name),
            TokenOwner::Client(name) => self.client.contains_key(name),
        }
    }

    fn check(&self) -> Result<(), String> {
        for (name, device) in &self.device {
            device.check().map_err(|why| format!("[device.{name}] {why}"))?;
        }
        let exists = |(device, server): &(&str, Option<&str>)| {
            let device = device.parse().ok().and_then(|name: NodeName| self.device.get(&name));
            let has = |it: &Device, name| it.server.keys().any(|it| it.as_str() == name);
            device.is_some_and(|device| server.is_none_or(|name| has(device, name)))
        };
        for (name, client) in &self.client {
            if let Some((device, server)) = client.allow.parts().find(|it| !exists(it)) {
                let server = server.map(|it| format!(".server.{it}")).unwrap_or_default();
                return Err(format!(
                    "[client.{name}] is allowed [device.{device}{server}], and there is none"
                ));
            }
        }
        Ok(())
    }
}

impl Device {
    fn check(&self) -> Result<(), String> {
        for (name, Server { run, env, dir, .. }) in &self.server {
            match run {
                Some(run) if run.first().is_none_or(String::is_empty) => {
                    return Err(format!("has an empty `run` for {name}"));
                }
                None if dir.is_some() || !env.is_empty() => {
                    return Err(format!("has `env` or `dir` for {name}, which need a `run`"));
                }
                _ => {}
            }
        }
        let servers = self.entries().into_values().collect();
        let hello = Frame::ServerHello { protocol_version: VERSION, servers };
        // An update holds as much, and the ids of what was removed.
        if self.server.len() > MAX_SERVERS || hello.to_json().len() > MAX_CONTROL / 2 {
            return Err(format!("has over {MAX_SERVERS} servers, or {} MiB", MAX_CONTROL >> 21));
        }
        Ok(())
    }

    fn entries(&self) -> BTreeMap<String, ServerEntry> {
        let entry = |(name, server): (&NodeName, &Server)| {
            let mut words = server.run.iter().flatten().cloned();
            let entry = ServerEntry {
                server_id: name.to_string(),
                name: name.to_string(),
                command: words.next().unwrap_or_default(),
                args: words.collect(),
                env: server.env.clone(),
                working_dir: server.dir.clone(),
                enabled: server.enabled.unwrap_or(true),
            };
            (name.to_string(), entry)
        };
        self.server.iter().map(entry).collect()
    }
}
