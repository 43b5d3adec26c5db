//! The sockets of `listen`. The daemon binds each, so that replicas can share one, and their keepers
//! hold it from then on.

use std::{io, path::Path, sync::Arc, time::Duration};

use upkeep_core::{InstanceId, StartFailure};
use upkeep_keeper::Request;
use upkeep_model::{Input, Now};
use upkeep_os::{
    async_io::ReadinessWatcher,
    handle::OwnedHandle,
    listen_socket::{self, Address},
    shortage::is_shortage,
};

use super::{port_owner::BindError, spawn_request};
use crate::{keeper::connection::ListenSocket, run::RunDriver};

impl RunDriver {
    /// Has an instance's keeper hold the socket that its config asks for now, and no other.
    pub(crate) fn hold_socket(&mut self, id: &InstanceId) -> Result<(), BindError> {
        let listens = self.state().definition(id).is_some_and(|it| it.policy.listens);
        let wanted = listens.then(|| self.site(id)?.listen_address()).transpose();
        let wanted = wanted.map_err(|error| BindError::Other(error.into()))?;
        let name = wanted.as_ref().map(|(address, _)| address.to_string());
        if self.socket(id).map(|held| &held.address) == name.as_ref() {
            self.pass_socket(id);
            return Ok(());
        }
        self.let_go_of_socket(id);
        let Some(((address, shown), name)) = wanted.zip(name) else { return Ok(()) };
        let shared = self.holders(id, &name).next().map(|held| Arc::clone(&held.handle));
        let handle = shared.map_or_else(|| bind(&address, &shown), Ok)?;
        if let Some(keeper) = self.keepers.get_mut(id) {
            keeper.socket = Some(ListenSocket { address: name, handle });
        }
        self.pass_socket(id);
        Ok(())
    }

    /// Gives the keeper the socket that the daemon has for it, if there is one.
    pub(crate) fn pass_socket(&self, id: &InstanceId) {
        if let Some((ListenSocket { address, handle }, connection)) =
            self.socket(id).cloned().zip(self.connection(id))
        {
            let definition = self.state().definition(id);
            let is_gauged = definition.is_some_and(|it| it.policy.idle_stop.is_some());
            let request =
                Request::HoldSocket { address: Some(address), tracks_activity: is_gauged };
            let _ = connection.requests.send((request, Some(handle)));
        }
    }

    /// The address is free when this returns, although the keeper has yet to hear of it.
    pub(crate) fn let_go_of_socket(&mut self, id: &InstanceId) {
        if let Some(socket) = self.keepers.get_mut(id).and_then(|keeper| keeper.socket.take()) {
            if self.holders(id, &socket.address).next().is_none() {
                listen_socket::close(&socket.handle);
            }
            self.tell(id, Request::HoldSocket { address: None, tracks_activity: false });
        }
    }

    pub(crate) fn listen_for_demand(&mut self, now: Now, id: &InstanceId, pause: Duration) {
        if self.connection(id).is_none() {
            return;
        }
        if let Err(error) = self.hold_socket(id) {
            let task =
                self.answer_with(id, async { Some(Input::Listening(Err(error.explain().await))) });
            self.helpers.entry(id.clone()).or_default().demand = Some(task);
            return;
        }
        if let Some(ListenSocket { handle, .. }) = self.socket(id).cloned() {
            let task = self.answer_with(id, async move {
                tokio::time::sleep(pause).await;
                // This type leaves the socket's flags alone, which are the service's. If it cannot
                // be watched, starting the service is what loses no connection.
                if let Ok(socket) = ReadinessWatcher::new(&handle) {
                    let _ = socket.readable().await;
                }
                Some(Input::ConnectionPending)
            });
            self.helpers.entry(id.clone()).or_default().demand = Some(task);
        }
        self.model.handle(now, id, Input::Listening(Ok(())));
    }

    /// Whether upkeep listens on a port for any of the run's services.
    pub(crate) fn holds_port(&self, port: u16) -> bool {
        let held = self.keepers.values().filter_map(|keeper| keeper.socket.as_ref());
        let mut addresses = held.filter_map(|it| Address::parse(&it.address, Path::new("/")));
        addresses.any(|address| address.port() == Some(port))
    }

    fn socket(&self, id: &InstanceId) -> Option<&ListenSocket> {
        self.keepers.get(id)?.socket.as_ref()
    }

    /// What the replicas of an instance's node hold at an address.
    fn holders<'a>(
        &'a self,
        of: &InstanceId,
        address: &'a str,
    ) -> impl Iterator<Item = &'a ListenSocket> {
        let replicas = self.keepers.iter().filter(|(id, _)| id.node() == of.node());
        replicas.filter_map(|(_, it)| it.socket.as_ref()).filter(move |it| it.address == address)
    }
}

/// `shown` is the address as it may stand in an event.
fn bind(address: &Address, shown: &str) -> Result<Arc<OwnedHandle>, BindError> {
    address.bind().map(Arc::new).map_err(|error| {
        let message = format!("cannot listen on {shown}: {error}");
        match error.kind() {
            io::ErrorKind::AddrInUse => BindError::InUse(address.port(), shown.into()),
            _ if is_shortage(&error) => BindError::Other(StartFailure::resource_shortage(message)),
            _ => BindError::Other(spawn_request::failure(message)),
        }
    })
}
