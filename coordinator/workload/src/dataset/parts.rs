//! The parts that a row may have, and the names that they usually go by.

use std::collections::HashMap;

use common::plan;
use enum_map::{Enum, EnumMap};
use serde_json::Value;

use crate::files::same_name;

const MAX_REMEMBERED_NAMES: usize = 10_000;

#[derive(Clone, Copy, PartialEq, Enum)]
pub enum Part {
    /// An object that holds the request, as in a batch file or a gateway's log.
    Envelope,
    Prompt,
    System,
    /// Text that the prompt is about.
    Context,
    /// Text that follows the prompt.
    Input,
    Choices,
    /// Earlier messages, or pairs of a question and its answer.
    History,
    /// Several inputs for one instruction.
    Instances,
    Images,
    Limit,
    /// Milliseconds before a session's turn.
    Pause,
    Expected,
    Reply,
    ReplyTokens,
    Tools,
    /// An object of body fields.
    Extra,
    Setting,
    /// A setting with an everyday name, which is one only beside a prompt that has an API's name.
    BodySetting,
    /// What a log says about a request, and no API takes.
    Logged,
    /// What only tells rows apart, or is the profile's to decide.
    Label,
}

impl Part {
    /// The likeliest first, divided by spaces.
    fn names(self) -> &'static str {
        match self {
            Self::Envelope => "body params request payload request_body",
            Self::Prompt => {
                "messages conversations conversation contents gen_ai.input.messages prompt prompts \
                 question instruction query input inputs text text_input turns content message \
                 problem user_prompt human"
            }
            Self::System => "system system_prompt system_instruction system_message prefix",
            Self::Context => "context contexts passage passages document documents article",
            Self::Input => "instruction input",
            Self::Choices => "choices options",
            Self::History => "history chat_history",
            Self::Instances => "instances",
            Self::Images => "image images image_url image_urls image_path",
            Self::Limit => {
                "max_completion_tokens max_tokens max_output_tokens max_new_tokens output_tokens \
                 output_length output_tokens_count output_len"
            }
            Self::Pause => "delay",
            Self::Expected => {
                "expected expected_answer expected_output answer answers reference ground_truth \
                 target ideal completion output response"
            }
            Self::Reply => "completion output response assistant gen_ai.output.messages",
            Self::ReplyTokens => "completion_tokens",
            Self::Tools => "tools",
            Self::Extra => "extra extra_body",
            Self::Setting => {
                "tool_choice parallel_tool_calls functions response_format temperature top_p top_k \
                 min_p stop_sequences logit_bias top_logprobs frequency_penalty presence_penalty \
                 repetition_penalty reasoning_effort guided_json guided_regex guided_choice \
                 structured_outputs chat_template_kwargs continue_final_message \
                 add_generation_prompt ignore_eos min_tokens best_of keep_alive service_tier \
                 inference_geo cache_control cache_salt prompt_cache_key prompt_cache_retention \
                 prompt_cache_options web_search_options search_parameters enable_search \
                 generationConfig safetySettings toolConfig output_config performanceConfig \
                 encoding_format reasoning thinking options"
            }
            Self::BodySetting => {
                "stop n seed logprobs instructions speed verbosity modalities prediction suffix \
                 dimensions plugins"
            }
            Self::Logged => {
                "timestamp time ts created created_at start_time end_time usage latency latency_ms \
                 duration_ms status status_code session_id request_id trace_id category source"
            }
            Self::Label => "id custom_id method stream stream_options",
        }
    }

    /// Where it may be if no field has one of its names.
    pub fn paths(self) -> &'static [&'static str] {
        match self {
            Self::Prompt => &["attributes.gen_ai.input.messages", "attributes.gen_ai.prompt"],
            Self::System => &["attributes.gen_ai.system_instructions"],
            Self::Tools => &["attributes.gen_ai.tool.definitions"],
            Self::Reply => &["attributes.gen_ai.output.messages"],
            Self::Limit => &[
                "generationConfig.maxOutputTokens",
                "generation_config.max_output_tokens",
                "options.num_predict",
                "extra.max_completion_tokens",
                "extra.max_tokens",
                "attributes.gen_ai.request.max_tokens",
            ],
            Self::ReplyTokens => &[
                "usage.completion_tokens",
                "usage.output_tokens",
                "response.usage.completion_tokens",
                "response.usage.output_tokens",
                "attributes.gen_ai.usage.output_tokens",
            ],
            _ => &[],
        }
    }

    /// Some names mean one thing as an object, and another as text or a list.
    pub fn may_be(self, name: &str, value: &Value) -> bool {
        let is_object = value.is_object() || value.as_str().is_some_and(|it| it.starts_with('{'));
        match (self, name) {
            (Self::Envelope | Self::Extra, _) => is_object,
            (Self::Setting, "reasoning" | "thinking" | "options") => value.is_object(),
            (Self::Choices, "options") => value.is_array(),
            // A logged reply has choices too.
            (Self::Choices, _) => !value[0].is_object(),
            (Self::BodySetting, "seed") => !value.as_str().is_some_and(|it| it.contains(' ')),
            // Ollama's is a list of token ids.
            (Self::Context, _) => !value[0].is_number(),
            // Ollama's -1 means no limit.
            (Self::Limit, "options.num_predict") => value.is_u64(),
            _ => true,
        }
    }
}

