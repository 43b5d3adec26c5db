//! `upgrade` and `rollback`. Each version is an archive whose `api` script runs the fixture.

mod content;
mod going_back;
mod packaged;
mod planning;
mod preparing;
mod schedules;
mod settings;
mod succeeding;
mod surviving;

use std::fs;

use upkeep_testkit::{Archive, Output, Sandbox, Value};

use crate::project;

const GOOD: &str = "exec fixture http";
pub const EXITS: &str = "echo no such table >&2; exit 3";
/// A version that becomes ready, and then fails its health check.
const UNHEALTHY: &str = "echo 500 | tr -d '\\n' > api.status; exec fixture http";

const API: &str = "[service.api]\nrelease = 'app'\nrun = ['./api']\nport = 'auto'\n\
    health = { http = '/', every = '100ms', timeout = '20s' }\n";

/// A project with the service `api`, these settings of its release, and no version yet.
fn app(release: &str) -> Sandbox {
    project(&format!("{API}[release.app]\nsettle = '300ms'\n{release}"))
}

/// Like [`app`], with version 1 running.
fn deployed(release: &str) -> Sandbox {
    let sandbox = app(release);
    upgrade(&sandbox, "1", GOOD).exits(0);
    sandbox
}

fn archive(script: &str) -> Archive {
    Archive::new().program("app/api", format!("#!/bin/sh\n{script}\n")).file("app/README", "")
}

/// Writes `app-VERSION.tar.gz`, and returns the command line that upgrades to it.
pub fn publish(sandbox: &Sandbox, version: &str, script: &str) -> String {
    sandbox.write(format!("app-{version}.tar.gz"), archive(script).tar_gz());
    format!("upgrade app app-{version}.tar.gz --version {version}")
}

pub fn upgrade(sandbox: &Sandbox, version: &str, script: &str) -> Output {
    sandbox.run(&publish(sandbox, version, script))
}

/// Reads `last-upgrade.json`, and checks that the journal agrees.
#[track_caller]
fn record(sandbox: &Sandbox) -> Value {
    let record: Value =
        serde_json::from_str(&sandbox.read("releases/app/last-upgrade.json")).unwrap();
    assert_eq!(record, sandbox.json("upgrade app --status"));
    record
}

/// The status and reason of the last upgrade.
#[track_caller]
pub fn ending(sandbox: &Sandbox) -> String {
    let record = record(sandbox);
    format!("{} {}", record["status"].as_str().unwrap(), record["reason"].as_str().unwrap_or("-"))
}

/// The version that `current` names.
fn current(sandbox: &Sandbox) -> Option<String> {
    let target = fs::read_link(sandbox.path("releases/app/current")).ok()?;
    Some(target.strip_prefix("versions").unwrap().to_str().unwrap().into())
}

/// Asks an instance for its version, and checks that `status` agrees.
#[track_caller]
fn served(sandbox: &Sandbox, name: &str) -> String {
    let said = crate::listening::ask(crate::listening::connect(sandbox.port_of(name)));
    assert_eq!(said["version"], sandbox.node(name)["version"]);
    said["version"].as_str().unwrap().into()
}

fn kept(sandbox: &Sandbox) -> Vec<String> {
    let entries = fs::read_dir(sandbox.path("releases/app/versions")).unwrap();
    let mut names: Vec<_> =
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

/// The command that the record's `detail` ends with.
fn recovery(sandbox: &Sandbox) -> String {
    record(sandbox)["detail"].as_str().unwrap().rsplit('`').nth(1).unwrap().into()
}

/// Waits until the upgrade to version 2 has reached this step with this status.
pub fn wait_for_step(sandbox: &Sandbox, status: &str, step: &str) {
    upkeep_testkit::wait_until(step, || {
        let events = sandbox.events();
        let mut steps = events.iter().filter(|event| event.data["target_version"] == "2");
        steps.any(|event| event.data["step"] == step && event.data["status"] == status)
    });
}
