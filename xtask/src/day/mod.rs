//! The `day` lane: goes through a developer's day with `examples/monorepo`, in two git worktrees.
//!
//! The checks run in order, and each starts from the state that the one before has left.

mod checkout;

use std::thread;

use anyhow::{Context, Result, anyhow, ensure};
use checkout::{Checkout, request};
use serde_json::{Value, json};
use upkeep_testkit::Site;

use crate::support::{self, Binary, Profile, Report, command, guard};

const SERVICES: [&str; 5] = ["db", "queue", "api", "worker", "web"];
/// pytest's exit code when it has found no test to run.
const NO_TESTS: i32 = 5;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    binary: Binary,
}

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let [main, feature] = &Checkout::pair(&options.binary.get(Profile::Debug)?)?;
    side_by_side(|| main.json(&["up"]).map(drop), || feature.json(&["up"]).map(drop))?;

    report.check("a note goes through all five services, and only its worktree has it", || {
        main.call("POST", "/api/notes", "buy milk")?;
        feature.call("POST", "/api/notes", "walk the dog")?;
        expect_notes(main, &json!([{"id": 1, "text": "buy milk", "words": 2}]))?;
        expect_notes(feature, &json!([{"id": 1, "text": "walk the dog", "words": 3}]))
    });
    report.check("in an app's folder, logs finds a worker's line by its field", || {
        support::eventually(|| {
            let mut logs = main.command("apps/web", &["logs", "w*", "--field", "words=2"]);
            let lines = command::output(logs.arg("--pretty"))?;
            ensure!(lines.lines().count() == 1, "the lines are:\n{lines}");
            ensure!(lines.contains("counted  note=1  words=2"), "the line is {lines}");
            Ok(())
        })
    });
    report.check("a local override restarts only its service, in only its worktree", || {
        feature.override_locally("[service.api]\nenv.TITLE = 'Mine'")?;
        expect_restarts(feature, &["api"], || feature.json(&["up"]).map(drop))?;
        expect_restarts(main, &[], || main.json(&["up"]).map(drop))?;
        for (checkout, title) in [(feature, "Mine"), (main, "Notes")] {
            let about = checkout.call("GET", "/api/about", "")?;
            ensure!(about["title"] == title, "expected {title}, and got {about}");
            let uncommitted = checkout.uncommitted()?;
            ensure!(uncommitted.is_empty(), "git does not ignore:\n{uncommitted}");
        }
        Ok(())
    });
    let migrated = json!([{"id": 1, "text": "walk the dog", "words": 3, "done": false}]);
    report.check("up applies a new migration once, and restarts nothing", || {
        let sql = "alter table notes add column done boolean not null default false";
        feature.write("apps/api/migrations/002_done.sql", sql)?;
        expect_restarts(feature, &[], || feature.json(&["up"]).map(drop))?;
        expect_notes(feature, &migrated)?;
        expect_notes(main, &json!([{"id": 1, "text": "buy milk", "words": 2}]))?;
        let again = feature.json(&["up"])?;
        ensure!(again["changes"] == json!([]), "the next up did {}", again["changes"]);
        Ok(())
    });
    report.check("two isolated test runs at once leave the developer's data alone", || {
        let redis = |words: &str| {
            let script = format!("redis-cli -u \"$REDIS_URL\" {words}");
            command::output(&mut feature.command(".", &["exec", "api", "--", "sh", "-c", &script]))
        };
        redis("set draft unsaved")?;
        expect_restarts(feature, &[], || tests_in_isolation(feature))?;
        ensure!(redis("get draft")? == "unsaved\n", "Redis was emptied");
        expect_notes(feature, &migrated)
    });
    report.check("a build is cached until one of its inputs changes", || {
        ensure!(!builds_from_cache(main)?, "the first build was cached");
        ensure!(builds_from_cache(main)?, "the second build ran");
        main.write("apps/web/main.js", "document.title = 'Edited';\n")?;
        ensure!(!builds_from_cache(main)?, "the build after an edit was cached");
        Ok(())
    });
    report.check("the agents' recipe starts Vite on the port that upkeep chose", || {
        follows_vite_recipe(main)
    });
    report.check("down spares the other worktree, and the next up finds the data", || {
        expect_restarts(main, &[], || feature.json(&["down"]).map(drop))?;
        feature.json(&["up"])?;
        expect_notes(feature, &migrated)
    });
    report.check("no service raised an alarm, and down leaves no process", || {
        let alarms = [main.upkeep.alarms()?, feature.upkeep.alarms()?].concat();
        main.upkeep.run(&["down", "--all"])?;
        main.upkeep.run(&["daemon", "stop"])?;
        ensure!(alarms.is_empty(), "{alarms:?}");
        guard::wait_until_alone()
    });
    Ok(())
}