/// The names and paths under which a request may hold its output limit.
pub fn limit_fields() -> impl Iterator<Item = &'static str> {
    Part::Limit.names().split_ascii_whitespace().chain(Part::Limit.paths().iter().copied())
}

/// How likely a name is for each part, from 0 for the likeliest.
pub type Ranks = EnumMap<Part, Option<u8>>;

/// The names of a file's fields.
pub struct Names {
    /// The profile's names or paths, which take the place of the usual ones.
    pub named: EnumMap<Part, Vec<String>>,
    ranks: HashMap<String, Ranks>,
}

impl Names {
    pub fn new(dataset: &plan::Dataset) -> Self {
        let named = EnumMap::from_fn(|part| match part {
            Part::Prompt => Vec::from_iter(dataset.prompt_column.clone()),
            Part::Expected => Vec::from_iter(dataset.expected_column.clone()),
            Part::System => Vec::from_iter(dataset.system_column.clone()),
            Part::Limit => Vec::from_iter(dataset.output_tokens_column.clone()),
            Part::Context => dataset.context_columns.clone(),
            _ => Vec::new(),
        });
        Self { named, ranks: HashMap::new() }
    }

    /// For the objects in a list of turns.
    pub fn of_turns() -> Self {
        let mut names = Self::new(&plan::Dataset::default());
        let usual = Part::Prompt.names().split_ascii_whitespace();
        names.named[Part::Prompt] = usual.chain(["texts", "user"]).map(String::from).collect();
        names
    }

    pub fn rank(&self, part: Part, name: &str) -> Option<u8> {
        // A setting goes into the body under its own name, so it must be spelt as APIs spell it.
        let is_exact = matches!(part, Part::BodySetting);
        let is_same = |known: &str| if is_exact { known == name } else { same_name(known, name) };
        let rank = match &self.named[part][..] {
            [] => part.names().split_ascii_whitespace().position(is_same),
            named => named.iter().map(String::as_str).position(is_same),
        };
        rank.map(|rank| rank as u8)
    }

    /// Remembers its answers, as nearly every row has the same names.
    pub fn ranks(&mut self, name: &str) -> Ranks {
        if let Some(ranks) = self.ranks.get(name) {
            return *ranks;
        }
        let ranks = EnumMap::from_fn(|part| self.rank(part, name));
        if self.ranks.len() < MAX_REMEMBERED_NAMES {
            self.ranks.insert(name.into(), ranks);
        }
        ranks
    }
}

/// A setting's name as APIs spell it, for a column such as `Temperature`.
pub fn setting_name(name: &str) -> &str {
    let mut known = Part::Setting.names().split_ascii_whitespace();
    known.find(|known| same_name(known, name)).unwrap_or(name)
}
