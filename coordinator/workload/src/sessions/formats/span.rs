//! One OpenTelemetry span, in OTLP's JSON or flattened, and the call that it records.

use common::Micros;
use common::plan::JsonObject;
use proto::conversation::Entry;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::chat;
use crate::files::{NumberFormat, embedded, has_content, plain_text};
use crate::sessions::content;
use crate::sessions::error::RowError;
use crate::sessions::record::Record;
use crate::sessions::tree::Call;
use crate::sessions::writer::Writer;
use crate::trace::TimeParser;

const GENERATING: [&str; 4] = ["chat", "text_completion", "generate_content", "completion"];
/// Their spans may carry messages or usage too, but they generate no reply of their own.
const NOT_GENERATING: [&str; 6] =
    ["invoke_agent", "create_agent", "invoke_workflow", "execute_tool", "embeddings", "retrieval"];
const INPUT_TOKENS: [&str; 2] = ["gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens"];
const OUTPUT_TOKENS: [&str; 2] = ["gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens"];
const MESSAGES: &str = "gen_ai.input.messages";
/// Older instrumentations write `gen_ai.prompt.0.role` and so on.
const PROMPT: &str = "gen_ai.prompt";

#[derive(Serialize, Deserialize)]
pub struct Span {
    pub trace: String,
    pub id: String,
    pub parent: String,
    pub time: common::Span,
    pub has_failed: bool,
    attributes: JsonObject,
}

fn first<'a>(span: &'a Value, pointers: &[&str]) -> &'a Value {
    let mut found = pointers.iter().filter_map(|pointer| span.pointer(pointer));
    found.find(|value| has_content(value)).unwrap_or(&Value::Null)
}

/// OTLP's list of keys and typed values, as plain JSON.
fn object_of(pairs: &Value) -> JsonObject {
    let pairs = pairs.as_array().into_iter().flatten();
    pairs.map(|pair| (plain_text(&pair["key"]), untyped(&pair["value"]))).collect()
}

fn untyped(value: &Value) -> Value {
    let typed = value.as_object().and_then(|it| it.iter().find(|(_, value)| !value.is_null()));
    match typed {
        Some((kind, list)) if kind.starts_with("array") => {
            list["values"].as_array().into_iter().flatten().map(untyped).collect()
        }
        Some((kind, list)) if kind.starts_with("kvlist") => object_of(&list["values"]).into(),
        Some((_, plain)) => plain.clone(),
        None if value.is_object() => Value::Null,
        None => value.clone(),
    }
}

fn time(span: &Value, name: &'static str, in_nanos: [&str; 2]) -> Result<Option<Micros>, RowError> {
    let (value, unit_us) = match first(span, &in_nanos) {
        Value::Null => (&span[name], None),
        nanos => (nanos, Some(1e-3)),
    };
    let mut parser = TimeParser::new(unit_us, Some(1e6), None, NumberFormat::POINT);
    let wrong = |found| RowError::Wrong { name, wanted: "an ISO 8601 or Unix time", found };
    let read = |text: String| {
        let micros = parser.read(text.trim()).ok().and_then(|micros| micros.try_into().ok());
        micros.map(Micros).ok_or_else(|| wrong(text))
    };
    has_content(value).then(|| plain_text(value)).map(read).transpose()
}

impl Span {
    pub fn new(mut span: Value) -> Result<Self, RowError> {
        let attributes = match span.get_mut("attributes").map(Value::take) {
            Some(pairs @ Value::Array(_)) => object_of(&pairs),
            Some(attributes) if has_content(&attributes) => Record::of("attributes", attributes)?.0,
            _ => JsonObject::new(),
        };
        let text = |pointers: &[&str]| plain_text(first(&span, pointers));
        let status = text(&["/status/code", "/status/status_code", "/status_code"]).to_lowercase();
        let mut own = Self {
            trace: text(&["/traceId", "/trace_id", "/context/trace_id"]),
            id: text(&["/spanId", "/span_id", "/context/span_id"]),
            parent: text(&["/parentSpanId", "/parent_span_id", "/parent_id"]),
            time: common::Span::default(),
            has_failed: status == "2" || status.ends_with("error"),
            attributes: attributes.into_iter().filter(|(_, value)| has_content(value)).collect(),
        };
        if own.is_call() {
            let from = time(&span, "start_time", ["/startTimeUnixNano", "/start_time_unix_nano"])?;
            let until = time(&span, "end_time", ["/endTimeUnixNano", "/end_time_unix_nano"])?;
            let from = from.ok_or(RowError::Missing("start_time"))?;
            own.time = common::Span { from, until: until.unwrap_or(from).max(from) };
        }
        Ok(own)
    }

