//! `upkeep hub`: the other end of the tunnel.
//!
//! `roster` is who may do what, by `config` and `tokens`. `front` takes connections, and routes their
//! requests. A device's WebSocket goes to `device`, and a client's MCP to the relay that `serve` uses,
//! for which each `server` is a source of children. `orders` is how commands reach a running hub.

/// As `eprintln!`, which would end a hub whose terminal or pipe has gone.
macro_rules! log {
    ($($line:tt)*) => {{
        use std::io::Write as _;
        let _ = writeln!(std::io::stderr(), $($line)*);
    }};
}

mod admin;

mod config;
mod device;
mod listener;
mod registry;
mod server;
mod state_dir;
mod tls;
mod tokens;

use std::{
    fmt,
    path::{Path, PathBuf},
    rc::Rc,
};

use tokio::net::TcpListener;
use upkeep_os::{async_io::SignalReceiver, daemon, signal::Signal};

use self::{admin::AdminRequest, config::Config, registry::Registry, state_dir::StateDir};

pub use self::{
    admin::{DeviceStatus, HubStatus},
    tokens::TokenOwner,
};

/// Why a command did not succeed, as a message for the user.
#[derive(Debug)]
pub enum Error {
    /// Nothing was changed.
    Refused(String),
    /// It was tried.
    Failed(String),
}

impl Error {
    fn failed(cause: impl fmt::Display) -> Self {
        Self::Failed(cause.to_string())
    }
}

/// The hub of one config, which may or may not be running.
#[derive(Debug, Clone)]
pub struct Hub {
    file: PathBuf,
    dir: StateDir,
}

impl Hub {
    /// That of this config.
    pub fn at(file: &Path) -> Self {
        Self { file: file.into(), dir: StateDir::beside(file) }
    }

    /// Is the hub, until INT or TERM. `ready` is given its URL once it listens.
    pub fn run(&self, ready: impl FnOnce(&str)) -> Result<(), Error> {
        let config = Config::read(&self.file).map_err(Error::Refused)?;
        let _lock = self.dir.try_lock().map_err(Error::failed)?.ok_or_else(|| {
            Error::Failed(format!("a hub is running with {} already", self.file.display()))
        })?;
        daemon::raise_open_file_limit();
        upkeep_mcp::runtime::run(self.serve(config, ready)).map_err(Error::failed)?
    }

    async fn serve(&self, config: Config, ready: impl FnOnce(&str)) -> Result<(), Error> {
        let [hang_up, interrupt, terminate] = [Signal::HUP, Signal::INT, Signal::TERM]
            .map(|kind| SignalReceiver::new(kind).map_err(Error::failed));
        let (mut hang_up, mut interrupt, mut terminate) = (hang_up?, interrupt?, terminate?);
        let failed = |cause| Error::Failed(format!("cannot listen on {}: {cause}", config.listen));
        let socket = TcpListener::bind(config.listen).await.map_err(failed)?;
        let scheme = if config.tls.is_some() { "https" } else { "http" };
        let url = format!("{scheme}://{}", socket.local_addr().map_err(failed)?);

        // Before the tokens are read, so that a command which changes them meanwhile finds it.
        let orders = admin::listen(&self.dir)?;
        let registry = Rc::new(Registry::new(self.clone(), url.clone(), config)?);
        let reload = async {
            while hang_up.recv().await.is_some() {
                // It has logged the outcome.
                let _ = registry.reload();
            }
        };
        ready(&url);
        upkeep_os::sd_notify::Notifier::from_env().ready();
        tokio::select! {
            () = listener::accept(socket, &registry) => {}
            () = admin::accept(orders, &registry) => {}
            () = reload => {}
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
        registry.close().await;
        Ok(())
    }

    /// Makes a token for a holder that is in the config, in place of any that it had. A running hub
    /// has reloaded when this returns, or else the second part says why not.
    pub fn issue(&self, owner: &TokenOwner) -> Result<(String, Option<String>), Error> {
        let config = Config::parse(&self.file).map_err(Error::Refused)?;
        if !config.has(owner) {
            let file = self.file.display();
            return Err(Error::Refused(format!(
                "{file} has no {owner}\nhelp: add that table first"
            )));
        }
        let (token, hash) = tokens::generate().map_err(Error::failed)?;
        let replace = |it: &mut _| owner.hashes(it).insert(owner.name().into(), hash);
        self.dir.edit_tokens(replace).map_err(Error::failed)?;
        let trouble = admin::send(&self.dir, AdminRequest::Reload).err();
        Ok((token, trouble.map(|(Error::Refused(why) | Error::Failed(why))| why)))
    }

    /// Ends a holder's token. A running hub has hung up on it when this returns.
    pub fn revoke(&self, owner: &TokenOwner) -> Result<(), Error> {
        if !owner.hashes(&mut self.dir.tokens().map_err(Error::failed)?).contains_key(owner.name())
        {
            return Err(Error::Refused(format!("{owner} of {} has no token", self.file.display())));
        }
        self.dir.edit_tokens(|it| owner.hashes(it).remove(owner.name())).map_err(Error::failed)?;
        admin::send(&self.dir, AdminRequest::ReadTokens).map(drop)
    }

    /// Has a running hub read its files again. `None` if none runs.
    pub fn reload(&self) -> Result<Option<HubStatus>, Error> {
        admin::send(&self.dir, AdminRequest::Reload)
    }

    /// What a running hub sees. `None` if none runs.
    pub fn status(&self) -> Result<Option<HubStatus>, Error> {
        admin::send(&self.dir, AdminRequest::Status)
    }
}
