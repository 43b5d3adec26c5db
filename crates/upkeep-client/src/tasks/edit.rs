//! Changing a task run while it goes.

use upkeep_protocol::{
    Command, Edit, Environment, Event, Fact, InstanceId, Kind, Node, Order, Placement, Recipes,
    Spec,
};
use upkeep_store::private::Private;

use crate::{Error, Run};

/// The longest batch of edits, in bytes.
pub const MAX_BATCH: usize = 16 << 20;

impl Run {
    /// Applies a batch of edits, written as `{"commands": [{"op": …}]}`, and gives its event.
    ///
    /// It applies whole or not at all. A rejected batch is journalled too, and is a
    /// [`Refused`](crate::ErrorKind::Refused) error here.
    pub fn edit(&self, batch: impl AsRef<[u8]>) -> Result<Event, Error> {
        // An edit can settle a gate, drop it, or take it out of a task's needs.
        if self.state()?.nodes.values().any(|it| it.definition.kind == Kind::Gate && !it.is_met()) {
            Self::check_may_open_gates("edit a run that has a closed gate")?;
        }
        let event = self.order(Order::Edit(self.read_batch(batch.as_ref())?))?;
        let event = event.ok_or_else(|| Error::failed("the journal has no record of the edit"))?;
        match event.fact() {
            Some(Fact::EditRejected { reason }) => {
                Err(Error::refused(format!("the batch was rejected: {reason}")))
            }
            _ => Ok(event),
        }
    }

    /// The inner error is what is wrong with the batch.
    fn read_batch(&self, batch: &[u8]) -> Result<Result<Vec<Edit<Node>>, String>, Error> {
        if batch.len() > MAX_BATCH {
            return Ok(Err(format!("a batch may be at most {} MiB long", MAX_BATCH >> 20)));
        }
        let state = self.state()?;
        // The daemon says why a run with none of this takes no edits.
        let Some(run) = &state.task_run else { return Ok(Ok(Vec::new())) };
        let private = Private::of(&self.dir);
        let (recipes, inherited): (Recipes, Environment) =
            (private.get(run.recipes)?, private.get(run.environment)?);
        let any: InstanceId = "node".parse().map_err(Error::failed)?;
        let own =
            Placement::own_variables(self.client.home(), self.id(), &any, None, state.ports());
        let known =
            Placement::new(&recipes, &Spec::new(Command::Argv(Vec::new())), &inherited, own);
        Ok(upkeep_config::edits(batch, &recipes.dir, &known.map_or(inherited, |it| it.env)))
    }
}
