//! The profile's JSON Schema, for editors.

use serde_json::{Map, Value, json};

use crate::keys::Profile;
use crate::kind::Kind;
use crate::table::Declared;

pub fn json_schema() -> String {
    let mut schema = schema_of(Profile::KIND);
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = "tokenstorm profile".into();
    format!("{schema:#}\n")
}

fn schema_of(kind: Kind) -> Value {
    let text_or_zero =
        |pattern| json!({ "anyOf": [{ "type": "string", "pattern": pattern }, { "const": 0 }] });
    match kind {
        Kind::Text => json!({ "type": "string" }),
        Kind::Scalar => json!({ "type": ["string", "integer", "boolean"] }),
        Kind::Flag => json!({ "type": "boolean" }),
        Kind::Whole => json!({ "type": "integer", "minimum": 0 }),
        Kind::Number => json!({ "type": "number", "minimum": 0 }),
        Kind::Time => text_or_zero("^(never|0|[0-9].*[a-z])$"),
        Kind::Percent => text_or_zero("^[0-9.]+ ?%$"),
        Kind::Choice(choices) => json!({ "enum": choices }),
        Kind::Table(keys) => {
            let properties = keys().into_iter().map(|key| {
                let mut schema = schema_of(key.kind);
                schema["description"] = key.help.into();
                (key.name.to_owned(), schema)
            });
            let properties: Map<_, _> = properties.collect();
            json!({ "type": "object", "properties": properties, "additionalProperties": false })
        }
        // An unquoted p99.9 is the key 9 in a table p99.
        Kind::Percentiles => json!({
            "type": "object",
            "patternProperties": {
                "^p[0-9.]+$": schema_of(Kind::Either(&[Kind::Time, Kind::Map(&Kind::Time, 20)])),
            },
            "additionalProperties": false,
        }),
        Kind::Map(value, max) => {
            json!({ "type": "object", "additionalProperties": schema_of(*value), "maxProperties": max })
        }
        Kind::List(item, max) => {
            let item = schema_of(*item);
            json!({ "anyOf": [{ "type": "array", "items": item, "maxItems": max }, item] })
        }
        Kind::Either(kinds) => {
            json!({ "anyOf": kinds.iter().copied().map(schema_of).collect::<Vec<_>>() })
        }
        Kind::Any => json!({}),
    }
}
