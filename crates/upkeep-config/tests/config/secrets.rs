//! Secrets: the entries of `env` that have a `file` or a `command`.

use upkeep_config::describe;

use crate::{assert_says, error, plan, positions, web};

const SECRETS: &str = "env.PW = { file = 'missing' }\nenv.URL = 'pg://${PW}@db'\n";

#[test]
fn variables_headers_and_alerts_can_use_a_secret_that_is_not_read_yet() {
    let probe = "port = 80\nready = { http = '/', headers = { Authorization = '${PW}' } }";
    let alert = "[[alert]]\nwebhook = '${PW}'\nheartbeat = '${URL}'";
    let plan = plan(&format!("{SECRETS}{}{alert}", web(probe)));
    assert_eq!(describe(&plan)["env"], serde_json::json!(["PW", "URL"]));
}

#[test]
fn no_argument_path_or_address_can_use_a_secret() {
    for line in [
        "stop.run = ['stop', '${PW}']",
        "ready.exec = ['check', '--url=${URL}']",
        "ready.http = 'http://a/${NONE:-${PW}}'",
        "dir = '${PW}'",
        "env.OTHER = { command = ['get', '${PW}'] }",
        "env.SELF = { file = '${SELF}' }",
    ] {
        let error = error(format!("{SECRETS}{}", web(line)));
        assert_says(&error, "holds a secret");
        assert_eq!(positions(&error)[0].0, 5, "{error}");
    }
    plan(&format!("{SECRETS}{}", web("env.PW = 'plain'\ndir = '${PW}'")));
}

#[test]
fn a_bad_secret_is_an_error_that_does_not_quote_it() {
    for (table, words) in [
        ("{ file = 'a', command = 'echo hunter2' }", "not both"),
        ("{ timeout = '1s' }", "has no `file` or `command`"),
        ("{ file = 'hunter2', timout = '1s' }", "did you mean `timeout`"),
        ("{ b = 'hunter2' }", "a name with a dot in it goes in quotes"),
        ("{ file = '' }", "`file` is empty"),
        ("{ file = '~/hunter2' }", "`~` is not expanded"),
        ("{ file = '${UNSET}' }", "UNSET is not set"),
        ("{ command = [] }", "`command` is empty"),
        ("{ command = 'echo hunter2', timeout = '0s' }", "above zero"),
    ] {
        let error = error(web(&format!("env.A = {table}")));
        assert_says(&error, words);
        assert!(!error.to_string().contains("hunter2"), "{error}");
    }
}

#[test]
fn a_table_has_at_most_100_secrets() {
    let secrets = |count| String::from_iter((0..count).map(|n| format!("env.A{n}.file = 'a'\n")));
    plan(&web(&secrets(100)));
    assert_says(&error(web(&secrets(101))), "at most 100 secrets");
}
