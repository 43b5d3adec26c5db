//! A tunnel whose home is copied, or loses files.

use upkeep_testkit::json;

use super::{laptop, linked, wait_for_tunnel};

#[test]
fn a_tunnel_is_shown_and_ended_after_its_files_were_deleted() {
    for files in ["tunnel.json", "tunnel.json gateway.sock"] {
        let sandbox = crate::project("");
        let (_hub, _wire) = linked(&sandbox, "--trust-hub", json!([]));
        let linked = wait_for_tunnel(&sandbox, "connected");
        sandbox.shell(&format!("cd \"$UPKEEP_HOME\" && rm {files}")).ok();
        assert_eq!(sandbox.json("tunnel status")["state"], linked["state"], "after {files}");
        sandbox.ok("tunnel logout");
        assert_ne!(sandbox.json("tunnel status")["state"], linked["state"], "after {files}");
    }
}

#[test]
fn a_copy_of_a_home_neither_dials_the_hub_nor_serves() {
    let sandbox = laptop("old");
    let (_hub, _wire) = linked(&sandbox, "--offer fake", json!([]));
    sandbox.ok("serve --listen 0");
    let script = "until cp -a state copy; do rm -rf copy; done";
    sandbox.shell(script).dir(sandbox.root()).ok();
    let copy = sandbox.root().join("copy");
    let in_copy = |words| sandbox.upkeep(words).env("UPKEEP_HOME", &copy).ok();

    in_copy("daemon start");
    assert!(!copy.join("tunnel.json").exists());
    in_copy("serve --off").prints("nothing was being served");
    in_copy("daemon stop");
    wait_for_tunnel(&sandbox, "connected");
}
