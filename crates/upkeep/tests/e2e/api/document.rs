//! Validates the API's responses against its OpenAPI document. A field that the document does not
//! list fails too.

use boon::{Compiler, Schemas};
use upkeep_testkit::{Value, json};

use super::{Api, WEB};
use crate::started;

#[track_caller]
pub fn check(document: &Value, method: &str, path: &str, status: u16, body: &Value) {
    if let Err(why) = validate(document, method, path, status, body) {
        panic!("{method} {path} is not as documented: {why}\n{body:#}");
    }
}

fn validate(
    document: &Value,
    method: &str,
    path: &str,
    status: u16,
    body: &Value,
) -> Result<(), String> {
    let path: Vec<&str> = path.split('?').next().unwrap().split('/').collect();
    let matches = |pattern: &str| {
        pattern.split('/').count() == path.len()
            && pattern
                .split('/')
                .zip(&path)
                .all(|(want, got)| want == *got || want.starts_with('{'))
    };
    let route = document["paths"].as_object().unwrap().iter().find(|(pattern, _)| matches(pattern));
    let response = match status {
        400.. => &document["components"]["responses"]["Error"],
        _ => &route.unwrap().1[method.to_lowercase()]["responses"][status.to_string()],
    };
    let schema = &response["content"]["application/json"]["schema"];
    let mut root = json!({"allOf": [schema], "components": document["components"]});
    forbid_unlisted_fields(&mut root);

    let (mut compiler, mut schemas) = (Compiler::new(), Schemas::new());
    compiler.enable_format_assertions();
    compiler.add_resource("file:///response.json", root).unwrap();
    let schema = compiler.compile("file:///response.json", &mut schemas).unwrap();
    schemas.validate(body, schema).map_err(|error| format!("{error:#}"))
}

fn forbid_unlisted_fields(schema: &mut Value) {
    if schema["properties"].is_object() {
        schema["additionalProperties"] = false.into();
    }
    match schema {
        Value::Array(items) => items.iter_mut().for_each(forbid_unlisted_fields),
        Value::Object(members) => members.values_mut().for_each(forbid_unlisted_fields),
        _ => {}
    }
}

#[test]
fn the_document_rejects_a_wrong_word_and_a_missing_or_unlisted_field() {
    let sandbox = started(WEB);
    let api = Api::of(&sandbox);
    let changes: [fn(&mut Value); 3] = [
        |node| node["state"] = "dancing".into(),
        |node| node["colour"] = "red".into(),
        |node| drop(node.as_object_mut().unwrap().remove("pid")),
    ];
    for change in changes {
        let mut status = api.get("runs/app");
        change(&mut status["nodes"][0]);
        assert!(
            validate(&api.document, "GET", "/api/v1/runs/app", 200, &status).is_err(),
            "{status}"
        );
    }
}

/// Generated clients name their types after the schemas, and their methods after the operations.
#[test]
fn the_document_keeps_its_released_schema_names_and_operation_ids() {
    let sandbox = started(WEB);
    let document = Api::of(&sandbox).document;
    let names = "Alert Change Daemon Decision Difference Error Event Events Exit Line Logs Namesake \
        Node NodeReport Overview Release Report Runs SelfReport Status Upgrade";
    for name in names.split(' ') {
        assert!(document["components"]["schemas"][name]["properties"].is_object(), "{name}");
    }
    let routes = document["paths"].as_object().unwrap().values();
    let operations = routes.flat_map(|route| route.as_object().unwrap().values());
    let ids: Vec<_> = operations.map(|operation| &operation["operationId"]).collect();
    for id in
        "document daemon runs status events logs start stop restart attest reply metrics".split(' ')
    {
        assert!(ids.contains(&&json!(id)), "{id}");
    }
}
