//! `fleet status`.

use upkeep_testkit::{Value, json};

use super::fleet;

#[test]
fn trouble_and_drift_come_first_and_an_unreachable_host_shows_nothing_running() {
    let ops = fleet();
    ops.ok("fleet status").prints("no hosts");
    let [_healthy, drifted, away, troubled] =
        ["a", "b", "c", "d"].map(|name| ops.add_host(name, "role=web"));
    ops.ok(&format!("{} --batch 3", ops.publish("1")));
    ops.invite("a2", "role=db");

    drifted.write("2.tar.gz", upkeep_testkit::fleet::sample::archive("2").tar_gz());
    away.ok("--run upkeep-fleet stop agent");
    drifted.ok("upgrade app 2.tar.gz --version 2");
    troubled.ok("daemon stop");
    let has =
        |field: &'static str, text: &'static str| move |host: &Value| host[field] == json!([text]);
    ops.wait_for_host("b", "drifted", has("drift", "app/app is at 2, not 1"));
    ops.wait_for_host("d", "in trouble", has("problems", "no daemon is running"));
    let host = ops.wait_for_host_state("c", "unreachable");
    assert_eq!((&host["runs"], &host["labels"]), (&json!([]), &json!({"role": "web"})));
    assert!(host["last_report_at"].is_string() && !host.to_string().contains("api"), "{host}");

    let output = ops
        .ok("fleet status")
        .prints(
            "5 hosts, 1 in trouble, 1 unreachable, 1 on another version, 1 not joined, 1 healthy",
        )
        .prints("app: deploy to 1 ended")
        .prints("succeeded on 4 of 4 hosts")
        .prints("app/app: version 1 on 2 hosts, version 2 on 1 host");
    let rows = output.stdout.lines().skip_while(|line| !line.starts_with("HOST")).skip(1);
    let rows =
        Vec::from_iter(rows.map(|row| Vec::from_iter(row.split_whitespace().take(4)).join(" ")));
    let expected = [
        "d online 1/1 app=1",
        "c unreachable - -",
        "b online 1/1 app=2",
        "a2 unreachable - -",
        "a online 1/1 app=1",
    ];
    assert_eq!(rows, expected);

    let chosen = ops.json("fleet status --on role=db");
    assert_eq!((&chosen["hosts"][0]["joined"], &chosen["hosts"][1]), (&json!(false), &Value::Null));
    assert_eq!(chosen["rollouts"], json!([]));
    ops.run("fleet status --on role=wbe").exits(2).says("role=wbe");
    ops.stop_nats();
    assert_eq!(ops.run("fleet status").exits(1).says("NATS is not available").stdout, "");
}

#[test]
fn a_long_table_is_cut_and_says_what_it_left_out() {
    let ops = fleet();
    for number in 10..52 {
        ops.invite(&format!("h{number}"), "");
    }
    ops.ok("fleet status").prints("h49").omits("h50").prints("not listed: 2 hosts, 2 not joined");
    ops.ok("fleet status --all").prints("h51").omits("not listed");
}
