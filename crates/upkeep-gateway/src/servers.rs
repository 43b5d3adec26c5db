//! The seats of this home's MCP servers.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc};

use upkeep_client::{
    NodeName, RunId,
    hosting::{Seat, Server},
};

use crate::{
    blocking,
    http::{Directory, Found, Seating},
    mcp::{
        Desk, Era, Role, Settings,
        hosted::{Herald, Hosted},
    },
    site::{Key, Site},
    wire::Connect,
};

pub struct Servers {
    site: Rc<Site>,
    shared: RefCell<BTreeMap<Key, Rc<Desk>>>,
}

impl Servers {
    pub fn new(site: Rc<Site>) -> Rc<Self> {
        Rc::new(Self { site, shared: RefCell::default() })
    }

    /// The desk for an `mcp connect`.
    pub async fn connect(&self, request: Connect, herald: Herald) -> Result<Rc<Desk>, String> {
        let Connect { run, node, environment, replaces, is_resumed } = request;
        let server = self.look_up(run, node).await?;
        if server.share {
            return Ok(self.shared(&server));
        }
        // Only this process gets its client's environment. A shared one, or an HTTP client's, is
        // requested with none, and gets the minimal set.
        let (environment, herald) = (Some(environment), Some(herald));
        let source = Hosted { environment, herald, ..self.source(&server, Seat::Own { replaces }) };
        Ok(Desk::new(Settings { is_resumed, ..settings(&server, Role::Own) }, Rc::new(source)))
    }

    async fn look_up(&self, run: RunId, node: NodeName) -> Result<Server, String> {
        let client = self.site.client.clone();
        blocking(move || client.server(&run, &node)).await.map_err(|error| error.to_string())
    }

    fn shared(&self, server: &Server) -> Rc<Desk> {
        let desk = || {
            Desk::new(settings(server, Role::Shared), Rc::new(self.source(server, Seat::Shared)))
        };
        let key = (server.run.clone(), server.node.clone());
        self.shared.borrow_mut().entry(key).or_insert_with(desk).clone()
    }

    fn source(&self, server: &Server, seat: Seat) -> Hosted {
        let (site, run, node) = (self.site.clone(), server.run.clone(), server.node.clone());
        Hosted { site, run, node, seat: seat.into(), environment: None, herald: None }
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
                let source = self.source(&server, Seat::Own { replaces: None });
                Desk::new(settings(&server, Role::Own), Rc::new(source))
            };
            Ok(Seating { desk, patience: Some(server.idle_stop) })
        })
    }
}
