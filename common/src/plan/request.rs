//! The kinds of request in a workload.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{JsonObject, Slo};
use crate::id::indexed_by;
use crate::{Credential, HubDataset, Micros, Price, RequestTypeId, Share};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RequestType {
    pub name: String,
    pub weight: f64,
    pub input: Input,
    /// The output limit, unless a trace or dataset row has its own.
    pub output_tokens: Distribution,
    /// False wherever one of the endpoints cannot stream.
    pub stream: bool,
    pub exact_output: bool,
    pub system: Option<String>,
    /// How many turns a session has at most. `None` is one, or as many as a dataset row holds.
    pub turns: Option<Distribution>,
    /// Microseconds from a reply to the session's next turn.
    pub think_time: Distribution,
    pub agent: Option<Agent>,
    pub images: Option<Images>,
    pub cancel: Option<Cancel>,
    pub checks: Checks,
    pub slo: Slo,

    // These take the place of the endpoint's, or add to them.
    pub model: Option<String>,
    pub price: Option<Price>,
    pub credentials: Vec<Credential>,
    pub headers: BTreeMap<String, String>,
    pub body: JsonObject,
}

indexed_by!(RequestTypeId => RequestType);

impl RequestType {
    pub fn dataset(&self) -> Option<&Dataset> {
        if let Input::Dataset(dataset) = &self.input { Some(dataset) } else { None }
    }

    /// Whether its `checks` are an objective of their own. An expected answer depends on the
    /// model's skill, so it implies none.
    pub fn implies_checks(&self, slo: &Slo) -> bool {
        let of_format = Checks { expected: false, ..self.checks.clone() };
        slo.min_goodput.is_none() && of_format != Checks::default()
    }
}

