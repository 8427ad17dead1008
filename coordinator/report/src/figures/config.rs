//! What was measured and how. This is `contract` in `summary.json`. Two runs are comparable only
//! where it agrees.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use common::plan::{
    Api, Cache, Cancel, Checks, Corpus, Distribution, Endpoint, Images, Input, JsonObject,
    LimitField, Pacing, RequestType, Sessions, Target, TokenizerSource, TooLong, TraceColumns,
};
use common::{Micros, Price, Tally};
use serde::Serialize;
use serde_json::{Value, json};

use super::{COUNTING_METHODS, Named, describe_pacing, describe_stage};
use crate::run::{Phase, Run};

#[derive(Serialize)]
pub struct RunConfig {
    pub labels: BTreeMap<String, String>,
    pub endpoints: Named<EndpointConfig>,
    pub workload: Named<RequestConfig>,
    pub load_model: LoadModel,
    pub boundaries: Boundaries,
    /// `usage`, `tokenizer` or `events`; several are joined by `+`.
    pub counting_method: Option<String>,
    pub tokenizer: Option<TokenizerSource>,
    pub cache_state: String,
    pub calibration: Vec<LaneCalibration>,
    pub seed: u64,
    pub versions: Value,
}

#[derive(Serialize)]
pub struct EndpointConfig {
    api: Api,
    #[serde(flatten)]
    pub target: TargetConfig,
    regions: Named<TargetConfig>,
    pub gpus: Option<u32>,
    /// The body fields that the profile sets. Any other is the server's default.
    sampling: JsonObject,
    /// Names only, as a value may be private.
    headers: Vec<String>,
    /// A hash of a custom API's template and reply rules, since those may be private.
    custom_hash: Option<String>,
    http2: bool,
    connection_lifetime_s: Option<f64>,
}

#[derive(Serialize)]
pub struct TargetConfig {
    url: String,
    pub model: String,
    price: Option<String>,
}

#[derive(Serialize)]
pub struct RequestConfig {
    weight: f64,
    pub input: String,
    pub output_tokens: String,
    stream: bool,
    exact_output: bool,
    system_prompt_bytes: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    agent: Option<String>,
    turns: Option<String>,
    think_time_us: String,
    /// Names only.
    headers: Vec<String>,
    images: Option<Images>,
    cancel: Option<Cancel>,
    checks: Option<Checks>,
    model: Option<String>,
    price: Option<String>,
    sampling: JsonObject,
}

#[derive(Serialize)]
pub struct SessionsConfig {
    path: String,
    speed: f64,
    max_idle_s: Option<f64>,
    context_tokens: Option<u32>,
    too_long: TooLong,
    #[serde(flatten)]
    corpus: Corpus,
}

impl From<&Sessions> for SessionsConfig {
    fn from(sessions: &Sessions) -> Self {
        Self {
            path: sessions.path.display().to_string(),
            speed: sessions.speed,
            max_idle_s: sessions.max_idle.map(Micros::as_secs_f64),
            context_tokens: sessions.context_tokens(),
            too_long: sessions.too_long,
            corpus: sessions.corpus,
        }
    }
}

#[derive(Serialize)]
pub struct LoadModel {
    pub pacing: String,
    pub stages: Vec<String>,
    think_time_us: Option<String>,
    trace: Option<TraceConfig>,
    sessions: Option<SessionsConfig>,
    requests: Option<u64>,
    regions: Vec<String>,
    region_mode: &'static str,
    region_weights: BTreeMap<String, u32>,
}

#[derive(Serialize)]
pub struct TraceConfig {
    from_s: f64,
    until_s: Option<f64>,
    columns: TraceColumns,
}

#[derive(Serialize)]
pub struct Boundaries {
    latency: &'static str,
    measured: &'static str,
    cold_start: bool,
    timeout_s: f64,
    first_token_timeout_s: Option<f64>,
    idle_timeout_s: Option<f64>,
}

