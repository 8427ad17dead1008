//! A run as the result files of `vllm bench serve`, with vLLM's definitions in place of ours.

mod scan;

use common::plan::{Api, Arrivals, JsonObject, Pacing, Plan, TokenizerSource};
use common::{Count, EndpointId, Histogram, Metric, StepLog};
use serde_json::{Value, json};

use self::scan::Requests;
pub use self::scan::Scan;
use crate::figures::{Group, Offered, active_span, json_number, max_in_flight, per};
use crate::line::coordinates;
use crate::report::Report;
use crate::run::{Run, Scope};

/// Those that vLLM, InferenceX and llm-d ask for.
const PERCENTILES: [f64; 11] = [0.1, 1.0, 5.0, 10.0, 25.0, 50.0, 75.0, 90.0, 95.0, 99.0, 99.9];

/// One for each step and endpoint that sent a measured request, in the order they ran.
pub fn results(report: &Report, scan: &Scan) -> Vec<Value> {
    let (run, group_of) = (&report.run, report.groups());
    let result = |(&(step, endpoint), requests): (_, &Requests)| {
        let scope = Scope { step: Some(step), endpoint: Some(endpoint), ..Scope::default() };
        let (logged, group) = (run.step(step)?, group_of(scope));
        let mut result = settings(run, logged, endpoint, &group);
        result.extend(load(run, logged, scope));
        result.extend(totals(&group, requests)?);
        let itl = &group.tally.latencies[Metric::Itl];
        let latencies = [
            ("ttft", &requests.ttft),
            ("tpot", &requests.tpot),
            ("itl", itl),
            ("e2el", &requests.e2el),
        ];
        result.extend(latencies.into_iter().flat_map(|(name, it)| statistics(name, it)));
        // Labels are its `--metadata`. They never take the place of a result.
        for (key, value) in metadata(run.plan().of(&logged.step), logged) {
            result.entry(key).or_insert(value);
        }
        Some(result.into())
    };
    scan.requests.iter().filter_map(result).collect()
}

fn object(value: Value) -> JsonObject {
    if let Value::Object(fields) = value { fields } else { JsonObject::new() }
}

fn settings(run: &Run, logged: &StepLog, id: EndpointId, group: &Group) -> JsonObject {
    let plan = run.plan().of(&logged.step);
    let endpoint = &plan.endpoints[id];
    let backend = match endpoint.api {
        Api::OpenaiCompletions => "openai".into(),
        api => api.to_string(),
    };
    let model = &endpoint.default_target.model;
    let tokenizer = match &plan.tokenizer {
        Some(TokenizerSource::HuggingFace(name) | TokenizerSource::OpenAi(name)) => name,
        _ => model,
    };
    let scope = Scope { step: Some(logged.step.id), endpoint: Some(id), ..Scope::default() };
    let ended = run.contents.state.spec.started + active_span(&run.parts(scope)).until;
    let ended = jiff::Timestamp::from_second(ended.whole_secs() as i64).unwrap_or_default();
    let mut settings = object(json!({
        "date": ended.strftime("%Y%m%d-%H%M%S").to_string(),
        "endpoint_type": backend,
        "backend": backend,
        "label": endpoint.name,
        "model_id": model,
        "tokenizer_id": tokenizer,
        "num_prompts": group.tally.sent() + group.requests.unknown,
    }));
    settings.extend(group.gpus.map(|gpus| ("gpu_count".into(), gpus.into())));
    settings
}

/// vLLM writes a closed loop as an infinite rate with a limit on concurrency.
fn load(run: &Run, logged: &StepLog, scope: Scope) -> JsonObject {
    let offered = Offered::new(run, scope);
    let (rate, burstiness) = match logged.step.shape.pacing {
        Pacing::Arrivals { process: Arrivals::Constant, .. } => (json!(offered.rate), json!("inf")),
        Pacing::Arrivals { process: Arrivals::Gamma { shape }, .. } => {
            (json!(offered.rate), json!(shape))
        }
        Pacing::Arrivals { .. } => (json!(offered.rate), json!(1.0)),
        _ => (json!("inf"), json!(1.0)),
    };
    let most = offered.users.and_then(json_number).or(max_in_flight(run, scope).map(Into::into));
    object(json!({ "request_rate": rate, "burstiness": burstiness, "max_concurrency": most }))
}

/// Every rate is over the whole time from the first send to the last reply.
fn totals(group: &Group, requests: &Requests) -> Option<JsonObject> {
    let (seconds, counts) = (group.duration_s?, &group.tally.counts);
    let (completed, input, output) =
        (counts[Count::Succeeded], group.tokens.input, group.tokens.output);
    // Records may be a sample, and leave out the requests that could not be timed.
    let good =
        requests.good.map(|good| per(good as f64, requests.e2el.count() as f64).unwrap_or(0.0));
    let mut totals = object(json!({
        "duration": seconds,
        "completed": completed,
        "failed": group.tally.sent() + group.requests.unknown - completed,
        "skipped": group.requests.skipped,
        "total_input_tokens": input,
        "total_output_tokens": output,
        "request_throughput": completed as f64 / seconds,
        "request_goodput": good.map(|share| share * completed as f64 / seconds),
        "input_throughput": input as f64 / seconds,
        "output_throughput": output as f64 / seconds,
        "total_token_throughput": (input as f64 + output as f64) / seconds,
        "max_output_tokens_per_s": requests.max_output_tokens_per_s(),
        "max_concurrent_requests": requests.max_concurrent_requests(),
        "rtfx": 0.0,
    }));
    let server = group.side.server.as_ref();
    let rate = server.and_then(|it| it.speculative_acceptance_rate).map(|share| share * 100.0);
    let length = server.and_then(|it| it.speculative_acceptance_length);
    for (key, value) in
        [("spec_decode_acceptance_rate", rate), ("spec_decode_acceptance_length", length)]
    {
        totals.extend(value.map(|value| (key.into(), value.into())));
    }
    Some(totals)
}

/// As NumPy has them: a percentile lies between two samples, and the deviation is the population's.
/// A latency with no samples has no keys, where vLLM writes zeros that its readers divide by.
fn statistics(name: &str, histogram: &Histogram) -> Vec<(String, Value)> {
    let Some(mean) = histogram.mean_ms() else { return Vec::new() };
    let count = histogram.count() as f64;
    let percentile = |percent: f64| {
        let place = percent / 100.0 * (count - 1.0);
        let at =
            |place: f64| histogram.at_rank(place as u64 + 1).unwrap_or_default().as_millis_f64();
        let (below, above) = (at(place.floor()), at(place.ceil()));
        below + (above - below) * place.fract()
    };
    let deviation = (histogram.variance() * (count - 1.0) / count).sqrt() / 1e3;
    let named = [("mean", mean), ("median", percentile(50.0)), ("std", deviation)];
    (named.into_iter().map(|(kind, ms)| (kind.to_owned(), ms)))
        .chain(PERCENTILES.map(|percent| (format!("p{percent}"), percentile(percent))))
        .map(|(kind, ms)| (format!("{kind}_{name}_ms"), ms.into()))
        .collect()
}

/// The step's place in its grid, and the run's labels.
fn metadata(plan: &Plan, logged: &StepLog) -> Vec<(String, Value)> {
    let length = logged.step.input_tokens.map(|tokens| ("input_tokens".into(), tokens.into()));
    let labels = plan.labels.iter().map(|(key, value)| (key.clone(), json!(value)));
    coordinates(plan).0.into_iter().chain(length).chain(labels).collect()
}
