//! The flags of a run with no profile. They are overrides, so they also work on top of one.

use std::path::Path;

use crate::Loaded;
use crate::document::Document;
use crate::error::Error;
use crate::node::Node;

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
    fn settings(&self) -> [(&'static str, &'static str, Option<String>); 18] {
        let quoted =
            |text: &Option<String>| text.clone().map(|text| toml::Value::from(text).to_string());
        let decimal = |number: Option<f64>| number.map(|number| format!("{number:?}"));
        [
            ("--url", "endpoint.url", quoted(&self.url)),
            ("--model", "endpoint.model", quoted(&self.model)),
            ("--api", "endpoint.api", quoted(&self.api)),
            ("--api-key-env", "endpoint.api_key_env", quoted(&self.api_key_env)),
            ("--price-input", "endpoint.price.input", decimal(self.price_input)),
            ("--price-output", "endpoint.price.output", decimal(self.price_output)),
            ("--concurrency", "load.concurrency", self.concurrency.map(|users| users.to_string())),
            ("--rate", "load.rate", self.rate.clone()),
            ("--requests", "load.requests", self.requests.map(|count| count.to_string())),
            ("--duration", "load.duration", self.duration.clone()),
            ("--warmup", "load.warmup", self.warmup.clone()),
            ("--timeout", "load.timeout", self.timeout.clone()),
            ("--input-tokens", "request.*.input_tokens", self.input_tokens.clone()),
            ("--output-tokens", "request.*.output_tokens", self.output_tokens.clone()),
            ("--prompt", "request.*.prompt", quoted(&self.prompt)),
            ("--no-stream", "request.*.stream", self.no_stream.then(|| "false".into())),
            ("--max-spend", "budget.max_spend", self.max_spend.clone()),
            ("--seed", "seed", self.seed.map(|seed| seed.to_string())),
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
            message.replace(&format!("`{}`", key.rsplit('.').next().unwrap_or(key)), flag)
        }))
    }
}

/// A plan from flags alone. Paths in `overrides` are relative to the working directory.
pub fn quick(flags: &Quick, overrides: &[String], drawn_seed: u64) -> Result<Loaded, Error> {
    let mut document = Document::parse("", "")?;
    for (flag, assignment) in flags.assignments() {
        document.set(&assignment, Some(flag))?;
    }
    for assignment in overrides {
        document.set(assignment, None)?;
    }
    let load = Node::root(&document.root).at("load");
    let has_any = |keys: &[&str]| keys.iter().any(|key| load.has(key));
    let mut defaults = Vec::new();
    if !has_any(&["rate", "concurrency", "stage", "trace"]) {
        defaults.push("load.concurrency=1".to_owned());
    }
    if !has_any(&["duration", "requests", "stage", "trace"]) {
        // A bad level is reported when the plan is resolved.
        let level = load.value["concurrency"].as_f64().or(load.at("rate").rate_per_s().ok());
        let requests = (level.unwrap_or(1.0).max(1.0) * REQUESTS_PER_USER).ceil();
        defaults.push(format!("load.requests={requests}"));
    }
    for assignment in defaults {
        document.set(&assignment, None)?;
    }
    document.resolve(Path::new(""), drawn_seed).map_err(|error| flags.reword(&error))
}