    pub fn conversation(&self) -> Option<String> {
        let names = ["gen_ai.conversation.id", "session.id"];
        names.iter().find_map(|name| self.attributes.get(*name)).map(plain_text)
    }

    pub fn is_call(&self) -> bool {
        let is_input = |name: &String| {
            name == MESSAGES || name.starts_with(PROMPT) || OUTPUT_TOKENS.contains(&&**name)
        };
        let operation = self.attributes.get("gen_ai.operation.name").map(plain_text);
        let operation = operation.unwrap_or_default().trim().to_lowercase();
        GENERATING.contains(&&*operation)
            || (!NOT_GENERATING.contains(&&*operation) && self.attributes.keys().any(is_input))
    }

    /// Fills in the call's output length and tools, and gives its prompt.
    pub fn request(self, call: &mut Call, writer: &mut Writer) -> Result<Option<Prompt>, RowError> {
        let mut fields = Record(self.attributes);
        let mut tokens = |[name, other]: [&'static str; 2]| {
            Ok::<_, RowError>(fields.tokens(name)?.or(fields.tokens(other)?))
        };
        let (input_tokens, output_tokens) = (tokens(INPUT_TOKENS)?, tokens(OUTPUT_TOKENS)?);
        let limit = fields.tokens("gen_ai.request.max_tokens")?;
        call.output_tokens = output_tokens.or_else(|| reply_tokens(&mut fields)).or(limit);

        let mut messages = fields.list(MESSAGES)?;
        if messages.is_empty() {
            messages = older_messages(&mut fields);
        }
        let prompt = if messages.is_empty() {
            input_tokens.map(Prompt::Tokens)
        } else {
            let system = fields.take("gen_ai.system_instructions").map(system_message);
            let is_there = messages[0]["role"] == "system";
            messages.splice(..0, system.filter(|_| !is_there));
            let tools = fields.list("gen_ai.tool.definitions")?;
            content::set_extras(call, tools, Record::default(), writer)?;
            Some(Prompt::Messages(content::entries(messages, writer)?))
        };
        // The rest describe the reply, or where the call was made.
        let sent =
            ["gen_ai.request.", PROMPT, "gen_ai.system_instructions", "gen_ai.tool.definitions"];
        fields.0.retain(|name, _| sent.iter().any(|start| name.starts_with(start)));
        writer.notes.left_over(&fields);
        Ok(prompt)
    }
}

pub enum Prompt {
    Messages(Vec<Entry>),
    /// Instrumentations leave the content out unless they are asked for it.
    Tokens(u32),
}

/// The instructions are a list of parts, that list's JSON, or plain text.
fn system_message(instructions: Value) -> Value {
    let parts = instructions.as_str().and_then(embedded).filter(Value::is_array);
    json!({"role": "system", "content": chat::text_of(&parts.unwrap_or(instructions))})
}

fn older_messages(fields: &mut Record) -> Vec<Value> {
    if let Some(prompt) = fields.text(PROMPT) {
        let as_text = || vec![json!({"role": "user", "content": prompt})];
        return serde_json::from_str(&prompt).unwrap_or_else(|_| as_text());
    }
    let numbered = (0..).map_while(|number| {
        let [role, content] =
            ["role", "content"].map(|it| fields.text(&format!("{PROMPT}.{number}.{it}")));
        (role.is_some() || content.is_some()).then_some((role, content))
    });
    let message = |(role, content): (Option<String>, Option<String>)| {
        Some(json!({"role": role.unwrap_or("user".into()), "content": content?}))
    };
    numbered.filter_map(message).collect()
}

/// From the reply's text, where no usage was recorded.
fn reply_tokens(fields: &mut Record) -> Option<u32> {
    let messages = fields.take("gen_ai.output.messages");
    let entries = messages.and_then(|messages| chat::entries_of(&messages, &mut |_| ()));
    entries.as_ref().and_then(|entries| entries.first()).map(chat::reply_tokens).or_else(|| {
        let text =
            fields.text("gen_ai.output.text").or(fields.text("gen_ai.completion.0.content"))?;
        Some(chat::reply_tokens(&Entry { text, ..Entry::default() }))
    })
}
