//! The seats of this home's MCP servers.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc, time::Duration};

use tokio::io::{AsyncRead, AsyncWrite};
use upkeep_client::{Client, InstanceId, NodeName, RunId};
use upkeep_client_core::hosting::{self, Server};
use upkeep_core::InstanceSlot;

use super::{
    offers::{Offers, ServerKey},
    source::{DaemonSource, OnSpawn},
};
use crate::{
    connect::{ConnectRequest, ControlLine},
    driver::RelayDriver,
    http::{LookupFuture, RelayLookup, ServerDirectory},
    protocol::spec::Revision,
    relay::{RelayConfig, Role},
    runtime::{Activity, blocking},
    stdio::{self, CloseReason, LineSink},
};

pub struct Servers {
    client: Client,
    activity: Activity,
    offers: Rc<Offers>,
    shared: RefCell<BTreeMap<ServerKey, Rc<RelayDriver>>>,
}

/// An `mcp connect` whose request has been accepted.
pub struct StdioClient {
    node: NodeName,
    driver: Rc<RelayDriver>,
    sink: Rc<LineSink>,
}

impl StdioClient {
    /// Relays MCP messages until the client disconnects.
    pub async fn serve(self, reader: impl AsyncRead + Unpin, writer: impl AsyncWrite + Unpin) {
        let Self { node, driver, sink } = self;
        if stdio::serve(&driver, sink, reader, writer, Duration::ZERO).await == CloseReason::Evicted
        {
            eprintln!("hung up on a client of {node} that had stopped reading");
        }
    }
}

impl Servers {
    pub fn new(client: Client, activity: Activity) -> Rc<Self> {
        Rc::new(Self {
            client,
            activity,
            offers: Rc::new(Offers::new()),
            shared: RefCell::default(),
        })
    }

    /// Accepts the request of an `mcp connect`.
    pub async fn accept(&self, request: ConnectRequest) -> Result<StdioClient, String> {
        let (sink, run, node) = (LineSink::new(), request.run.clone(), request.node.clone());
        let control_sink = sink.clone();
        let on_spawn = Box::new(move |instance: &InstanceId| {
            control_sink.send(ControlLine::Seated(instance.clone()).line())
        });
        let driver = self.relay_for(request, on_spawn).await?;
        self.offers.register((run, node.clone()), &sink);
        Ok(StdioClient { node, driver, sink })
    }

    /// Notes that an `mcp connect` has tried to offer its server again.
    pub fn offered(&self, run: RunId, node: NodeName) {
        self.offers.offered((run, node));
    }

    async fn relay_for(
        &self,
        request: ConnectRequest,
        on_spawn: OnSpawn,
    ) -> Result<Rc<RelayDriver>, String> {
        let ConnectRequest { run, node, environment, replaces, is_resumed } = request;
        let server = self.look_up(run, node).await?;
        if server.share {
            return Ok(self.shared(&server));
        }
        // Only this process gets its client's environment. A shared one, or an HTTP client's, is
        // requested with none, and gets the minimal set.
        let (environment, on_spawn) = (Some(environment), Some(on_spawn));
        let source = DaemonSource {
            environment,
            on_spawn,
            ..self.source(&server, InstanceSlot::Dedicated { replaces })
        };
        Ok(RelayDriver::new(
            RelayConfig { is_resumed, ..relay_config(&server, Role::Dedicated) },
            Rc::new(source),
        ))
    }

    async fn look_up(&self, run: RunId, node: NodeName) -> Result<Server, String> {
        let client = self.client.clone();
        blocking(move || hosting::find_server(&client, &run, &node))
            .await
            .map_err(|error| error.to_string())
    }

    fn shared(&self, server: &Server) -> Rc<RelayDriver> {
        let driver = || {
            RelayDriver::new(
                relay_config(server, Role::Shared),
                Rc::new(self.source(server, InstanceSlot::Shared)),
            )
        };
        let key = (server.run.clone(), server.node.clone());
        self.shared.borrow_mut().entry(key).or_insert_with(driver).clone()
    }

    fn source(&self, server: &Server, seat: InstanceSlot) -> DaemonSource {
        DaemonSource {
            client: self.client.clone(),
            activity: self.activity.clone(),
            offers: self.offers.clone(),
            run: server.run.clone(),
            node: server.node.clone(),
            seat: seat.into(),
            environment: None,
            on_spawn: None,
        }
    }
}

fn relay_config(server: &Server, role: Role) -> RelayConfig {
    // A child of the old era can serve clients of both, and one of the new era cannot.
    let first = if server.share { Revision::Stateful } else { Revision::Stateless };
    RelayConfig { name: server.node.to_string(), role, first_revision: first, is_resumed: false }
}

impl ServerDirectory for Servers {
    fn find<'a>(&'a self, [run, node]: &'a [String; 2], revision: Revision) -> LookupFuture<'a> {
        Box::pin(async move {
            let key = run.parse().and_then(|run| Ok((run, node.parse()?)));
            let key = key.map_err(|error| format!("there is no such server: {error}"))?;
            // This is each stateless request's way, so it reads nothing from the disk.
            if let Some(driver) =
                self.shared.borrow().get(&key).filter(|_| revision == Revision::Stateless)
            {
                return Ok(RelayLookup { driver: driver.clone(), away_timeout: None });
            }
            let server = self.look_up(key.0, key.1).await?;
            let driver = if server.share || revision == Revision::Stateless {
                self.shared(&server)
            } else {
                let source = self.source(&server, InstanceSlot::Dedicated { replaces: None });
                RelayDriver::new(relay_config(&server, Role::Dedicated), Rc::new(source))
            };
            Ok(RelayLookup { driver, away_timeout: Some(server.idle_stop) })
        })
    }
}
