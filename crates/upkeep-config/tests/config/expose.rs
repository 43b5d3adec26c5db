//! `expose`, and the URL variables that it gives other nodes.

use serde_json::{Value, json};
use upkeep_config::describe;
use upkeep_core::{Expose, Port, TlsFiles};

use crate::{Folder, assert_says, error, plan, web};

fn exposed(value: &str) -> Value {
    describe(&plan(&web(&format!("expose = {value}"))))["nodes"][0]["expose"].take()
}

fn pair(first: &str, second: &str) -> String {
    format!("[service]\na = {{ run = 'x', {first} }}\nb = {{ run = 'x', {second} }}\n")
}

#[test]
fn an_address_is_read_as_listen_reads_it() {
    for (value, address) in [
        ("8000", "127.0.0.1:8000"),
        ("'localhost:8000'", "127.0.0.1:8000"),
        ("'0.0.0.0:8000'", "0.0.0.0:8000"),
        ("'[::]:8000'", "[::]:8000"),
        ("{ listen = 8000 }", "127.0.0.1:8000"),
    ] {
        assert_eq!(exposed(value)["listen"], address, "{value}");
    }
}

#[test]
fn true_is_the_shared_port_and_false_is_no_key() {
    let node = plan(&web("expose = true")).nodes.remove(0);
    assert_eq!(node.policy.expose.as_deref(), Some(&Expose::default()));
    assert_eq!(exposed("{ path = '/' }"), exposed("true"));
    assert_eq!(plan(&web("expose = false")).nodes, plan(&web("")).nodes);
}

#[test]
fn a_host_and_a_path_have_one_spelling() {
    let expected = json!({"listen": null, "host": "shop.test", "path": "/api", "tls": null, "protocol": "http"});
    assert_eq!(exposed("{ host = 'Shop.Test.', path = '/api/' }"), expected);
}

#[test]
fn an_exposed_service_gets_an_automatic_port_and_its_probe() {
    let [exposed, auto] =
        ["expose = 8000", "port = 'auto'"].map(|line| plan(&web(line)).nodes.remove(0));
    assert_eq!((exposed.port, &exposed.spec), (Some(Port::Auto), &auto.spec));
    assert_eq!(plan(&web("expose = 8000\nport = 3000")).nodes[0].port, Some(Port::Fixed(3000)));
}

#[test]
fn tls_files_start_at_the_configs_folder_and_must_exist() {
    let folder = Folder::new();
    let config = web("expose = { listen = 8443, tls = { cert = './c.pem', key = 'k.pem' } }");
    let cert = folder.write("c.pem", "");
    assert_says(&folder.load(&config).unwrap_err(), "k.pem: it does not exist");
    let key = folder.write("k.pem", "");
    let expose = folder.load(&config).unwrap().nodes.remove(0).policy.expose.unwrap();
    assert_eq!(expose.tls, Some(TlsFiles { cert, key }));

    let shared = web("expose.tls = { cert = 'c.pem', key = 'k.pem' }");
    assert_says(&folder.load(shared).unwrap_err(), "`tls` requires `listen`");
    let keyless = web("expose = { listen = 8443, tls.cert = 'c.pem' }");
    assert_says(&folder.load(keyless).unwrap_err(), "`tls` has no `key`");
}

#[test]
fn a_key_that_was_pasted_into_the_config_is_not_quoted() {
    let error = error(web("expose.tls.key = '-----BEGIN hunter2'")).to_string();
    assert!(error.contains("not its contents") && !error.contains("hunter2"), "{error}");
}

#[test]
fn a_wrong_expose_is_one_problem_that_says_what_to_write() {
    for (lines, words) in [
        ("expose = 0", "from 1 to 65535"),
        ("expose = [80, 443]", "one address"),
        ("expose = ':8000'", "\"0.0.0.0:8000\" for every interface"),
        ("expose = 'example.com:80'", "a name goes in `host`"),
        ("expose = './web.sock'", "only on TCP"),
        ("expose = '${PUBLIC_PORT}'", "not expanded"),
        ("expose = 8000\nlisten = 9000", "both `expose` and `listen`"),
        ("expose = 8000\nport = 8000", "remove `port`"),
        ("expose.port = 8000", "upkeep calls this `listen`"),
        ("expose.protocol = 'tcp'", "requires `listen`"),
        ("expose = { listen = 1, protocol = 'tcp', host = 'a' }", "`host` requires `protocol"),
        ("expose = { listen = 1, protocol = 'tcp', path = '/a' }", "`path` requires `protocol"),
        ("expose.host = 'https://shop.test'", "not a URL"),
        ("expose.host = 'shop.test:80'", "put that in `listen`"),
        ("expose.host = '*.shop.test'", "wildcard"),
        ("expose.host = '${STAGE}.test'", "not expanded"),
        ("expose.host = 'a.test b.test'", "not a host name"),
        ("expose.host = 'é.test'", "xn--"),
        ("expose.path = 'api'", "must start with `/`"),
        ("expose.path = '/api/*'", "wildcard"),
        ("expose.path = '/api?v=1'", "only the path"),
        ("expose.path = '/api/../b'", "`..`"),
        ("on_demand = true", "add `expose` or `listen`"),
    ] {
        assert_says(&error(web(lines)), words);
    }
    assert_says(&error("[task.t]\nrun = 'x'\nexpose = true"), "only for services");
}

#[test]
fn services_share_a_port_only_if_requests_can_tell_them_apart() {
    plan(&pair("expose = true", "expose = true"));
    plan(&pair("expose = 80", "expose = { listen = 80, path = '/api' }"));
    plan(&pair("expose = '127.0.0.1:80'", "expose = '127.0.0.2:80'"));
    for (first, second, words) in [
        ("expose = 80", "expose = { listen = 80, path = '/' }", "differ in `host` or `path`"),
        ("expose.host = 'a.test'", "expose.host = 'A.test'", "on the shared port"),
        ("expose = 80", "expose = '0.0.0.0:80'", "the same `listen`"),
        ("expose = 80", "expose = { listen = 80, protocol = 'tcp' }", "cannot be shared"),
        ("expose = 81", "port = 80, replicas = 2", "where `b` listens"),
        ("expose = 80", "listen = 80, replicas = 2", "where `b` listens"),
    ] {
        assert_says(&error(pair(first, second)), words);
    }
}

#[test]
fn an_exposed_service_can_start_on_demand_and_stop_when_idle() {
    let plan = plan(&web("expose = true\non_demand = true\nidle_stop = '1m'\nhealth.http = '/'"));
    assert!(plan.nodes[0].policy.can_be_dormant());
}

#[test]
fn only_an_exposed_service_has_a_url_variable() {
    plan(&pair("expose = true", "ready.http = '${UPKEEP_URL_A}/up'"));
    assert_says(&error(pair("port = 1", "dir = '${UPKEEP_URL_A}'")), "`a` has no `expose`");
    assert_says(&error(web("expose = true\ndir = '${UPKEEP_URL_WBE}'")), "`UPKEEP_URL_WEB`?");
    assert_says(&error(web("env.UPKEEP_URL_DB = 'x'")), "set by upkeep");
}
