//! The flags of a run with no profile. They are overrides, so they also work on top of one.

use std::path::{Path, PathBuf};

use crate::document::Document;
use crate::error::Error;
use crate::keys::{AUTO, Profile};
use crate::loader::{Loaded, resolve};
use crate::node::Node;
use crate::overrides::{HEADERS, UNSET, set};
use crate::path::KeyPath;

const REQUESTS_PER_USER: f64 = 10.0;

#[derive(Clone, Debug, Default, clap::Args)]
pub struct Quick {
    /// The endpoint's base URL or full path, such as http://127.0.0.1:8000/v1
    #[arg(long)]
    pub url: Option<String>,
    /// The model to ask for [default: the only one that the server lists]
    #[arg(long)]
    pub model: Option<String>,
    /// The API that the endpoint speaks [default: openai-chat]
    #[arg(long, value_parser = <common::plan::Api as strum::VariantNames>::VARIANTS.to_vec())]
    pub api: Option<String>,
    /// The name of the environment variable that holds the API key
    #[arg(long, value_name = "VARIABLE")]
    pub api_key_env: Option<String>,
    /// An extra header, as 'Name: value'; it may hold {{session}} or {{request}}; repeatable
    #[arg(long, value_name = "HEADER")]
    pub header: Vec<String>,
    /// Do not check the server's TLS certificate
    #[arg(long)]
    pub insecure: bool,
    /// Users, each sending its next request when its last one ends [default: 1]
    #[arg(long, value_name = "USERS")]
    pub concurrency: Option<u32>,
    /// Requests a second, sent whether or not earlier ones have ended; in place of --concurrency
    #[arg(long, value_name = "PER_SECOND")]
    pub rate: Option<String>,
    /// End after this many requests [default: 10 for each user, or 10 seconds' worth of --rate;
    /// with an SLO, as many as decide it]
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
    /// Send the prompts or conversations in this file, or in hf:OWNER/NAME on Hugging Face
    #[arg(long, value_name = "FILE")]
    pub dataset: Option<PathBuf>,
    /// Play the recorded sessions in this file or folder; each once, unless the load has a length
    #[arg(long, value_name = "PATH")]
    pub sessions: Option<PathBuf>,
    /// Shorten longer pauses in recorded sessions to this, such as 10s
    #[arg(long, value_name = "TIME")]
    pub max_idle: Option<String>,
    /// Leave out recorded sessions with a call of more tokens [default: the context that the server lists]
    #[arg(long, value_name = "TOKENS")]
    pub max_context: Option<u32>,
    /// Send a failed request again up to this many times, as an SDK would [default: 0]
    #[arg(long, value_name = "COUNT")]
    pub retries: Option<u32>,
    /// An objective, such as ttft.p95=800ms or error_rate=1%; repeatable
    #[arg(long, value_name = "KEY=LIMIT")]
    pub slo: Vec<String>,
    /// Ask for whole replies, which have no time to first token
    #[arg(long)]
    pub no_stream: bool,
    /// US dollars per million input tokens
    #[arg(long, value_name = "USD")]
    pub price_input: Option<f64>,
    /// US dollars per million output tokens
    #[arg(long, value_name = "USD")]
    pub price_output: Option<f64>,
    /// US dollars an hour, for an endpoint that is rented by time
    #[arg(long, value_name = "USD", conflicts_with_all = ["price_input", "price_output"])]
    pub price_per_hour: Option<f64>,
    /// How many GPUs are behind the endpoint, for throughput per GPU and for `size`
    #[arg(long, value_name = "COUNT")]
    pub gpus: Option<u32>,
    /// The most that the run may spend, in US dollars, or "unlimited"
    #[arg(long, value_name = "USD")]
    pub max_spend: Option<String>,
    /// Fixes the schedule and the lengths [default: drawn and recorded]
    #[arg(long)]
    pub seed: Option<u64>,
}

impl Quick {
    /// Each flag with its key, and its value if it was given.
    fn settings(&self) -> [(&'static str, KeyPath, Option<String>); 26] {
        let Profile { endpoint, load, request, budget, seed, .. } = Profile::empty();
        let (endpoint, request) = (endpoint.single(), request.wildcard());
        let account = &endpoint.target.account;
        let path = |key: &Node| key.path.clone();
        let quoted =
            |text: &Option<String>| text.clone().map(|text| toml::Value::from(text).to_string());
        // A flag's path counts from the working directory, even on top of a profile.
        let absolute =
            |file: &PathBuf| std::path::absolute(file).unwrap_or_default().display().to_string();
        let dataset = self.dataset.as_ref().map(|file| {
            let name = file.display().to_string();
            if common::HubDataset::parse(&name).is_some() { name } else { absolute(file) }
        });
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
            ("--insecure", path(&endpoint.target.insecure), self.insecure.then(|| "true".into())),
            (
                "--price-per-hour",
                path(&account.price),
                self.price_per_hour
                    .map(|usd| format!("{{{}={usd:?}}}", account.price.per_hour.key())),
            ),
            ("--gpus", path(&endpoint.gpus), self.gpus.map(|count| count.to_string())),
            ("--retries", path(&load.retries), self.retries.map(|count| count.to_string())),
            ("--dataset", path(&request.dataset), quoted(&dataset)),
            ("--sessions", path(&load.sessions), quoted(&self.sessions.as_ref().map(absolute))),
            ("--max-idle", path(&load.max_idle), self.max_idle.clone()),
            ("--max-context", path(&load.max_context), self.max_context.map(|it| it.to_string())),
            ("--max-spend", path(&budget.max_spend), self.max_spend.clone()),
            ("--seed", path(&seed), self.seed.map(|seed| seed.to_string())),
        ]
    }