impl Default for RequestType {
    fn default() -> Self {
        Self {
            name: "default".into(),
            weight: 1.0,
            input: Input::Synthetic(Distribution::Fixed(128)),
            output_tokens: Distribution::Fixed(128),
            stream: true,
            exact_output: false,
            system: None,
            turns: None,
            think_time: Distribution::Fixed(0),
            agent: None,
            images: None,
            cancel: None,
            checks: Checks::default(),
            slo: Slo::default(),
            model: None,
            price: None,
            credentials: Vec::new(),
            headers: BTreeMap::new(),
            body: JsonObject::new(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Input {
    /// Generated text of this many tokens.
    Synthetic(Distribution),
    Prompt(String),
    Dataset(Dataset),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Dataset {
    /// A file, or a name such as `hf:owner/name`.
    pub path: PathBuf,
    pub hub: Option<Box<HubDataset>>,
    /// Only this many rows are read, from the start.
    pub max_rows: Option<u64>,
    /// The field, column or path with the prompt, where its name is not a usual one.
    pub prompt_column: Option<String>,
    pub expected_column: Option<String>,
    pub system_column: Option<String>,
    pub output_tokens_column: Option<String>,
    /// Texts that go before the prompt.
    pub context_columns: Vec<String>,
    /// Fields that are not read.
    pub skip_columns: Vec<String>,
    /// A chat's later turns carry its recorded replies, and not the server's.
    pub recorded_history: bool,
    /// A recorded reply's length is the output limit, as the profile states none.
    pub recorded_lengths: bool,
}

/// Whole numbers: tokens, turns or microseconds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Distribution {
    Fixed(u64),
    Uniform {
        min: u64,
        max: u64,
    },
    /// Cut off at `min` and `max`, so that the worst case is known.
    Normal {
        mean: f64,
        stddev: f64,
        min: u64,
        max: u64,
    },
}

impl Default for Distribution {
    fn default() -> Self {
        Self::Fixed(0)
    }
}

impl Distribution {
    pub fn largest(self) -> u64 {
        match self {
            Self::Fixed(max) | Self::Uniform { max, .. } | Self::Normal { max, .. } => max,
        }
    }

    pub fn mean(self) -> f64 {
        match self {
            Self::Fixed(value) => value as f64,
            Self::Uniform { min, max } => (min + max) as f64 / 2.0,
            Self::Normal { mean, .. } => mean,
        }
    }
}

/// A session in which each call brings the result of a tool, after the time that the tool took.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Agent {
    /// Its own calls, the first included.
    pub steps: Distribution,
    /// In microseconds.
    pub tool_time: Distribution,
    pub tool_result_tokens: Distribution,
    /// They start together after one of its steps, and its next step waits for them all.
    pub subagents: Distribution,
    pub subagent_steps: Distribution,
}

impl Default for Agent {
    fn default() -> Self {
        Self {
            steps: Distribution::Uniform { min: 5, max: 40 },
            tool_time: Distribution::Fixed(Micros::from_secs(2).0),
            tool_result_tokens: Distribution::Fixed(800),
            subagents: Distribution::Fixed(0),
            subagent_steps: Distribution::Uniform { min: 3, max: 10 },
        }
    }
}

/// Synthetic images, sent with a session's first turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Images {
    pub count: u32,
    pub width: u32,
    pub height: u32,
}

impl Images {
    /// The most that one request's images may come to. Providers take about half of this.
    pub const MAX_BYTES: u64 = 64 << 20;

    /// What they add to a request: a bit for each pixel, in base64.
    pub fn bytes(self) -> u64 {
        u64::from(self.count) * (u64::from(self.width).div_ceil(8) + 1) * u64::from(self.height) * 4
            / 3
    }
}

/// Clients that hang up mid-stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cancel {
    pub share: Share,
    pub after: CancelAfter,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CancelAfter {
    Time(Micros),
    TextEvents(u32),
}

/// What an answer must be like to count toward goodput.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Checks {
    pub contains: Vec<String>,
    pub regex: Option<String>,
    pub json: bool,
    /// It contains the dataset row's expected answer.
    pub expected: bool,
}

/// Objects merge field by field, null removes a field, and any other value replaces it.
/// A value that `is_kept` can only be added to.
pub fn merge(fields: &mut JsonObject, patch: &JsonObject, is_kept: fn(&Value) -> bool) {
    for (name, new) in patch {
        match (fields.get_mut(name), new) {
            (Some(Value::Object(old)), Value::Object(new)) => merge(old, new, is_kept),
            (Some(old), _) if is_kept(old) => {}
            (_, Value::Null) => _ = fields.shift_remove(name),
            _ => _ = fields.insert(name.clone(), new.clone()),
        }
    }
}

/// The fields of a body that ask for several replies, each with the object it is nested in.
pub fn reply_count_fields(
    fields: &JsonObject,
) -> impl Iterator<Item = (Option<&'static str>, &'static str, &Value)> {
    const NAMES: [&str; 5] = ["n", "best_of", "n_cmpl", "candidateCount", "candidate_count"];
    let nested = ["generationConfig", "generation_config"]
        .into_iter()
        .filter_map(|parent| Some((Some(parent), fields.get(parent)?.as_object()?)));
    nested.chain([(None, fields)]).flat_map(|(parent, fields)| {
        NAMES.into_iter().filter_map(move |name| Some((parent, name, fields.get(name)?)))
    })
}

/// How many replies a body asks for, each of which may reach the output limit.
pub fn reply_count(fields: &JsonObject) -> u64 {
    let counts = reply_count_fields(fields).filter_map(|(.., count)| positive_number(count));
    // A list of numbers is one prompt, as token ids.
    let batch = fields.get("prompt").and_then(Value::as_array);
    let prompts = batch.map_or(1, |batch| batch.iter().filter(|item| !item.is_number()).count());
    counts.max().unwrap_or(1).saturating_mul(prompts.max(1) as u64)
}

/// Servers also take `4.0` and `"4"` for 4.
pub fn positive_number(value: &Value) -> Option<u64> {
    let number = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok())?;
    (number > 0.0).then(|| number.ceil() as u64)
}