#[derive(Serialize)]
pub struct LaneCalibration {
    endpoint: String,
    region: String,
    overhead_tokens: u32,
    tokens_per_word: Option<f64>,
    limit_field: Option<LimitField>,
}

fn describe_distribution(distribution: Distribution) -> String {
    match distribution {
        Distribution::Fixed(value) => value.to_string(),
        Distribution::Uniform { min, max } => format!("{min} to {max}"),
        Distribution::Normal { mean, stddev, min, max } => {
            format!("{mean} ± {stddev}, within {min} to {max}")
        }
    }
}

fn hash(value: &impl Serialize) -> String {
    format!("{:016x}", rustc_hash::FxBuildHasher.hash_one(json!(value).to_string()))
}

fn describe_price(price: &Price) -> String {
    match price {
        Price::PerHour(hourly) => format!("{hourly} an hour"),
        Price::Tokens(price) => {
            let [input, output] =
                [price.base.input, price.base.output].map(|one| one.times(1_000_000));
            let tiers = if price.tiers.is_empty() { "" } else { ", with long-context tiers" };
            format!("{input} in and {output} out per million tokens{tiers}")
        }
    }
}

fn describe_dataset(dataset: &common::plan::Dataset) -> String {
    let chosen =
        dataset.hub.iter().flat_map(|hub| [&hub.config, &hub.split, &hub.commit]).flatten();
    let chosen = String::from_iter(chosen.map(|name| format!(", {name}")));
    let first = dataset.max_rows.map(|rows| format!(", first {rows} rows")).unwrap_or_default();
    format!("dataset {}{chosen}{first}", dataset.path.display())
}

impl From<&Target> for TargetConfig {
    fn from(target: &Target) -> Self {
        let price = target.price.as_ref().map(describe_price);
        Self { url: target.url.clone(), model: target.model.clone(), price }
    }
}

impl From<&Endpoint> for EndpointConfig {
    fn from(endpoint: &Endpoint) -> Self {
        let regional = endpoint.regional_targets.iter();
        Self {
            api: endpoint.api,
            target: (&endpoint.default_target).into(),
            regions: regional.map(|(region, target)| (region.clone(), target.into())).collect(),
            gpus: endpoint.gpus,
            sampling: endpoint.body.clone(),
            headers: endpoint.headers.keys().cloned().collect(),
            custom_hash: endpoint.custom.as_ref().map(hash),
            http2: endpoint.connection.http2,
            connection_lifetime_s: endpoint.connection.lifetime.map(Micros::as_secs_f64),
        }
    }
}

impl From<&RequestType> for RequestConfig {
    fn from(request: &RequestType) -> Self {
        Self {
            weight: request.weight,
            input: match &request.input {
                Input::Synthetic(tokens) => {
                    format!("synthetic, {} tokens", describe_distribution(*tokens))
                }
                Input::Prompt(prompt) => format!("one prompt of {} bytes", prompt.len()),
                Input::Dataset(dataset) => describe_dataset(dataset),
            },
            output_tokens: match describe_distribution(request.output_tokens) {
                usual if request.dataset().is_some_and(|it| it.recorded_lengths) => {
                    format!("the row's or {usual}")
                }
                stated => stated,
            },
            stream: request.stream,
            exact_output: request.exact_output,
            system_prompt_bytes: request.system.as_ref().map(String::len),
            agent: request.agent.as_ref().map(describe_agent),
            turns: request.turns.map(describe_distribution),
            think_time_us: describe_distribution(request.think_time),
            headers: request.headers.keys().cloned().collect(),
            images: request.images,
            cancel: request.cancel,
            checks: Some(request.checks.clone()).filter(|checks| *checks != Checks::default()),
            model: request.model.clone(),
            price: request.price.as_ref().map(describe_price),
            sampling: request.body.clone(),
        }
    }
}

