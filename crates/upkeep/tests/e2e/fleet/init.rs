//! `fleet init`: the folder that it writes, and its use of a NATS that exists already.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};
use upkeep_fleet::operator::Folder;
use upkeep_fleet::setup::Authority;
use upkeep_testkit::fleet::Operator;

use super::fleet;
use super::membership::{connect, parse_invite};
use crate::UPKEEP;

fn settings(ops: &Operator, folder: &str) -> Value {
    serde_json::from_str(&ops.read(format!("{folder}/fleet.json"))).unwrap()
}

/// The start of a command that makes the fleet `guest` on the server of the fleet `ops`.
fn init_guest(ops: &Operator) -> String {
    let settings = settings(ops, "ops");
    format!("fleet init guest --server {}", settings["servers"][0].as_str().unwrap())
}

const GUEST_ACCESS: &str = "--creds ops/keys/operator.creds --ca ops/servers/nats/ca.crt";

#[test]
fn init_writes_private_files_and_never_overwrites_them() {
    let ops = Operator::new(UPKEEP);
    let port = ops.init("");
    let config = ops.read("ops/servers/nats/nats.conf");
    assert!(config.contains("sync_interval: always"), "{config}");
    assert!(config.contains(&format!("listen: \"127.0.0.1:{port}\"")), "{config}");
    for file in ["keys/operator.key", "keys/nats.json", "servers/nats/server.key"] {
        let mode = fs::metadata(ops.path("ops").join(file)).unwrap().permissions().mode();
        assert_eq!(mode & 0o777, 0o600, "{file}");
    }
    ops.ok("check --file ops");
    ops.ok("check --file ops/servers/nats");

    let before = settings(&ops, "ops");
    ops.run("fleet init ops --server 127.0.0.1").exits(2).says("never overwrites");
    assert_eq!(settings(&ops, "ops"), before);
}

#[test]
fn a_cluster_has_three_replicas_and_runs_here_only_its_servers_with_an_address_of_this_machine() {
    let ops = Operator::new(UPKEEP);
    // Addresses that are reserved for documentation. `init` does not connect to them.
    let made = ops.json("fleet init ops --server 203.0.113.1,203.0.113.2,203.0.113.3:5000");
    assert_eq!(made["servers"][2]["local"], false);
    assert_eq!(settings(&ops, "ops")["replicas"], 3);
    assert!(!ops.read("ops/upkeep.toml").contains("nats-server"));

    let check = ops.program("nats-server").args(["--config", "nats.conf", "-t"]);
    check.dir(ops.path("ops/servers/nats3")).ok();
    assert!(ops.read("ops/servers/nats1/nats.conf").contains("@203.0.113.3:7000"));
    assert!(!ops.path("ops/servers/nats1/keys").exists());
}

#[test]
fn bad_arguments_are_refused_and_write_nothing() {
    let ops = Operator::new(UPKEEP);
    ops.write("junk", "not a key");
    for (arguments, cause) in [
        ("--server 0.0.0.0:4222", "names the server's machine"),
        ("--server 127.0.0.1:0", "from 1 to 65535"),
        ("--server 127.0.0.1,127.0.0.2", "1, 3 or 5 servers"),
        ("--server 127.0.0.1,127.0.0.2,127.0.0.1", "needed twice"),
        ("--server 127.0.0.1 --heartbeat 1ms", "from 100ms to 10m"),
        ("--server 127.0.0.1 --replicas 3", "--existing"),
        ("--server 127.0.0.1 --creds junk", "NATS user's JWT"),
        ("--server 127.0.0.1 --ca junk", "no certificate"),
        ("--server 127.0.0.1 --ca missing", "missing"),
    ] {
        ops.run(&format!("fleet init ops {arguments}")).exits(2).says(cause);
        assert!(!ops.path("ops").exists(), "{arguments}");
    }
}

