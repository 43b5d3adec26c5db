//! `fleet invite` and `fleet revoke`, and what the credentials in an invite can reach.

use std::fs;

use upkeep_fleet::invite::Invite;
use upkeep_fleet::nats::{Connection, Expect, NatsError, Role, StreamKind};
use upkeep_fleet::settings::Settings;
use upkeep_fleet::{Error, runtime};
use upkeep_fleet_model::HostName;
use upkeep_fleet_model::member::Member;
use upkeep_testkit::fleet::{Host, Operator};
use upkeep_testkit::wait_until;

use super::fleet;
use crate::UPKEEP;

pub(super) fn parse_invite(text: &str) -> Invite {
    serde_json::from_str(text).unwrap()
}

async fn open(invite: &Invite) -> Result<Connection, NatsError> {
    let member: Member = invite.settings.verifier().verify(&invite.member).unwrap();
    Connection::open(&invite.settings, &invite.credentials, Role::Host(&member.name)).await
}

/// Whether NATS lets in the holder of an invite.
pub(super) fn connect(invite: &Invite) -> Result<(), NatsError> {
    runtime::run(async { Ok::<_, Error>(open(invite).await.map(drop)) }).unwrap()
}

fn wait_until_refused(invite: &Invite) {
    wait_until("NATS to refuse the invite", || connect(invite) == Err(NatsError::Unauthorized));
}

#[test]
fn a_hosts_credentials_reach_only_its_own_subjects_and_the_artifacts() {
    let ops = fleet();
    let invite = parse_invite(&ops.invite("web1", ""));
    let [own, other]: [HostName; 2] = ["web1", "web1.b"].map(|name| name.parse().unwrap());
    let denied = runtime::run(async {
        let connection = open(&invite).await?;
        let subjects = connection.subjects;
        let project = "app".parse().unwrap();
        let hosts = connection.stream(StreamKind::Hosts);
        hosts.write(&subjects.report(&own), &"a report", Expect::Last(0)).await?;
        assert!(hosts.last(&subjects.report(&own)).await?.is_some());
        let records = connection.stream(StreamKind::Records);
        assert!(records.last(&subjects.record("member", "web1")).await?.is_some());
        connection.stream(StreamKind::Orders).last(&subjects.order(&own, &project)).await?;
        let artifacts = subjects.all(StreamKind::Artifacts);
        connection.stream(StreamKind::Artifacts).page(&artifacts, 0).await?;

        let api = |call: &str, kind| format!("$JS.API.{call}.{}", subjects.stream_name(kind));
        let get = |kind, subject: String| format!("{}.{subject}", api("DIRECT.GET", kind));
        let publishes = [
            subjects.report(&other),
            subjects.events(&other, "home", &project),
            subjects.order(&own, &project),
            subjects.record("member", "web1"),
            subjects.query(&other),
            format!("$O.{}.C.chunk", subjects.bucket()),
            get(StreamKind::Orders, subjects.order(&other, &project)),
            get(StreamKind::Hosts, subjects.report(&other)),
            get(StreamKind::Records, subjects.record("rollout", "app")),
            api("DIRECT.GET", StreamKind::Orders),
            api("CONSUMER.CREATE", StreamKind::Orders),
            api("STREAM.PURGE", StreamKind::Events),
        ];
        let subscriptions = [
            subjects.order(&other, &project),
            subjects.query(&other),
            format!("{}.reply", subjects.inbox(&other)),
            "_INBOX.reply".into(),
        ];
        for subject in &publishes {
            connection.client.publish(subject.clone(), Vec::new().into()).await.unwrap();
        }
        for subject in &subscriptions {
            connection.subscribe(subject.clone()).await?;
        }
        // The server answers this after it has dealt with all of the above.
        hosts.last(&subjects.report(&own)).await?;
        Ok::<_, Error>([&publishes[..], &subscriptions[..]].concat())
    });
    let denied = denied.unwrap();
    wait_until("the server to log a violation for each subject", || {
        let log = ops.ok("--file ops logs nats -n 200").stdout;
        let violations = Vec::from_iter(log.lines().filter(|line| line.contains("Violation")));
        violations.len() == denied.len()
            && denied.iter().zip(violations).all(|(subject, line)| line.contains(subject))
    });
}

#[test]
fn a_name_is_invited_again_only_while_no_host_has_it() {
    let ops = fleet();
    let unused = parse_invite(&ops.invite("web1", "role=db"));
    let second = ops.ok("fleet invite web1 --label role=web").says("revoked the earlier invite");
    assert_eq!(connect(&unused), Err(NatsError::Unauthorized));

    let host = Host::new(UPKEEP);
    host.join(&second.stdout).exits(0);
    assert_eq!(ops.wait_for_host_state("web1", "online")["labels"]["role"], "web");
    ops.run("fleet invite web1").exits(2).says("already joined").says("fleet revoke web1");
    ops.run("fleet invite WEB1").exits(2).says("differs only in case");
    ops.run("fleet invite web2 --label a=1 --label a=2").exits(2).says("given twice");

    ops.ok("fleet revoke web1");
    assert_eq!(ops.try_host("web1"), None);
    let _successor = ops.add_host("web1", "");
    assert_eq!(connect(&parse_invite(&second.stdout)), Err(NatsError::Unauthorized));
}

