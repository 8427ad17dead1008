//! Tool definitions.

use serde_json::{Value, json};

use crate::files::embedded;

/// A list of functions, or its JSON text, in the form of OpenAI's chat API. `None` if it has any
/// other kind of tool, or a setting that only one API knows.
pub fn tools_json(tools: &Value) -> Option<String> {
    if let Some(json) = tools.as_str() {
        return tools_json(&embedded(json)?);
    }
    let tools = tools.as_array()?.iter().map(in_chat_form).collect::<Option<Value>>()?;
    Some(tools.to_string())
}

fn in_chat_form(tool: &Value) -> Option<Value> {
    if tool["function"].is_object() {
        return Some(tool.clone());
    }
    let mut function = json!({"name": tool["name"].as_str()?});
    for (name, value) in tool.as_object()?.iter().filter(|(_, value)| !value.is_null()) {
        match name.as_str() {
            "type" if value == "function" || value == "custom" => {}
            "name" | "description" | "strict" => function[name] = value.clone(),
            "parameters" | "input_schema" => function["parameters"] = value.clone(),
            _ => return None,
        }
    }
    Some(json!({"type": "function", "function": function}))
}