#[test]
fn an_old_server_is_refused_with_the_reason() {
    let ops = Operator::new(UPKEEP);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let init = ops.spawn(&format!("fleet init ops --server {address} --existing --no-tls"));

    let (mut client, _) = listener.accept().unwrap();
    let info = json!({ "version": "2.12.2", "jetstream": true, "max_payload": 1 << 20 });
    write!(client, "INFO {info}\r\n").unwrap();
    assert!(BufReader::new(&client).lines().any(|line| line.unwrap() == "PING"));
    write!(client, "PONG\r\n").unwrap();

    init.finish().exits(2).says("version 2.12.2").says("2.12.3 or later").says("lose writes");
    assert!(!ops.path("ops").exists());
}

#[test]
fn an_existing_nats_issues_credentials_with_its_account_key_and_refuses_wrong_keys() {
    let ops = fleet();
    ops.ok(&format!("fleet init other --server 127.0.0.1:{}", ops.port()));
    for folder in ["ops", "other"] {
        let keys = ops.read(format!("{folder}/keys/nats.json"));
        let keys: Value = serde_json::from_str(&keys).unwrap();
        ops.write(format!("{folder}.nk"), keys["account_seed"].as_str().unwrap());
    }
    let init = init_guest(&ops);
    for (arguments, cause) in [
        ("--creds ops/keys/operator.creds --ca other/servers/nats/ca.crt", "certificate"),
        ("--creds other/keys/operator.creds --ca ops/servers/nats/ca.crt", "give --creds"),
        ("--ca ops/servers/nats/ca.crt", "give --creds"),
        (&format!("{GUEST_ACCESS} --account-key other.nk"), "the same account"),
    ] {
        ops.run(&format!("{init} {arguments}")).exits(2).says(cause);
        assert!(!ops.path("guest").exists(), "{arguments}");
    }

    ops.ok(&format!("{init} {GUEST_ACCESS} --account-key ops.nk"));
    assert!(!ops.path("guest/servers").exists());
    let invite = parse_invite(&ops.ok("fleet invite web1 --fleet guest").stdout);
    assert_eq!(connect(&invite), Ok(()));
    ops.ok("fleet revoke web1 --fleet guest").says("they still accept these users");
}

#[test]
fn without_an_account_key_each_invite_takes_credentials_of_its_own() {
    let ops = fleet();
    ops.ok(&format!("{} {GUEST_ACCESS}", init_guest(&ops)));
    let invite = |arguments: &str| ops.run(&format!("fleet --fleet guest invite {arguments}"));
    invite("web1").exits(2).says("--permissions");
    invite("web1 --permissions").exits(0).prints("host.web1.>");
    invite("web1 --creds ops/keys/operator.creds").exits(2).says("the operator's own");

    // The administrator of the servers makes the user.
    let folder = |name| Folder::at(&ops.path(name)).unwrap();
    let authority = Authority::load(&folder("ops")).unwrap().unwrap();
    let guest = folder("guest").settings().unwrap().id;
    let user = authority.host_credentials(guest, &"web1".parse().unwrap()).unwrap();
    ops.write("web1.creds", user.text);
    let given = parse_invite(&invite("web1 --creds web1.creds").exits(0).stdout);
    assert_eq!(connect(&given), Ok(()));
    invite("web2 --creds web1.creds").exits(2).says("in an earlier invite, for web1");
}

#[test]
fn a_host_joins_through_a_nats_that_has_neither_tls_nor_credentials() {
    let ops = Operator::new(UPKEEP);
    let port = ops.port();
    let server = format!("nats-server --addr 127.0.0.1 --port {port} --jetstream --store_dir data");
    ops.config(format!("[service.nats]\nrun = '{server}'\nready.output = 'Server is ready'\n"));
    ops.ok("up");
    ops.run(&format!("fleet init ops --server 127.0.0.1:{port} --existing")).says("--no-tls");
    ops.ok(&format!("fleet init ops --server 127.0.0.1:{port} --existing --no-tls"));
    ops.add_host("web1", "");
}