fn describe_agent(agent: &common::plan::Agent) -> String {
    let [steps, tokens, subagents, subagent_steps] =
        [agent.steps, agent.tool_result_tokens, agent.subagents, agent.subagent_steps]
            .map(describe_distribution);
    let time = Micros(agent.tool_time.mean() as u64);
    let own = format!("{steps} steps, with results of {tokens} tokens after {time} on average");
    match agent.subagents.largest() {
        0 => own,
        _ => format!("{own}, and {subagents} sub-agents of {subagent_steps} steps"),
    }
}

fn counting_method(tally: &Tally) -> Option<String> {
    let used = COUNTING_METHODS.iter().filter(|(_, count)| tally.counts[*count] > 0);
    used.map(|(name, _)| name.to_string()).reduce(|first, next| format!("{first}+{next}"))
}

impl RunConfig {
    pub fn new(run: &Run) -> Self {
        let (plan, spec) = (run.plan(), &run.contents.state.spec);
        let (load, shape) = (&plan.load, &plan.load.shape);
        let shapes: Vec<_> = match spec.study {
            Some(_) => run.load_steps().map(|log| &log.step.shape).collect(),
            None => vec![shape],
        };
        let stages = shapes
            .iter()
            .flat_map(|shape| shape.stages.iter().map(|stage| describe_stage(plan, shape, stage)));
        let calibration = run.log().calibrations.iter().map(|found| LaneCalibration {
            endpoint: run.endpoint_name(found.lane.endpoint).into(),
            region: run.region_name(found.lane.region).into(),
            overhead_tokens: found.overhead_tokens,
            tokens_per_word: found.tokens_per_word.map(|ratio| (ratio * 1e3).round() / 1e3),
            limit_field: found.limit_field,
        });
        Self {
            labels: plan.labels.clone(),
            endpoints: plan.endpoints.iter().map(|each| (each.name.clone(), each.into())).collect(),
            workload: plan.requests.iter().map(|each| (each.name.clone(), each.into())).collect(),
            load_model: LoadModel {
                pacing: describe_pacing(&shapes.first().unwrap_or(&shape).pacing),
                stages: stages.collect(),
                think_time_us: match shape.pacing {
                    Pacing::Users { think_time, .. } => Some(describe_distribution(think_time)),
                    _ => None,
                },
                trace: match &shape.pacing {
                    Pacing::Trace { trace, .. } => Some(TraceConfig {
                        from_s: trace.window.from.as_secs_f64(),
                        until_s: Some(trace.window.until)
                            .filter(|&until| until != Micros::NEVER)
                            .map(Micros::as_secs_f64),
                        columns: trace.columns.clone(),
                    }),
                    _ => None,
                },
                sessions: load.sessions.as_ref().map(Into::into),
                requests: shape.requests,
                regions: run.log().regions.clone(),
                region_mode: if load.replicate { "replicate" } else { "split" },
                region_weights: load.region_weights.clone(),
            },
            boundaries: Boundaries {
                latency: "from the start of sending, connection set-up included; successes only",
                measured: "requests due after the warm-up, each drained to its end",
                cold_start: plan.cold_start,
                timeout_s: load.timeouts.total.as_secs_f64(),
                first_token_timeout_s: load.timeouts.first_token.map(Micros::as_secs_f64),
                idle_timeout_s: load.timeouts.idle.map(Micros::as_secs_f64),
            },
            counting_method: counting_method(&run.tally(Phase::Measured, Default::default())),
            tokenizer: plan.tokenizer.clone(),
            cache_state: match plan.cache {
                Cache::Cold => "cold".into(),
                Cache::Repeat => "repeat".into(),
                Cache::SharedPrefix { tokens, groups } => {
                    format!("shared prefix of {tokens} tokens in {groups} groups")
                }
            },
            calibration: calibration.collect(),
            seed: plan.seed,
            versions: json!({ "run": spec.version, "report": env!("CARGO_PKG_VERSION") }),
        }
    }
}
