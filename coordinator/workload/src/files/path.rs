//! Paths into a row: `usage.prompt_tokens`, `choices[0].text`, `messages[-1].content`, or a JSON
//! pointer.

use std::borrow::Cow;

use serde_json::Value;

const SEPARATORS: [char; 4] = ['.', '/', '[', ']'];

/// What is left of `path` below the field `name`, if it goes through that field. A name may itself
/// have dots in it, as OpenTelemetry's do.
pub fn below<'p>(path: &'p str, name: &str) -> Option<&'p str> {
    let bare = path.strip_prefix("$.").unwrap_or(path).trim_start_matches(SEPARATORS);
    let rest = path.strip_prefix(name).or_else(|| bare.strip_prefix(name))?;
    (rest.is_empty() || rest.starts_with(SEPARATORS)).then_some(rest)
}

/// The value at `path`. The path may lead into JSON that was saved as text, and into OTLP's lists
/// of attributes.
pub fn value_at<'v>(value: &'v Value, path: &str) -> Option<Cow<'v, Value>> {
    let steps = path.trim_start_matches(SEPARATORS);
    if steps.is_empty() {
        return (!value.is_null()).then_some(Cow::Borrowed(value));
    }
    let through = |(name, value): (&str, &'v Value)| value_at(value, below(path, name)?);
    match value {
        Value::Object(fields) => {
            fields.iter().map(|(name, value)| (&**name, value)).find_map(through)
        }
        Value::Array(items) => {
            let (index, rest) = steps.split_at(steps.find(SEPARATORS).unwrap_or(steps.len()));
            match index.parse::<isize>() {
                Ok(index @ 0..) => value_at(items.get(index as usize)?, rest),
                Ok(from_end) => value_at(&items[items.len().checked_add_signed(from_end)?], rest),
                Err(_) => items.iter().filter_map(attribute).find_map(through),
            }
        }
        Value::String(json) => Some(Cow::Owned(value_at(&embedded(json)?, path)?.into_owned())),
        _ => None,
    }
}

/// The named values that a path may go on to.
pub(super) fn children(value: Value) -> Vec<(String, Value)> {
    match value {
        Value::Object(fields) => fields.into_iter().collect(),
        Value::Array(items) => {
            let attributes = items.iter().map_while(attribute);
            attributes.map(|(name, value)| (name.into(), value.clone())).collect()
        }
        Value::String(json) => embedded(&json).map_or(Vec::new(), children),
        _ => Vec::new(),
    }
}

/// The list or object that a text spells out, if it does.
pub fn embedded(text: &str) -> Option<Value> {
    text.trim_start().starts_with(['{', '[']).then(|| serde_json::from_str(text).ok())?
}

/// Reads `{"key": "a", "value": {"intValue": "7"}}`.
fn attribute(item: &Value) -> Option<(&str, &Value)> {
    let value = item.get("value")?;
    let typed = ["stringValue", "intValue", "doubleValue", "boolValue"];
    let typed = typed.iter().find_map(|name| value.get(name));
    Some((item.get("key")?.as_str()?, typed.unwrap_or(value)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_spelling_of_a_path_finds_its_value() {
        let row = json!({
            "a": {"b.c": [1, {"d": 2}], "b": {"e": 3}, "none": null},
            "text": "{\"f\": [4]}",
            "attributes": [{"key": "gen_ai.g", "value": {"intValue": 5}}],
        });
        for (path, value) in [
            ("a.b.c[0]", Some(1)),
            ("a.b.c.1.d", Some(2)),
            ("$.a.b.c[-1].d", Some(2)),
            ("/a/b/e", Some(3)),
            ("text.f[0]", Some(4)),
            ("attributes.gen_ai.g", Some(5)),
            ("a.b.c[2]", None),
            ("a.b.c[-3]", None),
            ("a.none", None),
            ("ab.e", None),
        ] {
            assert_eq!(value_at(&row, path).as_deref(), value.map(Value::from).as_ref(), "{path}");
        }
    }
}
