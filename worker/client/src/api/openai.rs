//! The replies of OpenAI's chat and completions APIs, and of the servers that copy them.

use common::ServerTimes;
use common::plan::JsonObject;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::billing::{self, Details};
use super::dialect::{RouteSettings, count};
use crate::transcript::{CallHeader, TextKind, Transcript, reported_time, string_of};

#[derive(Deserialize)]
struct Chunk<'a> {
    #[serde(borrow)]
    choices: Option<Vec<Choice<'a>>>,
    usage: Option<Box<TokenUsage>>,
    service_tier: Option<Value>,
    error: Option<&'a RawValue>,
    /// Older vLLM and SGLang mark an error by this alone.
    object: Option<&'a RawValue>,
    x_groq: Option<Groq<'a>>,
    timings: Option<&'a RawValue>,
    metrics: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Groq<'a> {
    usage: Option<Box<TokenUsage>>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Choice<'a> {
    index: Option<u32>,
    #[serde(borrow)]
    delta: Option<Message<'a>>,
    message: Option<Message<'a>>,
    text: Option<&'a RawValue>,
    finish_reason: Option<String>,
    /// OpenRouter's. LiteLLM has it in the next field.
    native_finish_reason: Option<&'a RawValue>,
    provider_specific_fields: Option<&'a RawValue>,
    error: Option<&'a RawValue>,
}

impl Choice<'_> {
    fn read_finish(&self, index: u32, transcript: &mut Transcript) {
        let Some(reason) = &self.finish_reason else { return };
        transcript.finish(index, Some(reason));
        let native = self.native_finish_reason.or(self.provider_specific_fields);
        let native: Value =
            native.and_then(|json| serde_json::from_str(json.get()).ok()).unwrap_or_default();
        if let Some(reason) = native.as_str().or(native["native_finish_reason"].as_str()) {
            transcript.native_finish(index, reason);
        }
    }
}

#[derive(Deserialize)]
struct Message<'a> {
    #[serde(borrow)]
    content: Option<&'a RawValue>,
    reasoning: Option<&'a RawValue>,
    reasoning_content: Option<&'a RawValue>,
    refusal: Option<&'a RawValue>,
    tool_calls: Option<Vec<ToolCall<'a>>>,
    function_call: Option<Function<'a>>,
}

#[derive(Deserialize)]
pub struct ToolCall<'a> {
    #[serde(borrow)]
    function: Option<Function<'a>>,
    custom: Option<Function<'a>>,
    index: Option<&'a RawValue>,
    id: Option<&'a RawValue>,
    /// Where Gemini puts its signature.
    extra_content: Option<Value>,
}

impl ToolCall<'_> {
    pub fn read(&self, choice: u32, transcript: &mut Transcript) {
        let function = self.function.as_ref().or(self.custom.as_ref());
        let extra = self.extra_content.as_ref();
        let signature = extra.and_then(|it| it["google"]["thought_signature"].as_str());
        let header = CallHeader {
            index: self.index.and_then(|index| index.get().parse().ok()),
            id: string_of(self.id),
            name: string_of(function.and_then(|function| function.name)),
            signature: signature.unwrap_or_default().into(),
            is_custom: self.function.is_none() && self.custom.is_some(),
        };
        transcript.turn_to_call(choice, header);
        if let Some(function) = function {
            transcript.tool_call(choice, function.name, function.arguments);
        }
    }
}

#[derive(Deserialize)]
struct Function<'a> {
    #[serde(borrow, alias = "input")]
    arguments: Option<&'a RawValue>,
    name: Option<&'a RawValue>,
}

/// Mistral's content is a list of these.
#[derive(Deserialize)]
struct Part<'a> {
    #[serde(borrow)]
    text: Option<&'a RawValue>,
    thinking: Option<Vec<Part<'a>>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct TokenUsage {
    prompt_tokens: Option<f64>,
    completion_tokens: Option<f64>,
    total_tokens: Option<f64>,
    prompt_tokens_details: Option<Details>,
    completion_tokens_details: Option<Details>,
    prompt_cache_hit_tokens: Option<f64>,
    /// SGLang's place for it.
    reasoning_tokens: Option<f64>,
    // Anthropic's, which gateways pass on.
    cache_creation_input_tokens: Option<f64>,
    cache_creation: Value,
    server_tool_use: Value,
    service_tier: Value,
    speed: Value,
    inference_geo: Value,
    iterations: Value,
    // OpenRouter's, Perplexity's and xAI's.
    cost: Value,
    cost_in_usd_ticks: Value,
    num_sources_used: Value,
    // Groq's, in seconds.
    queue_time: Option<f64>,
    prompt_time: Option<f64>,
    completion_time: Option<f64>,
    total_time: Option<f64>,
}

/// llama.cpp's `timings` and vLLM's `metrics`.
#[derive(Deserialize)]
struct Timings {
    queue_time_ms: Option<f64>,
    #[serde(alias = "time_to_first_token_ms")]
    prompt_ms: Option<f64>,
    #[serde(alias = "generation_time_ms")]
    predicted_ms: Option<f64>,
}

pub fn fixed_fields(settings: RouteSettings) -> JsonObject {
    let mut fields = JsonObject::new();
    fields.insert("model".into(), settings.model.into());
    fields.insert("stream".into(), settings.stream.into());
    // Null removes the field from a user's own body: OpenAI rejects it without a stream.
    let options = settings.stream.then(|| json!({ "include_usage": true }));
    fields.insert("stream_options".into(), options.into());
    fields
}

