//! The flags of a run with no profile. They are overrides, so they also work on top of one.

use std::path::Path;

use crate::document::Document;
use crate::error::Error;
use crate::keys::{Load, Profile};
use crate::loader::{Loaded, resolve};
use crate::node::Node;
use crate::overrides::set;
use crate::path::KeyPath;

const REQUESTS_PER_USER: f64 = 10.0;

#[derive(Clone, Debug, Default, clap::Args)]
pub struct Quick {
    /// The endpoint's base URL or full path, such as http://127.0.0.1:8000/v1
    #[arg(long)]
    pub url: Option<String>,
    /// The model to ask for
    #[arg(long)]
    pub model: Option<String>,
    /// The API that the endpoint speaks [default: openai-chat]
    #[arg(long, value_parser = <common::plan::Api as strum::VariantNames>::VARIANTS.to_vec())]
    pub api: Option<String>,
    /// The name of the environment variable that holds the API key
    #[arg(long, value_name = "VARIABLE")]
    pub api_key_env: Option<String>,
    /// Users, each sending its next request when its last one ends [default: 1]
    #[arg(long, value_name = "USERS")]
    pub concurrency: Option<u32>,
    /// Requests a second, sent whether or not earlier ones have ended; in place of --concurrency
    #[arg(long, value_name = "PER_SECOND")]
    pub rate: Option<String>,
    /// End after this many requests [default: 10 for each user, or 10 seconds' worth of --rate]
    #[arg(long, value_name = "COUNT")]
    pub requests: Option<u64>,
    /// End after this long, such as 90s or 10m
    #[arg(long, value_name = "TIME")]
    pub duration: Option<String>,
    /// Send the load for this long first, without measuring it
    #[arg(long, value_name = "TIME")]
    pub warmup: Option<String>,
    /// The longest that a request may take [default: 10m]
    #[arg(long, value_name = "TIME")]
    pub timeout: Option<String>,
    /// The length of each generated prompt: 200, or '{min=50,max=150}' [default: 128]
    #[arg(long, value_name = "TOKENS")]
    pub input_tokens: Option<String>,
    /// The limit on each reply: 200, or '{min=50,max=150}' [default: 128]
    #[arg(long, value_name = "TOKENS")]
    pub output_tokens: Option<String>,
    /// Send this prompt in place of generated ones
    #[arg(long, value_name = "TEXT")]
    pub prompt: Option<String>,
    /// Ask for whole replies, which have no time to first token
    #[arg(long)]
    pub no_stream: bool,
    /// US dollars per million input tokens
    #[arg(long, value_name = "USD")]
    pub price_input: Option<f64>,
    /// US dollars per million output tokens
    #[arg(long, value_name = "USD")]
    pub price_output: Option<f64>,
    /// The most that the run may spend, in US dollars, or "unlimited"
    #[arg(long, value_name = "USD")]
    pub max_spend: Option<String>,
    /// Fixes the schedule and the lengths [default: drawn and recorded]
    #[arg(long)]
    pub seed: Option<u64>,
}

impl Quick {
    /// Each flag with its key, and its value if it was given.
    fn settings(&self) -> [(&'static str, KeyPath, Option<String>); 18] {
        let Profile { endpoint, load, request, budget, seed, .. } = Profile::empty();
        let (endpoint, request) = (endpoint.single(), request.wildcard());
        let account = &endpoint.target.account;
        let path = |key: &Node| key.path.clone();
        let quoted =
            |text: &Option<String>| text.clone().map(|text| toml::Value::from(text).to_string());
        let decimal = |number: Option<f64>| number.map(|number| format!("{number:?}"));
        [
            ("--url", path(&endpoint.target.url), quoted(&self.url)),
            ("--model", path(&account.model), quoted(&self.model)),
            ("--api", path(&endpoint.api), quoted(&self.api)),
            ("--api-key-env", path(&account.api_key_env), quoted(&self.api_key_env)),
            ("--price-input", path(&account.price.rates.input), decimal(self.price_input)),
            ("--price-output", path(&account.price.rates.output), decimal(self.price_output)),
            (
                "--concurrency",
                path(&load.level.concurrency),
                self.concurrency.map(|users| users.to_string()),
            ),
            ("--rate", path(&load.level.rate), self.rate.clone()),
            ("--requests", path(&load.requests), self.requests.map(|count| count.to_string())),
            ("--duration", path(&load.duration), self.duration.clone()),
            ("--warmup", path(&load.warmup), self.warmup.clone()),
            ("--timeout", path(&load.timeout), self.timeout.clone()),
            ("--input-tokens", path(&request.input_tokens), self.input_tokens.clone()),
            ("--output-tokens", path(&request.output_tokens), self.output_tokens.clone()),
            ("--prompt", path(&request.prompt), quoted(&self.prompt)),
            ("--no-stream", path(&request.stream), self.no_stream.then(|| "false".into())),
            ("--max-spend", path(&budget.max_spend), self.max_spend.clone()),
            ("--seed", path(&seed), self.seed.map(|seed| seed.to_string())),
        ]
    }

    fn assignments(&self) -> impl Iterator<Item = (&'static str, String)> {
        let settings = self.settings().into_iter();
        settings.filter_map(|(flag, key, value)| Some((flag, format!("{key}={}", value?))))
    }

    /// The flags that were given, as `--set` takes them.
    pub fn overrides(&self) -> Vec<String> {
        self.assignments().map(|(_, assignment)| assignment).collect()
    }

    /// Rewords a message about keys into one about flags.
    fn reword(&self, error: &Error) -> Error {
        let message = error.to_string();
        if message.starts_with("--set") {
            return Error::new(message);
        }
        // A message that starts with its key needs no flag before it.
        let message = message
            .split_once(": `")
            .filter(|(source, _)| !source.contains(' '))
            .map_or(message.clone(), |(_, rest)| format!("`{rest}"));
        let message = message.replace("`price`", "--price-input and --price-output");
        Error::new(self.settings().iter().fold(message, |message, (flag, key, _)| {
            message.replace(&format!("`{}`", key.last_key()), flag)
        }))
    }
}

/// A plan from flags alone. Paths in `overrides` are relative to the working directory.
pub fn quick(flags: &Quick, overrides: &[String], drawn_seed: u64) -> Result<Loaded, Error> {
    let mut document = Document::parse("", "")?;
    for (flag, assignment) in flags.assignments() {
        set(&mut document, &assignment, Some(flag))?;
    }
    for assignment in overrides {
        set(&mut document, assignment, None)?;
    }
    for assignment in defaults(&Profile::of(&document.root).load) {
        set(&mut document, &assignment, None)?;
    }
    resolve(document, Path::new(""), drawn_seed).map_err(|error| flags.reword(&error))
}

/// Overrides that give the load a level and an end, where it has none.
fn defaults(load: &Load) -> Vec<String> {
    let mut defaults = Vec::new();
    if load.stage.node.is_set() || load.trace.is_set() {
        return defaults;
    }
    let (rate, concurrency) = (&load.level.rate, &load.level.concurrency);
    if !rate.is_set() && !concurrency.is_set() {
        defaults.push(format!("{}=1", concurrency.path));
    }
    if !load.duration.is_set() && !load.requests.is_set() {
        // A bad level is reported when the plan is resolved.
        let level = concurrency.value.as_f64().or(rate.rate_per_s().ok());
        let requests = (level.unwrap_or(1.0).max(1.0) * REQUESTS_PER_USER).ceil();
        defaults.push(format!("{}={requests}", load.requests.path));
    }
    defaults
}
