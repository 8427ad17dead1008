//! Extra body fields, and the body of a custom API.

use common::plan::{CustomApi, JsonObject, reply_count_fields};
use serde_json::Value;

use crate::node::{Node, Result, Step};
use crate::sensitive::{holds_key, is_secret_field, quotable};

/// Fields that we set, as JSON pointers, each with the key that sets it.
const OURS: &[(&str, &[&str])] = &[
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
/// Fields that we add to, so that anything but a table would replace the output limit.
const TABLES: &[&str] = &["/options", "/generationConfig"];
const PLACEHOLDERS_IN_TEXT: [&str; 3] = ["{{prompt}}", "{{system}}", "{{model}}"];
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
    let steps = field.path.0[body.path.0.len()..].iter().rev();
    let names: Vec<&str> = steps
        .filter_map(|step| if let Step::Key(key) = step { Some(key.as_str()) } else { None })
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
            pointer.split('/').skip(1).fold(body.clone(), |node, key| node.at(key))
        };
        pointers.iter().filter(|pointer| value.pointer(pointer).is_some()).map(at)
    };
    for (key, pointers) in OURS {
        if let Some(field) = present(pointers).next() {
            let complaint =
                format_args!("cannot be set in `body`: use the `{key}` of a [[request]]");
            return Err(field.invalid(complaint));
        }
    }
    let fields = value.as_object().ok_or_else(|| node.invalid("must be a JSON object"))?;
    for (parent, name, _) in reply_count_fields(fields) {
        let field = parent.map_or(body.clone(), |parent| body.at(parent)).at(name);
        field.ensure(field.value.is_u64(), "must be a whole number")?;
        field.whole(1..=10_000)?;
    }
    for field in present(TABLES) {
        field.ensure(field.value.is_object(), "must be a table")?;
    }
    Ok(fields.clone())
}

pub fn custom_api(node: &Node) -> Result<CustomApi> {
    let pointer = |node: &Node| {
        node.ensure(
            node.str().starts_with('/'),
            "must be a JSON pointer, such as \"/delta/text\"",
        )?;
        node.text()
    };
    Ok(CustomApi {
        template: template(
            &node.require("template", "the request's body, with {{prompt}} in it")?,
        )?,
        framing: node.read("framing", Node::choice)?.unwrap_or_default(),
        text_pointer: pointer(
            &node.require("text_pointer", "a JSON pointer to the reply's text")?,
        )?,
        input_tokens_pointer: node.read("input_tokens_pointer", pointer)?,
        output_tokens_pointer: node.read("output_tokens_pointer", pointer)?,
        error_pointer: node.read("error_pointer", pointer)?,
        done_pointer: node.read("done_pointer", pointer)?,
        done_marker: node.read("done_marker", Node::text)?,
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
            return Err(field.fault(format!(
                "`{}` has an unknown placeholder: text may hold {}, or be exactly {}",
                quotable(field.key()),
                PLACEHOLDERS_IN_TEXT.join(", "),
                WHOLE_PLACEHOLDERS.join(", "),
            )));
        }
        Ok(())
    })?;
    node.ensure(has_prompt, "sends no prompt: put {{prompt}} or {{messages}} in it")?;
    Ok(template)
}
