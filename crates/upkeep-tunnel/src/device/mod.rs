//! The device's end of the tunnel, and what both ends have in common.
//!
//! `frame` is what crosses the wire, and `socket` carries that over a WebSocket. `device` holds the
//! rules, and does no I/O. A `driver` carries them out: it has `dial` open links, and `child` run the
//! servers, which the daemon keeps as it does any other. `commands` is what the command line calls.

mod address;
mod child;
mod dial;
mod driver;
mod launch;
mod machine;
mod report;
mod settings;
mod status;

use std::rc::Rc;

use tokio::sync::Mutex;
use upkeep_client::Client;
use upkeep_mcp::runtime::Activity;
use upkeep_store::{Home, files};

use self::{dial::Dialer, driver::DeviceDriver};
pub use self::{
    launch::stop_hub_commands,
    settings::Login,
    status::{ServerState, ServerStatus, TunnelState, TunnelStatus},
};

/// Says why this could never connect, if that is plain without trying.
pub fn check_login(login: &Login) -> Result<(), String> {
    Dialer::new(login).map(drop)
}

/// A gateway's tunnel, if it has one.
pub struct Tunnel {
    client: Client,
    activity: Activity,
    home: Home,
    driver: Mutex<Option<Rc<DeviceDriver>>>,
}

impl Tunnel {
    /// Dials again if an earlier gateway did.
    pub fn resume(client: Client, activity: Activity) -> Self {
        let home = Home::at(client.home());
        let settings = read_settings(&home).inspect_err(|why| eprintln!("{why}")).ok().flatten();
        Self {
            driver: settings.map(|it| DeviceDriver::start(client.clone(), &activity, it)).into(),
            client,
            activity,
            home,
        }
    }

    pub async fn log_in(&self, login: Login) -> Result<TunnelStatus, String> {
        let mut driver = self.driver.lock().await;
        // One hub's values are not for another's commands.
        let is_same = |old: &settings::Settings| {
            (&old.login.url, &old.login.device) == (&login.url, &login.device)
                && login.trust.is_some()
        };
        let values = read_settings(&self.home).ok().flatten().filter(is_same).map(|old| old.values);
        let tunnel = settings::Settings { login, values: values.unwrap_or_default() };
        settings::write(&self.home, &tunnel).map_err(|error| error.to_string())?;
        if let Some(old) = driver.take() {
            old.shut_down().await;
        }
        Ok(driver.insert(DeviceDriver::start(self.client.clone(), &self.activity, tunnel)).status())
    }

    /// Returns once its children are gone, and says whether there was a tunnel.
    pub async fn log_out(&self) -> Result<bool, String> {
        let mut driver = self.driver.lock().await;
        let had_tunnel = driver.is_some() || self.home.tunnel().exists();
        files::remove_synced(&self.home.tunnel()).map_err(|error| error.to_string())?;
        if let Some(old) = driver.take() {
            old.shut_down().await;
        }
        Ok(had_tunnel)
    }

    /// Writes `tunnel.json` again if it was deleted while the tunnel is in use.
    pub async fn restore_login(&self) {
        if let (Some(driver), Ok(None)) = (&*self.driver.lock().await, read_settings(&self.home))
            && let Err(error) = driver.save(&self.home)
        {
            eprintln!("{error}");
        }
    }

    pub async fn status(&self) -> Result<TunnelStatus, String> {
        match &*self.driver.lock().await {
            Some(driver) => Ok(driver.status()),
            None => Ok(TunnelStatus::not_running(
                read_settings(&self.home)?.as_ref().map(|it| &it.login),
            )),
        }
    }
}

pub fn read_settings(home: &Home) -> Result<Option<settings::Settings>, String> {
    settings::read(home)
        .map_err(|error| format!("{error}\nhelp: `upkeep tunnel login` replaces it"))
}
