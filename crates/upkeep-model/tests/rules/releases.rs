//! Which version and settings an upgrade or a rollback leaves, and what fails a version.

use upkeep_core::upgrade::{
    FetchRequest, ReleaseSpec, Status, UpgradeRequest, UpgradeTarget, Version,
};
use upkeep_core::{
    Assignment, ChangeSet, CommandLine, Definition, FileId, Order, Plan, ReleaseState, StartMode,
    State, StoredSpecs,
};
use upkeep_model::plan::Request;

use crate::bench::{Bench, CRASH, SUCCESS, exposed_web, id, secs, service, task};
use crate::support;

/// A project whose release `app` has the service `web`, and the task `migrate` in `before_swap`.
struct Shop {
    bench: Bench,
    /// The numbers that stand for the commands in the config, and for a secret in `.env`.
    command: u64,
    secret: u32,
    services: Vec<Definition>,
}

fn version(text: &str) -> Version {
    text.parse().expect("a valid version")
}

impl Shop {
    /// Each of `versions` is deployed with its own number as the command.
    fn with(versions: &[u64]) -> Self {
        let services = vec![exposed_web(Order::StartFirst, 1)];
        let mut shop = Self { bench: Bench::new(), command: 0, secret: 0, services };
        versions.iter().for_each(|number| shop.deploy(*number));
        shop.bench.events.clear();
        shop
    }

    fn env_file(&self) -> Vec<Assignment> {
        let value = self.secret.to_string().parse().expect("a template");
        vec![Assignment { file: ".env".parse().ok(), ..Assignment::new("SECRET", value) }]
    }

    fn config(&self) -> Plan {
        let release = ReleaseSpec {
            name: id("app").node().clone(),
            dir: "/app".into(),
            settle: secs(3.0),
            keep: 3,
            before_swap: vec![id("migrate").node().clone()],
            verify: Vec::new(),
            shared: Vec::new(),
            version: None,
            public_key: None,
            install: None,
            undo: None,
        };
        let nodes = self.services.iter().cloned().chain([task("migrate", &[])]).map(|node| {
            let (spec, release) = (FileId(self.command), Some(release.name.clone()));
            support::node(&Definition { spec, release, ..node })
        });
        let config = support::config(&self.bench.project, nodes.collect());
        Plan { env: self.env_file(), releases: vec![release], ..config }
    }

    fn submit(&mut self, request: Request<'_>) -> Result<ChangeSet, String> {
        let (bench, app) = (&mut self.bench, id("app").node().clone());
        bench.context.releases.insert(app, bench.folder.contents());
        let now = bench.now();
        let targets = support::command(&mut bench.run, &mut bench.context, now, request);
        bench.settle();
        targets.map(|targets| targets.planned).map_err(|error| error.to_string())
    }

    fn begin(&mut self, goal: UpgradeTarget) -> Result<ChangeSet, String> {
        self.submit(Request::Upgrade(&UpgradeRequest {
            plan: self.config(),
            release: id("app").node().clone(),
            goal,
            environment: Default::default(),
            update: Default::default(),
            env_files: [(".env".into(), self.env_file())].into(),
        }))
    }

    fn begin_upgrade(&mut self, to: &str) {
        let (version, source) = (version(to), Some(format!("/incoming/{to}")));
        self.begin(UpgradeTarget::Upgrade { version, source, sha256: None }).expect("it is taken");
    }

    fn finish(&mut self) -> Status {
        self.bench.wait(30.0);
        self.release().record.as_ref().expect("there was an upgrade").status
    }

    fn upgrade(&mut self, to: &str) -> Status {
        self.begin_upgrade(to);
        self.finish()
    }

    fn deploy(&mut self, number: u64) {
        self.command = number;
        assert_eq!(self.upgrade(&number.to_string()), Status::Success);
    }

    /// Returns the version that is current afterwards.
    fn rollback(&mut self, to: Option<&str>) -> Result<String, String> {
        self.begin(UpgradeTarget::Rollback(to.map(version)))?;
        assert_eq!(self.finish(), Status::Success);
        Ok(self.release().current.as_ref().expect("there is a version").to_string())
    }