/// Runs the tests, which delete all notes, beside a run whose arguments select no test.
fn tests_in_isolation(checkout: &Checkout) -> Result<()> {
    let pytest = |args: &[&str], code: i32, summary: &str| {
        let mut run = checkout.command("apps/api", &["run", "--isolated", "test", "--"]);
        let output = run.args(args).output()?;
        let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        let is_expected = output.status.code() == Some(code) && text.contains(summary);
        ensure!(is_expected, "the run ended with {}:\n{text}", output.status);
        Ok(())
    };
    side_by_side(
        || pytest(&[], 0, "2 passed"),
        || pytest(&["-k", "words and listed"], NO_TESTS, "2 deselected"),
    )
}

fn builds_from_cache(checkout: &Checkout) -> Result<bool> {
    let summary = checkout.json(&["run", "build"])?;
    let mut nodes = summary["nodes"].as_array().into_iter().flatten();
    let build = nodes.find(|node| node["name"] == "build");
    build.and_then(|build| build["cached"].as_bool()).with_context(|| format!("{summary}"))
}

/// Has a shell run the command for Vite exactly as the agents' guide prints it.
fn follows_vite_recipe(checkout: &Checkout) -> Result<()> {
    let guide = include_str!("../../../docs/guides/agents.md");
    let mut code_spans = guide.lines().flat_map(|line| line.split('`'));
    let recipe = code_spans.find(|span| span.contains("--strictPort"));
    let recipe = recipe.context("the agents' guide has no recipe for Vite")?;

    command::output(&mut checkout.shell("apps/web", recipe))?;
    let port = checkout.upkeep.node("dev")?.port.context("dev has no port")?;
    let page = request(&Site::on(port), "GET", "/", "")?;
    ensure!(page.contains("/@vite/client"), "the page is {page}");
    checkout.json(&["stop", "dev"]).map(drop)
}

/// Waits until the app lists these notes. The worker fills in `words` a moment after a POST.
fn expect_notes(checkout: &Checkout, expected: &Value) -> Result<()> {
    support::eventually(|| {
        let notes = checkout.call("GET", "/api/notes", "")?;
        ensure!(notes == *expected, "expected {expected}, and got {notes}");
        Ok(())
    })
}

/// Checks that exactly the `expected` services of a worktree get another process during `act`.
fn expect_restarts(
    checkout: &Checkout,
    expected: &[&str],
    act: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let pids = || -> Result<Vec<_>> {
        SERVICES.into_iter().map(|name| Ok((name, checkout.upkeep.node(name)?.pid))).collect()
    };
    let before = pids()?;
    act()?;
    let changed = pids()?.into_iter().filter(|service| !before.contains(service));
    let restarted: Vec<_> = changed.map(|(name, _)| name).collect();
    ensure!(restarted == expected, "expected restarts of {expected:?}, and saw {restarted:?}");
    Ok(())
}

fn side_by_side(
    first: impl FnOnce() -> Result<()> + Send,
    second: impl FnOnce() -> Result<()>,
) -> Result<()> {
    thread::scope(|scope| {
        let first = scope.spawn(first);
        let second = second();
        first.join().unwrap_or_else(|_| Err(anyhow!("a panic"))).and(second)
    })
}
