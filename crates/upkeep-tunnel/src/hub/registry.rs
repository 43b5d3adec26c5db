//! Who may do what, as of the last time that the config and the tokens were read.

use std::{
    cell::{Ref, RefCell},
    collections::BTreeMap,
    rc::Rc,
    time::Duration,
};

use tokio::{sync::watch, time};
use upkeep_mcp::{
    http::{Endpoint, LookupFuture, RelayLookup, ServerDirectory},
    protocol::spec::Revision,
};

use super::{
    Error, Hub, HubStatus,
    admin::ClientStatus,
    config::{Config, Grants},
    device::RemoteDevice,
    state_dir::TokenHashes,
    tokens,
};
use crate::wire::{frame::reason, socket::CloseReason};

/// How long a session with no connection keeps its calls going.
const SESSION_TIMEOUT: Duration = Duration::from_secs(600);

/// How long a hub that is stopping goes on writing to its connections.
const SHUTDOWN_DELAY: Duration = Duration::from_millis(200);

/// It does not say which, so that a client learns nothing of what it may not use.
pub const NO_SUCH_SERVER: &str = "there is no such server, or this token is not allowed it";

/// Every device that has been in the config, since a session may outlast its removal and return.
#[derive(Default)]
struct Devices(RefCell<BTreeMap<String, Rc<RemoteDevice>>>);

impl ServerDirectory for Devices {
    fn find<'a>(&'a self, [device, server]: &'a [String; 2], _: Revision) -> LookupFuture<'a> {
        let relay = self.0.borrow().get(device).and_then(|it| it.relay(server));
        let lookup =
            relay.map(|relay| RelayLookup { driver: relay, away_timeout: Some(SESSION_TIMEOUT) });
        Box::pin(std::future::ready(lookup.ok_or_else(|| NO_SUCH_SERVER.into())))
    }
}

/// What a client's token is good for. Its sessions are its own, and end with it.
pub struct ClientGrant {
    name: String,
    pub grants: RefCell<Grants>,
    pub endpoint: Endpoint,
    is_revoked: watch::Sender<bool>,
}

impl ClientGrant {
    /// Waits until its token is revoked, or it has lost a grant.
    pub async fn revoked(&self) {
        drop(self.is_revoked.subscribe().wait_for(|it| *it).await);
    }
}

pub struct Registry {
    hub: Hub,
    url: String,
    config: RefCell<Config>,
    tokens: RefCell<TokenHashes>,
    devices: Rc<Devices>,
    /// Both by the hash of the token.
    device_tokens: RefCell<BTreeMap<String, Rc<RemoteDevice>>>,
    client_tokens: RefCell<BTreeMap<String, Rc<ClientGrant>>>,
}

impl Registry {
    pub fn new(hub: Hub, url: String, config: Config) -> Result<Self, Error> {
        let (tokens, devices, admitted, client_tokens) = Default::default();
        let config = config.into();
        let registry =
            Self { hub, url, config, tokens, devices, device_tokens: admitted, client_tokens };
        registry.revoke_removed().and(registry.read_tokens()).map_err(Error::Failed)?;
        Ok(registry)
    }