    fn assignments(&self) -> Result<Vec<(&'static str, String)>, Error> {
        let Profile { endpoint, request, slo, .. } = Profile::empty();
        let settings = self.settings().into_iter();
        let mut all: Vec<_> = settings
            .filter_map(|(flag, key, value)| Some((flag, format!("{key}={}", value?))))
            .collect();
        for header in &self.header {
            let is_name = |name: &&str| http::HeaderName::try_from(*name).is_ok();
            let parts = header.split_once(':').filter(|(name, _)| is_name(name));
            let (name, value) = parts
                .ok_or(Error::new("--header takes 'Name: value', with a colon after the name"))?;
            let (headers, value) =
                (endpoint.wildcard().path.key(HEADERS), toml::Value::from(value.trim()));
            all.push(("--header", format!("{headers}.\"{name}\"={value}")));
            // A request type's own would win.
            all.push((
                "--header",
                format!("{}.\"{name}\"={UNSET}", request.wildcard().path.key(HEADERS)),
            ));
        }
        for objective in &self.slo {
            if !objective.contains('=') || objective.contains(['<', '>']) {
                return Err(Error::new(
                    "--slo takes an objective and its limit, as in ttft.p95=800ms",
                ));
            }
            all.push(("--slo", format!("{}.{objective}", slo.path)));
            let name = objective.split(['.', '=']).next().unwrap_or_default().trim();
            if name != slo.baseline.key() {
                all.push(("--slo", format!("{}.{name}={UNSET}", request.wildcard().slo.path)));
            }
        }
        Ok(all)
    }

    /// The flags that were given, as `--set` takes them.
    pub fn overrides(&self) -> Result<Vec<String>, Error> {
        Ok(self.assignments()?.into_iter().map(|(_, assignment)| assignment).collect())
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
        let prices = if self.price_per_hour.is_some() {
            "--price-per-hour"
        } else {
            "--price-input and --price-output"
        };
        let message = message.replace("`price`", prices);
        Error::new(self.settings().iter().fold(message, |message, (flag, key, _)| {
            message.replace(&format!("`{}`", key.last_key()), flag)
        }))
    }
}

/// A plan from flags alone. Paths in `overrides` are relative to the working directory.
pub fn quick(flags: &Quick, overrides: &[String], drawn_seed: u64) -> Result<Loaded, Error> {
    let mut document = Document::parse("", "")?;
    for (flag, assignment) in flags.assignments()? {
        set(&mut document, &assignment, Some(flag))?;
    }
    for assignment in overrides {
        set(&mut document, assignment, None)?;
    }
    for assignment in defaults(&Profile::of(&document.root)) {
        set(&mut document, &assignment, None)?;
    }
    resolve(document, Path::new(""), drawn_seed).map_err(|error| flags.reword(&error))
}

/// Overrides that give the load a level and an end, where it has none.
fn defaults(profile: &Profile) -> Vec<String> {
    let (load, mut defaults) = (&profile.load, Vec::new());
    if load.stage.node.is_set() || load.trace.is_set() {
        return defaults;
    }
    let (rate, concurrency) = (&load.level.rate, &load.level.concurrency);
    if !rate.is_set() && !concurrency.is_set() {
        defaults.push(format!("{}=1", concurrency.path));
    }
    let has_length = load.duration.is_set() || load.requests.is_set() || load.sessions.is_set();
    if !has_length && states_an_objective(profile) {
        defaults.push(format!("{}={AUTO}", load.duration.path));
    } else if !has_length {
        // A bad level is reported when the plan is resolved.
        let level = concurrency.value.as_f64().or(rate.rate_per_s().ok());
        let requests = (level.unwrap_or(1.0).max(1.0) * REQUESTS_PER_USER).ceil();
        defaults.push(format!("{}={requests}", load.requests.path));
    }
    defaults
}

fn states_an_objective(profile: &Profile) -> bool {
    let mut general = profile.slo.entries().filter(|entry| entry.path != profile.slo.baseline.path);
    let mut regions = profile.endpoint.tables().into_iter().flat_map(|it| it.region.tables());
    general.next().is_some()
        || regions.any(|region| region.slo.is_set())
        || profile.request.tables().iter().any(|request| request.slo.is_set())
}

/// Just enough of a plan to reach the endpoint, if the flags give its URL and no model.
pub fn without_model(flags: &Quick, overrides: &[String]) -> Result<Option<Loaded>, Error> {
    let Quick { url, api, api_key_env, header, insecure, .. } = flags.clone();
    let mut document = Document::parse("", "")?;
    for (flag, assignment) in
        (Quick { url, api, api_key_env, header, insecure, ..Quick::default() }).assignments()?
    {
        set(&mut document, &assignment, Some(flag))?;
    }
    for assignment in
        overrides.iter().filter(|assignment| assignment.trim_start().starts_with("endpoint"))
    {
        set(&mut document, assignment, None)?;
    }
    let [endpoint] = &Profile::of(&document.root).endpoint.tables()[..] else { return Ok(None) };
    let (target, account) = (&endpoint.target, &endpoint.target.account);
    if flags.model.is_some()
        || account.model.is_set()
        || !target.url.is_set()
        || endpoint.custom.is_set()
    {
        return Ok(None);
    }
    let stand_ins =
        [format!("{}=unknown", account.model.path), format!("{}=unset", account.price.path)];
    for assignment in stand_ins.into_iter().chain(defaults(&Profile::empty())) {
        set(&mut document, &assignment, None)?;
    }
    resolve(document, Path::new(""), 0).map(Some).map_err(|error| flags.reword(&error))
}
