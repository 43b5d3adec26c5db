//! Carrying out orders: making a task run, and all that is said to a run once it exists.

use upkeep_core::{
    Edit, Environment, EnvironmentUpdate, Kind, MAX_JOBS, Node, OnceCommand, ReopenRequest, RunId,
    RunRequest, StartMode, StartRequest, StoredSpecs,
};
use upkeep_model::{CommandError, Now, Run, Targets, TaskSelection, plan};
use upkeep_store::projects;

use super::RequestError;
use crate::daemon::Daemon;

impl Daemon {
    pub async fn order(
        &mut self,
        run: &RunId,
        token: String,
        order: OnceCommand,
    ) -> Result<Targets, RequestError> {
        match order {
            OnceCommand::Create(request) => return self.create(run, token, *request).await,
            OnceCommand::Edit(batch) => return self.edit(run, token, batch, None).await,
            OnceCommand::Reopen(request) => {
                let ReopenRequest { batch, specs: recipes, environment } = *request;
                return self.edit(run, token, Ok(batch), Some((recipes, environment))).await;
            }
            OnceCommand::Upgrade(request) => {
                self.store_project(&request.plan, Some(self.existing(run)?)).await?;
                let draft = self.plan(run, plan::Request::Upgrade(&request)).await?;
                let now = self.now();
                self.driver(now, run)?.upgrade(now, token, &request, draft)?;
                return Ok(Targets::default());
            }
            _ => {}
        }
        let now = self.now();
        let driver = self.driver(now, &self.existing(run)?)?;
        if !matches!(order, OnceCommand::Adopt | OnceCommand::Cancel) {
            driver.check_room()?;
        }
        let passed_on = driver.model().forward_answer(&order);
        let targets = driver.model().with_token(token, |run| obey(run, now, order))?;
        if let Some((order, project)) = passed_on.zip(driver.state().project.clone())
            && let Some(lender) = self.lender(&project.key).map(|it| it.id().clone())
        {
            // It refuses only what has just been answered there too.
            let _ = obey(self.driver(now, &lender)?.model(), now, order);
        }
        Ok(targets)
    }

    /// The loans come first, since only this request has the config. If the run is then not made,
    /// they are taken back like those of any run that is over.
    async fn create(
        &mut self,
        run: &RunId,
        token: String,
        request: RunRequest,
    ) -> Result<Targets, RequestError> {
        let RunRequest { plan, names, jobs, environment, .. } = &request;
        if !(1..=MAX_JOBS).contains(jobs) {
            return Err(RequestError::Refused(format!("a run takes from 1 to {MAX_JOBS} jobs")));
        }
        if *run == plan.project.name || projects::is_in_use(&self.options.home.run(run))? {
            return Err(RequestError::Refused(format!(
                "there is a run named `{run}` already\nhelp: choose another id, or leave it out"
            )));
        }
        let TaskSelection { nodes, leases: loans } = TaskSelection::of(plan, names)?;
        self.store_prune_policy(plan).await?;
        if !loans.is_empty() {
            let (plan, environment) = (Some(plan.clone()), environment.clone());
            let (mode, update) = (StartMode::Start, EnvironmentUpdate::Named);
            let start = StartRequest { mode, run: None, plan, names: loans, environment, update };
            self.start(&start, Some(run)).await?;
        }
        let standing = self.standing_with_files(&plan.project.key);
        let (_, driver) = self.open(run).await?;
        driver.check_room()?;
        let charter = driver.charter(request, &nodes, &standing)?;
        let (now, driver) = self.sync_side_files(run).await?;
        Ok(driver.model().with_token(token, |run| run.create_task_run(now, charter)))
    }

    async fn edit(
        &mut self,
        run: &RunId,
        token: String,
        batch: Result<Vec<Edit<Node>>, String>,
        reopening: Option<(StoredSpecs, Environment)>,
    ) -> Result<Targets, RequestError> {
        let now = self.now();
        let project = self.driver(now, &self.existing(run)?)?.state().project.clone();
        let standing = project.and_then(|project| self.standing_state(&project.key));
        let nodes = standing.into_iter().flat_map(|state| state.nodes.into_values());
        let services = nodes.map(|node| node.definition).filter(|it| it.kind == Kind::Service);
        let services = services.map(|service| service.name).collect();

        let driver = self.driver(now, run)?;
        driver.check_room()?;
        let has_ended =
            || RequestError::Refused("the run has just ended\nhelp: give the edit again".into());
        let new_files = match reopening {
            _ if batch.is_err() || !driver.state().has_deleted_files() => None,
            Some((recipes, environment)) => Some(driver.store_reopening(recipes, environment)?),
            None => return Err(has_ended()),
        };
        let batch = match batch {
            Ok(batch) => Ok(driver.store_edits(batch, new_files.map(|(recipes, _)| recipes))?),
            Err(unreadable) => Err(unreadable),
        };
        let (now, driver) = self.sync_side_files(run).await?;
        if batch.is_ok() && new_files.is_none() && driver.state().has_deleted_files() {
            return Err(has_ended());
        }
        Ok(driver.model().with_token(token, |run| run.edit(now, batch, new_files, &services)))
    }
}

/// Carries out an order that concerns nothing but the run's model.
fn obey(run: &mut Run, now: Now, order: OnceCommand) -> Result<Targets, CommandError> {
    match order {
        OnceCommand::Cancel => return run.cancel(now),
        OnceCommand::Attest { gate, note } => run.attest(now, &gate, note)?,
        OnceCommand::Surface { node, draft } => run.raise_surface(now, &node, draft)?,
        OnceCommand::Next => run.read_next_surface(now),
        OnceCommand::Reply { surface, text } => run.reply(now, surface, text)?,
        OnceCommand::Emit { node, kind, data } => run.emit(now, &node, kind, data)?,
        OnceCommand::Adopt
        | OnceCommand::Create(_)
        | OnceCommand::Edit(_)
        | OnceCommand::Reopen(_)
        | OnceCommand::Upgrade(_) => {}
    }
    Ok(Targets::default())
}