    pub fn config(&self) -> Ref<'_, Config> {
        self.config.borrow()
    }

    pub fn device(&self, token: &str) -> Option<Rc<RemoteDevice>> {
        self.device_tokens.borrow().get(&tokens::hash(token)).cloned()
    }

    pub fn client(&self, token: &str) -> Option<Rc<ClientGrant>> {
        self.client_tokens.borrow().get(&tokens::hash(token)).cloned()
    }

    /// A bad config changes nothing, but the tokens are read all the same.
    pub fn reload(&self) -> Result<(), String> {
        let config = Config::read(&self.hub.file).and_then(|new| {
            let old = self.config();
            if (new.listen, new.tls.is_some()) != (old.listen, old.tls.is_some()) {
                return Err("to change `listen`, or to turn TLS on or off, restart the hub".into());
            }
            Ok(new)
        });
        let replaced = config.map(|config| drop(self.config.replace(config)));
        let outcome = replaced.and_then(|()| self.revoke_removed()).and(self.read_tokens());
        match &outcome {
            Ok(()) => log!("reloaded"),
            Err(why) => log!("not reloaded: {why}"),
        }
        outcome
    }

    /// Otherwise the token of a holder that was removed would be good for the next of its name.
    fn revoke_removed(&self) -> Result<(), String> {
        let config = self.config();
        let revoke = |TokenHashes { devices, clients }: &mut TokenHashes| {
            let before = devices.len() + clients.len();
            devices.retain(|name, _| config.devices.contains_key(name));
            clients.retain(|name, _| config.clients.contains_key(name));
            before - devices.len() - clients.len()
        };
        // Most often there is none, and then a full disk does not stop a hub.
        if revoke(&mut self.hub.dir.tokens().map_err(|it| it.to_string())?) > 0 {
            let count = self.hub.dir.edit_tokens(revoke).map_err(|it| it.to_string())?;
            log!("revoked the tokens of those who are no longer in the config: {count}");
        }
        Ok(())
    }

    pub fn read_tokens(&self) -> Result<(), String> {
        let read = self.hub.dir.tokens().map(|tokens| drop(self.tokens.replace(tokens)));
        self.update_devices();
        self.update_clients();
        read.map_err(|error| error.to_string())
    }

    fn update_devices(&self) {
        let (config, tokens) = (self.config(), self.tokens.borrow());
        let mut devices = self.devices.0.borrow_mut();
        for name in config.devices.keys() {
            devices.entry(name.clone()).or_insert_with(|| RemoteDevice::new(name.clone()));
        }
        let listed = tokens.devices.iter().filter(|(name, _)| config.devices.contains_key(*name));
        let admitted =
            listed.filter_map(|(name, hash)| Some((hash.clone(), devices.get(name)?.clone())));
        for (hash, device) in self.device_tokens.replace(admitted.collect()) {
            if !config.devices.contains_key(&device.name) {
                device.disconnect(CloseReason::Policy(reason::INSTALLATION_REVOKED));
            } else if tokens.devices.get(&device.name) != Some(&hash) {
                device.disconnect(CloseReason::Policy(reason::CREDENTIAL_REVOKED));
            }
        }
        for (name, device) in devices.iter() {
            device.configure(config.devices.get(name).unwrap_or(&BTreeMap::new()));
        }
    }

    fn update_clients(&self) {
        let (config, tokens, mut old) =
            (self.config(), self.tokens.borrow(), self.client_tokens.take());
        for (name, hash) in &tokens.clients {
            let Some(grants) = config.clients.get(name) else { continue };
            let holds = old
                .get(hash)
                .is_some_and(|it| it.name == *name && grants.includes(&it.grants.borrow()));
            let pass = holds.then(|| old.remove(hash)).flatten().unwrap_or_else(|| {
                let (grants, is_revoked) = Default::default();
                let endpoint = Endpoint::new(self.devices.clone());
                Rc::new(ClientGrant { name: name.clone(), grants, endpoint, is_revoked })
            });
            pass.grants.replace(grants.clone());
            self.client_tokens.borrow_mut().insert(hash.clone(), pass);
        }
        old.values().for_each(|pass| _ = pass.is_revoked.send_replace(true));
    }

    pub fn status(&self) -> HubStatus {
        let (config, tokens, devices) =
            (self.config(), self.tokens.borrow(), self.devices.0.borrow());
        let devices = config.devices.keys().filter_map(|name| devices.get(name));
        let client = |name: &String| ClientStatus {
            name: name.clone(),
            has_token: tokens.clients.contains_key(name),
        };
        HubStatus {
            url: self.url.clone(),
            devices: devices.map(|it| it.status(tokens.devices.contains_key(&it.name))).collect(),
            clients: config.clients.keys().map(client).collect(),
        }
    }

    /// Fails the calls in flight, and gives their answers a moment to get out.
    pub async fn close(&self) {
        for device in self.devices.0.borrow().values() {
            device.disconnect(CloseReason::Normal("the hub is stopping"));
        }
        time::sleep(SHUTDOWN_DELAY).await;
    }
}