#[test]
fn revoke_cuts_off_only_the_chosen_hosts_even_after_a_wipe() {
    let ops = fleet();
    let web = parse_invite(&ops.invite("web1", "role=web"));
    let db = parse_invite(&ops.invite("db1", "role=db"));
    ops.run("fleet revoke").exits(2);
    ops.run("fleet revoke web1 wbe2").exits(2).says("wbe2");
    ops.run("fleet revoke --on role!=bd").exits(2).says("role!=bd");
    assert_eq!(connect(&web), Ok(()));

    let revoked = ops.json("fleet revoke --on role=web");
    assert!(revoked["enforced"] == true && revoked["hosts"][0]["name"] == "web1", "{revoked}");
    assert_eq!((connect(&web), connect(&db)), (Err(NatsError::Unauthorized), Ok(())));
    ops.ok("fleet revoke web1").prints("already revoked");

    // The server keeps revocations apart from its streams, so they need no repair after this.
    ops.ok("--file ops stop monitor");
    ops.stop_nats();
    fs::remove_dir_all(ops.path("ops/servers/nats/data")).unwrap();
    ops.start_nats();
    assert_eq!(connect(&web), Err(NatsError::Unauthorized));

    ops.ok("--file ops start monitor");
    ops.wipe_nats();
    wait_until_refused(&web);
    assert_eq!(connect(&db), Ok(()));
}

#[test]
fn a_server_that_was_away_learns_of_a_revocation_from_its_cluster() {
    let ops = Operator::new(UPKEEP);
    let port = ops.port();
    let servers = [2, 3, 4].map(|number| format!("127.0.0.{number}:{port}"));
    ops.ok(&format!("fleet init ops --server {}", servers.join(",")));
    ops.ok("up --file ops nats1 nats2 nats3");
    let mut invite = parse_invite(&ops.invite("web1", ""));
    invite.settings.servers = vec![servers[2].clone()];
    assert_eq!(connect(&invite), Ok(()));

    ops.ok("--file ops stop nats3");
    ops.ok("fleet revoke web1");
    ops.ok("--file ops start nats3");
    wait_until_refused(&invite);
}

#[test]
fn a_damaged_invite_is_refused_without_being_quoted() {
    let ops = fleet();
    let text = ops.invite("web1", "role=web");
    let host = Host::new(UPKEEP);
    for (damaged, cause) in [
        ("", "it is empty"),
        (&text[..text.len() - 9], "cut short"),
        (&text.replacen("\"v\":1", "\"v\":2", 1), "its format is version 2"),
        (&text.replace("role", "rank"), "not signed"),
    ] {
        host.join(damaged).exits(2).says(cause).omits("NKEY");
    }
}

#[test]
fn an_invite_fails_while_no_server_is_running() {
    let ops = Operator::new(UPKEEP);
    let port = ops.init("");
    let failed = ops.run("fleet invite web1").exits(1).says(&format!("127.0.0.1:{port}"));
    assert_eq!(failed.says("upkeep up --file").stdout, "");
}

#[test]
fn a_wrong_ca_is_named_even_while_other_servers_are_down() {
    let ops = fleet();
    let mut invite = parse_invite(&ops.invite("web1", ""));
    ops.ok("fleet init other --server 127.0.0.1");
    let other: Settings = serde_json::from_str(&ops.read("other/fleet.json")).unwrap();
    invite.settings.ca = other.ca;
    // Nothing listens on this port. The client tries the servers in a random order.
    invite.settings.servers.push(format!("127.0.0.1:{}", ops.port()));
    for _ in 0..8 {
        let error = connect(&invite).unwrap_err().to_string();
        assert!(error.contains("this fleet's CA"), "{error}");
    }
}

#[test]
fn an_invite_may_be_saved_as_utf_16_but_not_wrapped() {
    let ops = fleet();
    let (invite, host) = (ops.invite("web1", ""), Host::new(UPKEEP));
    let wrapped = format!("{}\n{}", &invite[..300], &invite[300..]);
    host.join(&wrapped).exits(2).says("it has been changed at line 2");

    let saved = format!("\u{feff}{invite}");
    host.write("saved", Vec::from_iter(saved.encode_utf16().flat_map(u16::to_le_bytes)));
    assert_eq!(Invite::read(&host.path("saved")).unwrap(), parse_invite(&invite));
}