    fn start(&mut self, mode: StartMode, names: &[&str]) -> ChangeSet {
        let names = names.iter().copied().map(id).collect();
        let planned =
            self.submit(Request::Start(&support::start(mode, names, Some(self.config()))));
        self.bench.wait(30.0);
        planned.expect("it is taken")
    }

    fn release(&self) -> &ReleaseState {
        &self.bench.run.state().releases[id("app").node()]
    }

    fn specs_of(&self, name: &str) -> &StoredSpecs {
        let state = self.bench.run.state();
        let definition = state.definition(&state.active_id(&id(name))).expect("it is defined");
        &self.bench.context.files.specs[&definition.spec]
    }

    /// The command and the secret that `web` runs with.
    fn running(&self) -> (u64, u32) {
        assert_eq!(self.bench.routed().len(), 1);
        let specs = self.specs_of("web");
        let CommandLine::Shell(command) = &specs.nodes[id("web").node()].run else { panic!() };
        (command.parse().expect("a number"), specs.env[0].value.as_str().parse().expect("a number"))
    }

    /// The content that the fetch of an upgrade to this version must find.
    fn required_content(&mut self, of: &str) -> Option<String> {
        self.bench.tasks_finish = false;
        self.begin_upgrade(of);
        let env = &self.specs_of("app.fetch").nodes[id("app.fetch").node()].env;
        let json = env.last().expect("it has the request").value.as_str();
        let request: FetchRequest = serde_json::from_str(json).expect("it can be read");
        request.content
    }
}

#[test]
fn each_rollback_goes_further_back_and_only_to_takes_a_bad_version() {
    let mut shop = Shop::with(&[1, 2, 3]);
    assert_eq!(shop.rollback(None).as_deref(), Ok("2"));
    assert_eq!(shop.rollback(None).as_deref(), Ok("1"));
    assert!(shop.rollback(None).is_err_and(|error| error.contains("no earlier version")));
    assert_eq!(shop.release().bad, [version("2"), version("3")].into());

    assert_eq!(shop.rollback(Some("3")).as_deref(), Ok("3"));
    assert_eq!(shop.running(), (3, 0));
    assert_eq!(shop.rollback(None).as_deref(), Ok("1"));
    assert!(!shop.bench.instances_of("node-spawning").contains(&"migrate".into()));
}

#[test]
fn keep_deletes_a_bad_version_before_an_older_good_one() {
    let mut shop = Shop::with(&[1, 2, 3]);
    shop.rollback(None).unwrap();
    shop.deploy(4);
    assert_eq!(shop.bench.folder.contents().versions, ["1", "2", "4"].map(version));
    assert_eq!(shop.rollback(None).as_deref(), Ok("2"));
    assert_eq!(shop.rollback(None).as_deref(), Ok("1"));
}

#[test]
fn a_rollback_restores_the_settings_of_its_version_and_reads_env_files_anew() {
    let mut shop = Shop::with(&[1, 2]);
    shop.secret = 7;
    shop.rollback(None).unwrap();
    assert_eq!(shop.running(), (1, 7));
}

#[test]
fn up_and_restart_keep_restored_settings_until_the_config_changes() {
    let mut rolled_back = Shop::with(&[1, 2]);
    rolled_back.rollback(None).unwrap();
    let mut gone_back = Shop::with(&[1]);
    gone_back.command = 2;
    gone_back.begin_upgrade("2");
    gone_back.bench.end("web@b", CRASH);
    assert_eq!(gone_back.finish(), Status::RolledBack);

    for mut shop in [rolled_back, gone_back] {
        let up = shop.start(StartMode::Up, &[]);
        assert_eq!((up.changes.len(), up.restored_releases.len()), (0, 1));
        let restart = shop.start(StartMode::Restart, &["web"]);
        assert_eq!((restart.changes.len(), restart.restored_releases.len()), (1, 1));
        assert_eq!(shop.running(), (1, 0));

        shop.command = 3;
        assert_eq!(shop.start(StartMode::Up, &[]).restored_releases, []);
        assert_eq!(shop.running(), (3, 0));
    }
}

#[test]
fn a_rollback_brings_back_the_services_of_its_version_and_up_leaves_them() {
    let mut shop = Shop::with(&[]);
    shop.services.push(service("legacy", &[]));
    shop.deploy(1);
    shop.services[1] = service("mailer", &[]);
    shop.deploy(2);
    shop.rollback(None).unwrap();
    assert_eq!(shop.start(StartMode::Up, &[]).changes, []);
    assert_eq!(shop.bench.state("legacy"), State::Running);
    assert_eq!(shop.bench.run.state().instance(&id("mailer")), None);
}

