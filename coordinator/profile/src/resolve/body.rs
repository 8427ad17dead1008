//! Extra body fields, and the body of a custom API.

use common::plan::{CustomApi, JsonObject, reply_count_fields};
use serde_json::Value;

use crate::keys;
use crate::node::{Node, Result};
use crate::path::Segment;
use crate::sensitive::{holds_key, is_secret_field, redact_name};

/// Fields that we set, as JSON pointers, each with the key that an error points to.
const RESERVED_FIELDS: &[(&str, &[&str])] = &[
    ("model", &["/model"]),
    ("stream", &["/stream"]),
    ("prompt", &["/messages", "/prompt", "/input", "/contents"]),
    (
        "output_tokens",
        &[
            "/max_tokens",
            "/max_completion_tokens",
            "/max_output_tokens",
            "/max_new_tokens",
            "/n_predict",
            "/num_predict",
            "/options/num_predict",
            "/generationConfig/maxOutputTokens",
            "/generationConfig/max_output_tokens",
            "/generation_config/maxOutputTokens",
            "/generation_config/max_output_tokens",
        ],
    ),
];
/// We write the output limit inside these fields, so they must stay tables.
const TABLES: &[&str] = &["/options", "/generationConfig"];
const PLACEHOLDERS_IN_TEXT: [&str; 5] = [
    "{{prompt}}",
    "{{system}}",
    "{{model}}",
    common::SESSION_PLACEHOLDER,
    common::REQUEST_PLACEHOLDER,
];
const WHOLE_PLACEHOLDERS: [&str; 3] = ["{{messages}}", "{{max_tokens}}", "{{stream}}"];

/// A table, or JSON text, with no secret in it.
fn json(node: &Node) -> Result<Value> {
    let value = match node.value {
        Value::String(text) => serde_json::from_str(text)
            .map_err(|error| node.invalid(format_args!("is not valid JSON: {error}")))?,
        table => table.clone(),
    };
    each_string(&Node { value: &value, path: node.path.clone() }, &mut |field| {
        field.ensure(
            !is_secret(field, node),
            "looks like a secret, and a body is stored with the run: send it in `headers` or `query`",
        )
    })?;
    Ok(value)
}

fn is_secret(field: &Node, body: &Node) -> bool {
    let segments = field.path.0[body.path.0.len()..].iter().rev();
    let names: Vec<&str> = segments
        .filter_map(
            |segment| if let Segment::Key(key) = segment { Some(key.as_str()) } else { None },
        )
        .collect();
    // A JSON schema describes fields, such as a tool's `api_key`, and does not hold them.
    let is_schema = names.iter().any(|name| ["properties", "$defs"].contains(name));
    let is_named_secret = !is_schema && names.into_iter().any(is_secret_field);
    let mut placeholders = PLACEHOLDERS_IN_TEXT.iter().chain(&WHOLE_PLACEHOLDERS);
    let is_written = !field.str().is_empty() && placeholders.all(|known| field.str() != *known);
    is_named_secret && is_written || holds_key(field.key(), field.str())
}

fn each_string(node: &Node, visit: &mut impl FnMut(&Node) -> Result<()>) -> Result<()> {
    match node.value {
        Value::String(_) => visit(node),
        Value::Array(_) => node.items().iter().try_for_each(|item| each_string(item, visit)),
        _ => node.entries().try_for_each(|entry| each_string(&entry, visit)),
    }
}

pub fn extra_fields(node: &Node) -> Result<JsonObject> {
    let value = json(node)?;
    let body = Node { value: &value, path: node.path.clone() };
    let present = |pointers: &'static [&str]| {
        let at = |pointer: &&str| {
            pointer.split('/').skip(1).fold(body.clone(), |node, key| node.child(key))
        };
        pointers.iter().filter(|pointer| value.pointer(pointer).is_some()).map(at)
    };
    for (key, pointers) in RESERVED_FIELDS {
        if let Some(field) = present(pointers).next() {
            let problem = format_args!("cannot be set in `body`: use the `{key}` of a [[request]]");
            return Err(field.invalid(problem));
        }
    }
    let fields = value.as_object().ok_or_else(|| node.invalid("must be a JSON object"))?;
    for (parent, name, _) in reply_count_fields(fields) {
        let field = parent.map_or(body.clone(), |parent| body.child(parent)).child(name);
        field.ensure(field.value.is_u64(), "must be a whole number")?;
        field.whole(1..=10_000)?;
    }
    for field in present(TABLES) {
        field.ensure(field.value.is_object(), "must be a table")?;
    }
    Ok(fields.clone())
}

pub fn custom_api(node: &keys::Custom) -> Result<CustomApi> {
    let pointer = |node: &Node| {
        node.ensure(
            node.str().starts_with('/'),
            "must be a JSON pointer, such as \"/delta/text\"",
        )?;
        node.text()
    };
    Ok(CustomApi {
        template: template(node.template.require("the request's body, with {{prompt}} in it")?)?,
        framing: node.framing.read(Node::choice)?.unwrap_or_default(),
        text_pointer: pointer(node.text_pointer.require("a JSON pointer to the reply's text")?)?,
        input_tokens_pointer: node.input_tokens_pointer.read(pointer)?,
        output_tokens_pointer: node.output_tokens_pointer.read(pointer)?,
        error_pointer: node.error_pointer.read(pointer)?,
        done_pointer: node.done_pointer.read(pointer)?,
        done_marker: node.done_marker.read(Node::text)?,
    })
}

fn template(node: &Node) -> Result<Value> {
    let template = json(node)?;
    let mut has_prompt = false;
    each_string(&Node { value: &template, path: node.path.clone() }, &mut |field| {
        let text = field.str();
        has_prompt |= text.contains("{{prompt}}") || text == "{{messages}}";
        let rest = PLACEHOLDERS_IN_TEXT
            .iter()
            .fold(text.to_owned(), |rest, known| rest.replace(known, ""));
        if rest.contains("{{") && !WHOLE_PLACEHOLDERS.contains(&text) {
            return Err(field.error(format!(
                "`{}` has an unknown placeholder: text may hold {}, or be exactly {}",
                redact_name(field.key()),
                PLACEHOLDERS_IN_TEXT.join(", "),
                WHOLE_PLACEHOLDERS.join(", "),
            )));
        }
        Ok(())
    })?;
    node.ensure(has_prompt, "sends no prompt: put {{prompt}} or {{messages}} in it")?;
    Ok(template)
}
