//! What a deploy sends, what it refuses to send, and for how long it keeps what it has sent.

use std::fs;
use std::time::Duration;

use upkeep_fleet::nats::{Expect, StreamKind};
use upkeep_fleet::operator::{Fleet, Folder};
use upkeep_fleet::{Error, runtime};
use upkeep_testkit::fleet::{Host, sample};
use upkeep_testkit::{FileServer, Signer, wait_until};

use super::deployed;
use crate::UPKEEP;
use crate::fleet::fleet;

#[test]
fn bad_input_is_refused_before_any_host_is_sent_anything() {
    let ops = fleet();
    let deploy = ops.publish("1");
    let refused = |words: &str, cause: &str| drop(ops.run(words).exits(2).says(cause));
    refused(&deploy, "the fleet has no hosts");
    let web1 = ops.add_host("web1", "role=web");
    refused(&format!("{deploy} --on role=db"), "no host has the name or label in `role=db`");
    refused(&format!("{deploy} --batch 0"), "a batch has at least one host");
    refused(&format!("{deploy} --sha256 {}", "0".repeat(64)), "the SHA-256 of app-1.tar.gz is");
    refused("fleet deploy apq app-1.tar.gz --version 1", "did you mean `app`?");
    refused("fleet deploy app --version 1", "no source was given");
    refused("fleet deploy app ops --version 1", "holds no files that may be sent");
    refused("fleet deploy --file ops", "runs the fleet itself");
    refused("fleet rollback app", "has deployed no release `app`");
    refused("fleet restart api --run upkeep-daemon", "is kept for upgrades of upkeep itself");
    refused("fleet cancel", "has never had a rollout");
    refused("fleet daemon upgrade absent --version 9", "cannot read");

    let archive = sample::archive("1").tar_gz();
    ops.write("app-1.tar.gz", &archive[..archive.len() / 2]);
    refused(&deploy, "cut short");
    ops.config("[service.api]\nrnu = 'x'");
    refused("fleet deploy", "rnu");
    assert!(!web1.path("upkeep.toml").exists());
}

#[test]
fn a_url_is_fetched_once_and_a_folder_travels_without_this_machines_secrets() {
    let (ops, [web1, web2]) = deployed();
    let server = FileServer::start();
    let url = server.put("/app.tar.gz", sample::archive("2").tar_gz());
    ops.ok(&format!("fleet deploy app {url} --version 2 --canary 2"));
    assert_eq!([web1.served(), web2.served()], ["2", "2"]);
    assert_eq!(server.requests().iter().filter(|it| it.path == "/app.tar.gz").count(), 1);

    ops.publish("3");
    ops.shell("tar --extract --strip-components=1 --file app-3.tar.gz && rm app-*.tar.gz").ok();
    let config = format!("env_file = '.env'\nenv.COPY = '${{TOKEN}}'\n{}", sample::CONFIG);
    ops.config(&config);
    ops.write(".env", "TOKEN=of-the-operator");
    web1.write(".env", "TOKEN=of-the-host");
    ops.ok("fleet deploy app . --version 3 --on web1").says("leaving out");
    assert_eq!(web1.read("upkeep.toml"), config);
    assert_eq!(web1.ok("exec api -- printenv COPY").lines(), ["of-the-host"]);
    assert_eq!(
        web1.shell("ls -A releases/app/current/").ok().lines(),
        ["api", "migrate", "upkeep.toml"]
    );
}

#[test]
fn an_old_artifact_is_deleted_unless_a_host_may_need_it() {
    let (ops, [_web1]) = deployed();
    let artifacts = || {
        let entries = fs::read_dir(ops.path("ops/artifacts")).unwrap();
        Vec::from_iter(entries.map(|entry| entry.unwrap().file_name()))
    };
    let needed = artifacts();
    ops.write(format!("ops/artifacts/{}", "0".repeat(64)), "of a rollout that failed");
    // The wipe leaves only the folder's copies, whose age a test can set.
    ops.wipe_nats();
    ops.shell("touch -t 202001010000 ops/artifacts/*").ok();
    ops.wait_for_host_state("web1", "online");
    ops.ok("fleet restart api");
    wait_until("the unused artifact to be deleted", || artifacts() == needed);
}

#[test]
fn the_chunks_of_an_upload_that_was_cut_short_are_deleted_once_they_are_old() {
    let (ops, [_web1]) = deployed();
    runtime::run(async {
        let fleet = Fleet::connect(Folder::at(&ops.path("ops"))?).await?;
        let stream = fleet.connection.stream(StreamKind::Artifacts);
        let chunks = |name: &str| format!("$O.{}.C.{name}", fleet.connection.subjects.bucket());
        let finished = stream.subjects(&chunks("*")).await?;
        assert_eq!(finished.len(), 1);
        stream.write(&chunks("cut"), &"a first chunk", Expect::Anything).await?;

        fleet.remove_unfinished_uploads(Duration::from_secs(3600)).await?;
        assert_eq!(stream.subjects(&chunks("*")).await?.len(), 2);
        fleet.remove_unfinished_uploads(Duration::ZERO).await?;
        assert_eq!(stream.subjects(&chunks("*")).await?, finished);
        Ok::<_, Error>(())
    })
    .unwrap();
}

#[test]
fn a_signed_release_reaches_a_host_and_one_that_is_invited_later() {
    let ops = fleet();
    let (web1, signer) = (ops.add_host("web1", ""), Signer::new(1));
    ops.config(format!("{}public_key = '{}'\n", sample::CONFIG, signer.public_key()));
    let deploy = ops.publish("1");
    let archive = fs::read(ops.path("app-1.tar.gz")).unwrap();
    ops.run(&deploy).exits(2).says("minisig");
    ops.write("app-1.tar.gz.minisig", Signer::new(2).sign(&archive));
    ops.run(&deploy).exits(2).says("made with another key");
    assert!(!web1.path("upkeep.toml").exists());

    ops.write("app-1.tar.gz.minisig", signer.sign(&archive));
    ops.ok(&deploy);
    assert_eq!(web1.served(), "1");

    // With the monitor stopped, only `invite` can send the catch-up.
    ops.ok("--file ops stop monitor");
    let web2 = Host::new(UPKEEP);
    web2.join(&ops.invite("web2", "")).exits(0);
    web2.wait_for_version("1");
}
