//! JSON Schemas for the values that have a parser of their own. Tables derive theirs.

use std::borrow::Cow;
use std::marker::PhantomData;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Map, Value, json};

use super::{SecretSource, VarType, values::Text, values::Ttl};
use crate::domain::{Address, ByteSize, Count, HostPort, Period, Rate, RelayUrl};

/// Lets any value of the table be `{ env = … }` or `{ file = … }`.
pub fn allow_references(table: &mut Schema) {
    let members = table.get_mut("properties").and_then(Value::as_object_mut);
    for member in members.into_iter().flat_map(Map::values_mut) {
        let description = member.as_object_mut().and_then(|it| it.remove_entry("description"));
        let either = ("anyOf".into(), json!([member, { "$ref": "#/definitions/Reference" }]));
        *member = description.into_iter().chain([either]).collect();
    }
}

pub struct Either<A, B>(PhantomData<(A, B)>);

impl<A: JsonSchema, B: JsonSchema> JsonSchema for Either<A, B> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        format!("{}Or{}", A::schema_name(), B::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({ "anyOf": [generator.subschema_for::<A>(), generator.subschema_for::<B>()] })
    }
}

pub type OrReference<T> = Either<T, SecretSource>;
/// Text, a reference that may be marked as public, or a `join` of those.
pub type Given = Either<String, ServerReference>;

pub struct ServerReference;
pub struct Matcher;

macro_rules! describe {
    ($($value:ty as $name:literal: $schema:expr;)*) => {$(
        impl JsonSchema for $value {
            fn schema_name() -> Cow<'static, str> {
                $name.into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                $schema
            }
        }
    )*};
}

describe! {
    Address as "Address": text_like(&["127.0.0.1:7450", "unix:/run/keystile/agent"]);
    HostPort as "HostPort": text_like(&["relay:3000"]);
    RelayUrl as "RelayUrl": text_like(&["wss://relay.example"]);
    Period as "Duration": text_like(&["30s", "15m", "8h"]);
    Ttl as "Ttl": text_like(&["15m", "8h", "process"]);
    Rate as "Rate": text_like(&["20/min", "5/10s"]);
    ByteSize as "Size": json_schema!({ "type": ["string", "integer"], "examples": ["512KiB", "1 MB"] });
    Count as "Count": json_schema!({ "type": ["integer", "string"], "minimum": 1 });
    Text as "Text": json_schema!({ "type": ["string", "integer"] });
    SecretSource as "Reference": reference(&["optional"]);
    ServerReference as "ServerReference": server_reference();
    VarType as "VariableType": json_schema!({
        "anyOf": [{ "enum": VarType::NAMES }, table_of(json!({ "one_of": { "type": "array" } }))],
    });
    Matcher as "Matcher": matcher();
}

fn text_like(examples: &[&str]) -> Schema {
    json_schema!({ "type": "string", "examples": examples })
}

fn table_of(members: Value) -> Schema {
    json_schema!({ "type": "object", "properties": members, "additionalProperties": false })
}

fn reference(flags: &[&str]) -> Schema {
    let places = ["file", "env"].map(|key| (key, json!({ "type": "string" })));
    let flags = flags.iter().map(|key| (*key, json!({ "type": "boolean" })));
    let mut table = table_of(places.into_iter().chain(flags).collect());
    table.insert("oneOf".into(), json!([{ "required": ["file"] }, { "required": ["env"] }]));
    table
}

fn server_reference() -> Schema {
    let part =
        json!({ "anyOf": [{ "type": "string" }, { "$ref": "#/definitions/ServerReference" }] });
    let mut one = reference(&["optional", "public"]);
    if let Some(members) = one.get_mut("properties").and_then(Value::as_object_mut) {
        members.insert("default".into(), part.clone());
    }
    json_schema!({ "anyOf": [one, table_of(json!({ "join": { "type": "array", "items": part } }))] })
}

fn matcher() -> Schema {
    let (inner, text) = (json!({ "$ref": "#/definitions/Matcher" }), json!({ "type": "string" }));
    let keys = table_of(json!({
        "any": { "const": true },
        "one_of": { "type": "array", "items": inner },
        "glob": text,
        "regex": text,
        "under": text,
        "min": { "type": "number" },
        "max": { "type": "number" },
        "max_len": { "type": "integer" },
        "each": inner,
    }));
    json_schema!({ "anyOf": [{ "type": ["string", "number", "boolean", "array"] }, keys] })
}