pub fn read_event(event: &str, transcript: &mut Transcript) -> serde_json::Result<()> {
    if event.trim_ascii() == "[DONE]" {
        // Some servers give no finish reason, but count the tokens of a reply that they finished.
        match transcript.has_current_usage() {
            true => transcript.end(),
            false => transcript.end_after_reason(),
        }
        return Ok(());
    }
    let chunk: Chunk = serde_json::from_str(event)?;
    let (groq_usage, groq_error) = chunk.x_groq.map_or((None, None), |x| (x.usage, x.error));
    transcript.error(chunk.error.or(groq_error));
    if chunk.object.is_some_and(|object| object.get() == r#""error""#) {
        transcript.fail_with(event);
    }
    for choice in chunk.choices.iter().flatten() {
        let index = choice.index.unwrap_or(0);
        transcript.error(choice.error);
        match choice.delta.as_ref().or(choice.message.as_ref()) {
            Some(message) => message.read(index, transcript)?,
            None => _ = transcript.text(index, TextKind::Answer, choice.text),
        }
        choice.read_finish(index, transcript);
    }
    if let Some(tier) = &chunk.service_tier {
        transcript.service(billing::service(tier, &Value::Null, &Value::Null));
    }
    if let Some(usage) = chunk.usage.or(groq_usage) {
        usage.read(transcript);
    }
    // These names are not the API's, so another server may mean something else by them.
    let timings = chunk.timings.or(chunk.metrics).map(RawValue::get);
    if let Some(Ok(timings)) = timings.map(serde_json::from_str::<Timings>) {
        transcript.times(ServerTimes {
            queue: reported_time(timings.queue_time_ms, 1e-3),
            prefill: reported_time(timings.prompt_ms, 1e-3),
            decode: reported_time(timings.predicted_ms, 1e-3),
            total: None,
        });
    }
    Ok(())
}

pub fn read_whole(body: &str, transcript: &mut Transcript) -> serde_json::Result<()> {
    read_event(body, transcript)?;
    // Ollama marks a reply that it gave up on by no finish reason and a usage of zeros.
    if transcript.has_text() && !transcript.has_zero_usage() {
        transcript.end();
    }
    Ok(())
}

impl Message<'_> {
    fn read(&self, choice: u32, transcript: &mut Transcript) -> serde_json::Result<()> {
        // Some servers send the same reasoning under both names.
        if !transcript.thought(choice, "reasoning_content", self.reasoning_content) {
            transcript.thought(choice, "reasoning", self.reasoning);
        }
        match self.content {
            Some(parts) if parts.get().starts_with('[') => {
                for part in serde_json::from_str::<Vec<Part>>(parts.get())? {
                    for thought in part.thinking.iter().flatten() {
                        transcript.text(choice, TextKind::Reasoning, thought.text);
                    }
                    transcript.text(choice, TextKind::Answer, part.text);
                }
            }
            text => _ = transcript.text(choice, TextKind::Answer, text),
        }
        transcript.text(choice, TextKind::Refusal, self.refusal);
        for call in self.tool_calls.iter().flatten() {
            call.read(choice, transcript);
        }
        if let Some(call) = &self.function_call {
            let name = string_of(call.name);
            transcript
                .turn_to_call(choice, CallHeader { index: Some(0), name, ..Default::default() });
            transcript.tool_call(choice, call.name, call.arguments);
        }
        Ok(())
    }
}

impl TokenUsage {
    pub fn input(&self) -> u64 {
        count(self.prompt_tokens.or(self.total_tokens))
    }

    fn read(self, transcript: &mut Transcript) {
        let of_input = self.prompt_tokens_details.unwrap_or_default();
        let of_output = self.completion_tokens_details.unwrap_or_default();
        let mut usage = Details::usage(&of_input, &of_output);
        let completion = count(self.completion_tokens);
        // xAI and Gemini leave reasoning out of the completion count, but not out of the total.
        let beyond_input = self.prompt_tokens.zip(self.total_tokens).map(|(part, all)| all - part);
        usage.input = count(self.prompt_tokens);
        usage.output = completion.max(count(beyond_input));
        let only_in_total = self.completion_tokens.map_or(0, |_| usage.output - completion);
        usage.reasoning =
            count(of_output.reasoning_tokens.or(self.reasoning_tokens)).max(only_in_total);
        usage.cached = count(of_input.cached_tokens.or(self.prompt_cache_hit_tokens));
        usage.cache_write = usage.cache_write.max(count(self.cache_creation_input_tokens));
        billing::read_cache_lifetimes(&self.cache_creation, &mut usage);
        let mut iterations = self.iterations.as_array().into_iter().flatten();
        usage.used_paid_tool |= billing::counts_paid_tool(&self.server_tool_use)
            || billing::is_positive(&self.num_sources_used)
            || iterations.any(|iteration| iteration["type"] == billing::ADVISOR);
        usage.stated_cost = billing::stated_cost(&self.cost, &self.cost_in_usd_ticks);
        transcript.usage(usage);
        transcript.service(billing::service(&self.service_tier, &self.speed, &self.inference_geo));
        let with_queue = self.total_time.map(|time| time + self.queue_time.unwrap_or(0.0));
        transcript.times(ServerTimes {
            queue: reported_time(self.queue_time, 1.0),
            prefill: reported_time(self.prompt_time, 1.0),
            decode: reported_time(self.completion_time, 1.0),
            total: reported_time(with_queue, 1.0),
        });
    }
}
