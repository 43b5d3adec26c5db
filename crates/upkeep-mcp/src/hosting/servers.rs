//! The seats of this home's MCP servers.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc, time::Duration};

use tokio::{io::AsyncRead, io::AsyncWrite};
use upkeep_client::{Client, InstanceId, NodeName, RunId, hosting::InstanceSlot};
use upkeep_client_core::{hosting, hosting::Seat, hosting::Server};

use super::{offers::Key, offers::Offers, source::Herald, source::Hosted};
use crate::{
    connect::Aside, connect::Connect, driver::Desk, http::Directory, http::Found, http::Seating,
    protocol::spec::Era, relay::Role, relay::Settings, runtime::Activity, runtime::blocking, stdio,
    stdio::Farewell, stdio::Outbox,
};

pub struct Servers {
    client: Client,
    activity: Activity,
    offers: Rc<Offers>,
    shared: RefCell<BTreeMap<Key, Rc<Desk>>>,
}

/// An `mcp connect` whose request has been accepted.
pub struct StdioClient {
    node: NodeName,
    desk: Rc<Desk>,
    outbox: Rc<Outbox>,
}

impl StdioClient {
    /// Relays MCP messages until the client disconnects.
    pub async fn serve(self, reader: impl AsyncRead + Unpin, writer: impl AsyncWrite + Unpin) {
        let Self { node, desk, outbox } = self;
        if stdio::serve(&desk, outbox, reader, writer, Duration::ZERO).await == Farewell::Evicted {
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
    pub async fn accept(&self, request: Connect) -> Result<StdioClient, String> {
        let (outbox, run, node) = (Outbox::new(), request.run.clone(), request.node.clone());
        let asides = outbox.clone();
        let herald = Box::new(move |instance: &InstanceId| {
            asides.send(Aside::Seated(instance.clone()).line())
        });
        let desk = self.connect(request, herald).await?;
        self.offers.add_command((run, node.clone()), &outbox);
        Ok(StdioClient { node, desk, outbox })
    }

    /// Notes that an `mcp connect` has tried to offer its server again.
    pub fn offered(&self, run: RunId, node: NodeName) {
        self.offers.offered((run, node));
    }

    async fn connect(&self, request: Connect, herald: Herald) -> Result<Rc<Desk>, String> {
        let Connect { run, node, environment, replaces, is_resumed } = request;
        let server = self.look_up(run, node).await?;
        if server.share {
            return Ok(self.shared(&server));
        }
        // Only this process gets its client's environment. A shared one, or an HTTP client's, is
        // requested with none, and gets the minimal set.
        let (environment, herald) = (Some(environment), Some(herald));
        let source = Hosted {
            environment,
            herald,
            ..self.source(&server, InstanceSlot::Dedicated { replaces })
        };
        Ok(Desk::new(Settings { is_resumed, ..settings(&server, Role::Own) }, Rc::new(source)))
    }

    async fn look_up(&self, run: RunId, node: NodeName) -> Result<Server, String> {
        let client = self.client.clone();
        blocking(move || hosting::find_server(&client, &run, &node))
            .await
            .map_err(|error| error.to_string())
    }

    fn shared(&self, server: &Server) -> Rc<Desk> {
        let desk = || {
            Desk::new(
                settings(server, Role::Shared),
                Rc::new(self.source(server, InstanceSlot::Shared)),
            )
        };
        let key = (server.run.clone(), server.node.clone());
        self.shared.borrow_mut().entry(key).or_insert_with(desk).clone()
    }

    fn source(&self, server: &Server, seat: InstanceSlot) -> Hosted {
        Hosted {
            client: self.client.clone(),
            activity: self.activity.clone(),
            offers: self.offers.clone(),
            run: server.run.clone(),
            node: server.node.clone(),
            seat: seat.into(),
            environment: None,
            herald: None,
        }
    }
}

fn settings(server: &Server, role: Role) -> Settings {
    // A child of the old era can serve clients of both, and one of the new era cannot.
    let first = if server.share { Era::Old } else { Era::New };
    Settings { name: server.node.to_string(), role, first, is_resumed: false }
}

impl Directory for Servers {
    fn find<'a>(&'a self, [run, node]: &'a [String; 2], era: Era) -> Found<'a> {
        Box::pin(async move {
            let key = run.parse().and_then(|run| Ok((run, node.parse()?)));
            let key = key.map_err(|error| format!("there is no such server: {error}"))?;
            // This is each stateless request's way, so it reads nothing from the disk.
            if let Some(desk) = self.shared.borrow().get(&key).filter(|_| era == Era::New) {
                return Ok(Seating { desk: desk.clone(), patience: None });
            }
            let server = self.look_up(key.0, key.1).await?;
            let desk = if server.share || era == Era::New {
                self.shared(&server)
            } else {
                let source = self.source(&server, InstanceSlot::Dedicated { replaces: None });
                Desk::new(settings(&server, Role::Own), Rc::new(source))
            };
            Ok(Seating { desk, patience: Some(server.idle_stop) })
        })
    }
}
