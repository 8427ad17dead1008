//! Finds the queue and cache gauges on an inference server's Prometheus page.

use std::collections::BTreeMap;

/// A metric's name, with `_` for `:` as some exporters write it, and a label that it must have.
type Selector = (&'static str, Option<Label<'static>>);
type Label<'a> = (&'a str, &'a str);

// If a page has several names of a list, the first is used. Names without a prefix are NIM's, and
// `nv_trt_llm` is TensorRT-LLM under Triton.
const QUEUED: &[Selector] = &[
    ("vllm_num_requests_waiting", None),
    ("sglang_num_queue_reqs", None),
    ("trtllm_num_requests_waiting", None),
    ("nv_trt_llm_request_metrics", Some(("request_type", "waiting"))),
    ("num_requests_waiting", None),
    ("llamacpp_requests_deferred", None),
    ("tgi_queue_size", None),
];
const RUNNING: &[Selector] = &[
    ("vllm_num_requests_running", None),
    ("sglang_num_running_reqs", None),
    ("trtllm_num_requests_running", None),
    ("nv_trt_llm_request_metrics", Some(("request_type", "scheduled"))),
    ("num_requests_running", None),
    ("llamacpp_requests_processing", None),
    ("tgi_batch_current_size", None),
];
const KV_CACHE_USE: &[Selector] = &[
    ("vllm_kv_cache_usage_perc", None),
    ("vllm_gpu_cache_usage_perc", None),
    ("sglang_token_usage", None),
    ("trtllm_kv_cache_utilization", None),
    ("nv_trt_llm_kv_cache_block_metrics", Some(("kv_cache_block_type", "fraction"))),
    ("gpu_cache_usage_perc", None),
    ("dynamo_component_gpu_cache_usage_percent", None),
    ("dynamo_component_kvstats_gpu_cache_usage_percent", None),
];
// Dynamo's frontend counts the requests that await their first token, and all that it holds.
const DYNAMO_QUEUED: &[Selector] = &[("dynamo_frontend_queued_requests", None)];
const DYNAMO_ACTIVE: &[Selector] =
    &[("dynamo_frontend_active_requests", None), ("dynamo_frontend_inflight_requests", None)];

/// Series that differ only in these are shards of one engine, which hold the same requests.
const SHARD_LABELS: [&str; 3] = ["tp_rank", "pp_rank", "moe_ep_rank"];

pub struct Gauges {
    pub queued: Option<f64>,
    pub running: Option<f64>,
    pub kv_cache_use: Option<f64>,
}

impl Gauges {
    /// Over a server's engines, counts add up and cache use is the mean.
    pub fn read(page: &str) -> Option<Self> {
        let readings: Vec<_> = page.lines().filter_map(Reading::parse).collect();
        let engines = |selectors: &[Selector]| {
            let mut found = selectors.iter().map(|selector| by_engine(&readings, selector));
            found.find(|values| !values.is_empty())
        };
        let sum = |selectors| engines(selectors).map(|values| values.iter().sum::<f64>());
        let mean = |values: Vec<f64>| values.iter().sum::<f64>() / values.len() as f64;
        let past_first_token = || Some((sum(DYNAMO_ACTIVE)? - sum(DYNAMO_QUEUED)?).max(0.0));
        let queued = sum(QUEUED).or_else(|| sum(DYNAMO_QUEUED));
        let running = sum(RUNNING).or_else(past_first_token);
        let kv_cache_use = engines(KV_CACHE_USE).map(mean);
        queued.or(running).or(kv_cache_use).map(|_| Self { queued, running, kv_cache_use })
    }
}

/// An engine's shards repeat its value or stay at zero, so the highest stands for it.
fn by_engine(readings: &[Reading], (name, required): &Selector) -> Vec<f64> {
    let mut engines = BTreeMap::new();
    for reading in readings.iter().filter(|reading| reading.name == *name) {
        let mut labels = labels(reading.labels);
        // SGLang repeats its total, which has an empty priority, in a series for each priority.
        let is_part = labels.iter().any(|&(name, value)| name == "priority" && !value.is_empty());
        if !is_part && required.is_none_or(|label| labels.contains(&label)) {
            labels.retain(|(name, _)| !SHARD_LABELS.contains(name));
            labels.sort_unstable();
            let highest = engines.entry(labels).or_insert(reading.value);
            *highest = reading.value.max(*highest);
        }
    }
    engines.into_values().collect()
}

struct Reading<'a> {
    name: String,
    labels: &'a str,
    value: f64,
}

impl<'a> Reading<'a> {
    /// Reads `name{labels} value [timestamp]`.
    fn parse(line: &'a str) -> Option<Self> {
        let (name, rest) = line.split_at(line.find(['{', ' ', '\t'])?);
        let (labels, after_labels) = rest.rsplit_once('}').unwrap_or(("", rest));
        let value: f64 = after_labels.split_whitespace().next()?.parse().ok()?;
        value.is_finite().then(|| Self { name: name.replace(':', "_"), labels, value })
    }
}

/// Reads `name="value",...`, and leaves the escapes in the values.
fn labels(mut text: &str) -> Vec<Label<'_>> {
    let mut labels = Vec::new();
    while let Some((name, rest)) = text.split_once("=\"") {
        let mut is_escaped = false;
        let end = rest.bytes().position(|byte| {
            let is_end = byte == b'"' && !is_escaped;
            is_escaped = byte == b'\\' && !is_escaped;
            is_end
        });
        let Some(end) = end else { break };
        labels.push((name.trim_matches(['{', ',', ' ']), &rest[..end]));
        text = &rest[end + 1..];
    }
    labels
}
