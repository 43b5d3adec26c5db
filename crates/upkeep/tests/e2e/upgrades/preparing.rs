//! Upgrades that fail or are refused before any running service is touched.

use upkeep_testkit::{FileServer, Signer};

use super::*;

#[test]
fn a_source_that_is_no_good_fails_with_its_reason_and_the_service_keeps_its_pid() {
    let (sandbox, server) = (deployed(""), FileServer::start());
    let pid = sandbox.pid("api");
    let whole = archive(GOOD).tar_gz();
    let foreign =
        [b"\x7fELF\x02\x01\x01".as_slice(), &[0; 9], &[2, 0, 0x2b, 0, 1], &[0; 99]].concat();
    let missing = server.put("/there.tgz", whole.clone()).replace("there", "missing");
    for (source, reason) in [
        (missing, "download"),
        (server.put("/cut.tgz", &whole[..whole.len() / 2]), "archive"),
        (server.put("/out.tgz", archive(GOOD).symlink("app/out", "../../..").tar_gz()), "archive"),
        (
            server.put("/none.tgz", Archive::new().file("a", "").file("b", "").tar_gz()),
            "missing-program",
        ),
        (server.put("/api", foreign), "cannot-load"),
        (
            format!("{} --sha256 {}", server.put("/a.tgz", whole.clone()), "0".repeat(64)),
            "checksum",
        ),
        (format!("http://127.0.0.1:{}/a.tgz", sandbox.port()), "unreachable"),
    ] {
        sandbox.run(&format!("upgrade app {source} --version 2")).exits(1).prints("FAILED");
        assert_eq!(ending(&sandbox), format!("FAILED {reason}"), "{source}");
        assert_eq!((sandbox.pid("api"), kept(&sandbox)), (pid, vec!["1".into()]), "{source}");
    }
    assert_eq!(sandbox.alarms(), ["- upgrade-failed"; 7]);
}

#[test]
fn with_a_public_key_a_source_that_another_has_signed_fails() {
    let sandbox = app(&format!("public_key = '{}'", Signer::new(1).public_key()));
    sandbox.write("app-1.tar.gz.minisig", Signer::new(2).sign(&archive(GOOD).tar_gz()));
    upgrade(&sandbox, "1", GOOD).exits(1);
    assert_eq!((ending(&sandbox), current(&sandbox)), ("FAILED signature".into(), None));
}

#[test]
fn a_task_that_fails_shows_its_output_and_leaves_the_old_version_alone() {
    let sandbox = deployed(
        "before_swap = 'migrate'\n[task.migrate]\nrun = 'echo locked; [ $UPKEEP_VERSION = 1 ]'",
    );
    let pid = sandbox.pid("api");
    upgrade(&sandbox, "2", GOOD).exits(1).says("│ locked").prints("migrate failed");
    assert_eq!((ending(&sandbox), sandbox.pid("api")), ("FAILED task".into(), pid));
    assert_eq!(current(&sandbox).unwrap(), "1");
}

#[test]
fn a_second_upgrade_is_refused_while_one_runs_and_the_record_is_untouched() {
    let sandbox =
        app("before_swap = 'wait'\n[task.wait]\nrun = 'exec fixture await=../../go exit=0'");
    let first = sandbox.json(&format!("{} --detach", publish(&sandbox, "1", GOOD)));
    assert_eq!(first["status"], "IN_PROGRESS");
    sandbox.wait_for_state("wait", "running");
    let before = sandbox.json("upgrade app --status");

    upgrade(&sandbox, "2", GOOD).exits(2).says("is already being upgraded to version 1");
    sandbox.write("other.toml", format!("{API}[release.app]"));
    sandbox
        .run("--file other.toml upgrade app app-2.tar.gz --version 2")
        .exits(2)
        .says("another project");
    assert_eq!(sandbox.json("upgrade app --status"), before);
    sandbox.touch("releases/app/go");
    upkeep_testkit::wait_until("its end", || {
        sandbox.json("upgrade app --status")["status"] == "SUCCESS"
    });
}

#[test]
fn a_command_that_makes_no_sense_is_refused_before_a_daemon_is_started() {
    let sandbox = app("");
    for (words, problem) in [
        ("upgrade api x --version 1", "did you mean `app`?"),
        ("upgrade app --version 1", "no source was given"),
        ("upgrade app x", "--version"),
        ("upgrade app x --version ../1", "must start with a letter or digit"),
        ("upgrade app x --version 1 --sha256 abc", "64 hex digits"),
        ("upgrade app ftp://x/y --version 1", "cannot fetch from ftp://"),
        ("upgrade app --status", "has never been upgraded"),
    ] {
        sandbox.run(words).exits(2).says(problem);
    }
    sandbox.run("daemon status").exits(3);
}

#[test]
fn a_config_that_misnames_a_release_or_its_parts_is_refused() {
    for (config, problem) in [
        ("[release.ap]", "there is no release named `app`"),
        ("[release.app]\nbefore_swap = 'api'", "there is no task named `api`"),
        ("[release.app]\nundo = 'x'", "requires `install`"),
        ("[release.app]\npublic_key = 'RW'", "not a minisign public key"),
        ("[release.app]\n[release.b]\ndir = 'releases'", "would share a folder"),
        ("[release.app]\n[task.'app.fetch']\nrun = 'x'", "its own task"),
    ] {
        project(&format!("{API}{config}")).run("check").exits(2).says(problem);
    }
}

#[test]
fn a_secret_in_a_url_reaches_neither_the_journal_nor_the_record() {
    let (sandbox, server) = (app(""), FileServer::start());
    let url = server.put("/a.tgz", archive(GOOD).tar_gz()).replace("//", "//me:hunter2@");
    sandbox.ok(&format!("upgrade app {url} --version 1")).omits("hunter2");
    sandbox.run(&format!("upgrade app {url}x?key=hunter2 --version 2")).exits(1).omits("hunter2");
    sandbox.ok("monitor --json").omits("hunter2");
    sandbox.ok("logs app.fetch").omits("hunter2");
}

#[test]
fn a_version_must_have_the_programs_that_the_config_names_now() {
    let sandbox = deployed("");
    let pid = sandbox.pid("api");
    sandbox.config(format!("{}[release.app]\nsettle = '300ms'", API.replace("./api", "./server")));
    upgrade(&sandbox, "2", GOOD).exits(1);
    assert_eq!((ending(&sandbox), sandbox.pid("api")), ("FAILED missing-program".into(), pid));

    let renamed = Archive::new().program("server", format!("#!/bin/sh\n{GOOD}\n"));
    sandbox.write("app.tar.gz", renamed.tar_gz());
    sandbox.ok("upgrade app app.tar.gz --version 2");
    assert_eq!(served(&sandbox, "api"), "2");
}

#[test]
fn a_service_whose_release_has_gone_from_under_it_is_not_put_at_risk() {
    let sandbox = deployed("");
    sandbox.remove("releases/app/current");
    upgrade(&sandbox, "2", GOOD).exits(2).says("releases/app/current to roll back to");
    sandbox.ok("stop api");
    upgrade(&sandbox, "2", GOOD).exits(0);
}