#[test]
fn an_upgrade_applies_the_config_that_a_rollback_set_aside() {
    let mut shop = Shop::with(&[1, 2]);
    shop.rollback(None).unwrap();
    assert_eq!(shop.upgrade("3"), Status::Success);
    assert_eq!(shop.running(), (2, 0));
    assert_eq!(shop.start(StartMode::Up, &[]).restored_releases, []);
}

#[test]
fn a_rollback_to_settings_that_the_config_has_again_sets_nothing_aside() {
    let mut shop = Shop::with(&[1, 2]);
    shop.command = 1;
    shop.rollback(None).unwrap();
    assert_eq!(shop.start(StartMode::Up, &[]).restored_releases, []);
}

#[test]
fn a_proved_version_must_keep_its_content_even_after_it_is_deleted() {
    assert_eq!(Shop::with(&[1]).required_content("2"), None);
    let mut shop = Shop::with(&[1, 2, 3, 4]);
    assert!(!shop.release().has_proved(&version("1")));
    assert_eq!(shop.required_content("1").as_deref(), Some("hash of 1"));
}

#[test]
fn a_version_with_no_hash_takes_that_of_its_next_fetch() {
    let mut shop = Shop::with(&[]);
    shop.bench.folder.omits_hash = true;
    shop.deploy(1);
    shop.bench.folder.omits_hash = false;
    shop.deploy(1);
    assert_eq!(shop.required_content("1").as_deref(), Some("hash of 1"));
}

#[test]
fn the_current_version_is_fetched_again_and_restarts_only_if_it_was_repaired() {
    let mut shop = Shop::with(&[1]);
    shop.deploy(1);
    assert_eq!(shop.bench.instances_of("node-spawning"), ["app.fetch"]);
    shop.bench.folder.is_damaged = true;
    shop.deploy(1);
    assert_eq!(shop.bench.routed(), ["web@b"]);
}

#[test]
fn a_failed_migration_fails_even_an_upgrade_to_the_current_version() {
    let mut shop = Shop::with(&[1]);
    (shop.command, shop.bench.tasks_finish) = (2, false);
    shop.begin_upgrade("1");
    shop.bench.end("app.fetch", SUCCESS);
    shop.bench.end("migrate", CRASH);
    assert_eq!(shop.finish(), Status::Failed);
    assert_eq!(shop.running(), (1, 0));
}

#[test]
fn a_version_fails_on_ten_errors_whose_share_is_five_points_above_the_old_versions() {
    for (answers, earlier_answers, status) in [
        ((9, 9), (0, 0), Status::Success),
        ((10, 10), (0, 0), Status::RolledBack),
        ((201, 10), (0, 0), Status::Success),
        ((200, 10), (0, 0), Status::RolledBack),
        ((100, 24), (100, 20), Status::Success),
        ((100, 25), (100, 20), Status::RolledBack),
    ] {
        let mut shop = Shop::with(&[1]);
        (shop.bench.folder.answers, shop.bench.folder.earlier_answers) = (answers, earlier_answers);
        assert_eq!(shop.upgrade("2"), status, "{answers:?} after {earlier_answers:?}");
    }
}

#[test]
fn errors_do_not_fail_a_rollback() {
    let mut shop = Shop::with(&[1, 2]);
    shop.bench.folder.answers = (100, 100);
    assert_eq!(shop.rollback(None).as_deref(), Ok("1"));
}

#[test]
fn an_upgrade_that_overtakes_a_restart_still_moves_one_replica_at_a_time() {
    let mut shop = Shop { services: vec![exposed_web(Order::StopFirst, 3)], ..Shop::with(&[]) };
    shop.deploy(1);
    let restart = support::start(StartMode::Restart, vec![id("web")], None);
    shop.submit(Request::Start(&restart)).unwrap();
    shop.begin_upgrade("2");
    for _ in 0..20 {
        assert!(shop.bench.routed().len() >= 2);
        shop.bench.wait(0.5);
    }
    assert_eq!(shop.finish(), Status::Success);
}
