//! Importing Procfiles.

use serde_json::json;

use crate::folder;

pub const SAMPLE: &str = "\
# démo
web: PORT=3000 serve --url http://a:1 ${DEBUG:+-v}

release:migrate
jobs_é: work 'a b'";

#[test]
fn a_command_starts_after_the_first_colon_and_is_left_to_the_shell() {
    let web = folder("Procfile", SAMPLE).node("web");
    assert_eq!(web["run"], "PORT=3000 serve --url http://a:1 ${DEBUG:+-v}");
}

#[test]
fn release_is_a_task_that_the_others_wait_for() {
    let folder = folder("Procfile.dev", SAMPLE);
    assert_eq!(folder.node("release")["kind"], "task");
    assert_eq!(folder.node("jobs_é")["needs"], json!(["release"]));
}

#[test]
fn ports_count_up_by_100_from_5000_or_from_port() {
    let folder = folder("Procfile", "a: x\nb: y");
    assert_eq!(folder.node("a")["env"]["PORT"], "${PORT:-5000}");
    assert_eq!(folder.node("b")["env"]["PORT"], "5100");
    let folder = folder.env("PORT", "1").with(".env", "PORT=3000\nKEY=hunter2");
    assert_eq!(folder.node("b")["env"]["PORT"], "3100");
    assert!(folder.plan().unwrap().env.iter().any(|entry| entry.name == "KEY"));
    assert!(!folder.text().contains("hunter2"));
}

#[test]
fn a_line_that_is_no_entry_is_warned_of_and_a_second_of_one_name_is_refused() {
    folder("Procfile", "a: x \\\n  --url http://b\nc:")
        .warns(2, "is ignored")
        .warns(3, "no command");
    folder("Procfile", "a: x\u{a0}y").warns(1, "no-break space");
    folder("Procfile", "a: x\na: y").is_refused(2, "on line 1 already");
    folder("Procfile", "# a: x").is_refused(1, "no process");
}
