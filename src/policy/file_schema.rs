//! The JSON Schema of a whole policy, for editors.

use std::collections::BTreeMap;

use schemars::{Schema, SchemaGenerator, generate::SchemaSettings, json_schema};
use serde_json::{Map, Value, json};

use super::matching::{ARGUMENT_KEYS, Others};
use super::{Limits, Listen, Log, MatchKind, Selector};
use super::{question::TestSpec, roles::RoleSpec, schema::Matcher, sessions::SessionSpec};

/// `other_tables` describes the tables that are read outside this folder.
pub fn file_schema(
    selectors: &[&Selector],
    other_tables: impl FnOnce(&mut SchemaGenerator) -> Vec<(&'static str, Schema)>,
) -> Schema {
    // The latest draft that TOML editors all read.
    let generator = &mut SchemaSettings::draft07().into_generator();
    let core = [
        ("version", json_schema!({ "const": 1 })),
        ("listen", generator.subschema_for::<Listen>()),
        ("log", generator.subschema_for::<Log>()),
        ("limits", generator.subschema_for::<Limits>()),
        ("roles", generator.subschema_for::<BTreeMap<String, RoleSpec>>()),
        ("sessions", generator.subschema_for::<BTreeMap<String, SessionSpec>>()),
        ("tests", generator.subschema_for::<Vec<TestSpec>>()),
    ];
    let tables: BTreeMap<_, _> = core.into_iter().chain(other_tables(generator)).collect();

    let (mut rule, mut test) = (Map::new(), Map::new());
    for Selector { key, attribute, kind, example, .. } in selectors {
        if let MatchKind::Arguments = kind {
            let matchers = generator.subschema_for::<BTreeMap<String, Matcher>>();
            let schemas = [matchers.clone(), matchers, generator.subschema_for::<Others>()];
            rule.extend(ARGUMENT_KEYS.map(String::from).into_iter().zip(schemas.map(Value::from)));
        } else {
            let (text, hint) = (json!({ "type": "string" }), format!("Such as {example}."));
            let list = json!({ "type": "array", "items": text, "description": hint });
            rule.insert((*key).into(), list);
            test.insert((*attribute).into(), text);
        }
    }
    let mut definitions = generator.take_definitions(true);
    for (name, declared) in [("Rule", rule), ("Test", test)] {
        let common = definitions.get_mut(name).and_then(|schema| schema.get_mut("properties"));
        common.and_then(Value::as_object_mut).unwrap_or(&mut Map::new()).extend(declared);
    }
    json_schema!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "Keystile policy",
        "type": "object",
        "properties": tables,
        "required": ["version"],
        "additionalProperties": false,
        "definitions": definitions,
    })
}
