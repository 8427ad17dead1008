//! The kinds of request in a workload.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{JsonObject, Slo};
use crate::{Credential, Micros, Price, Share};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RequestType {
    pub name: String,
    pub weight: f64,
    pub input: Input,
    /// The output limit, unless a trace or dataset row has its own.
    pub output_tokens: Distribution,
    pub stream: bool,
    pub exact_output: bool,
    pub system: Option<String>,
    /// How many turns a session has at most. `None` is one, or as many as a dataset row holds.
    pub turns: Option<Distribution>,
    /// Microseconds from a reply to the session's next turn.
    pub think_time: Distribution,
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

impl RequestType {
    /// Whether a server adds the same tokens to a prompt of either type.
    pub fn is_framed_like(&self, other: &Self) -> bool {
        (&self.model, &self.system, &self.body, self.images)
            == (&other.model, &other.system, &other.body, other.images)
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

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Dataset {
    pub path: PathBuf,
    /// The field or column with the prompt, where its name is not a usual one.
    pub prompt_column: Option<String>,
    pub expected_column: Option<String>,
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

/// Synthetic images, sent with a session's first turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Images {
    pub count: u32,
    pub width: u32,
    pub height: u32,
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
