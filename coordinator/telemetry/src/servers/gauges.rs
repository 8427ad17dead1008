//! Finds the queue and cache gauges on an inference server's Prometheus page.

use super::page::{Page, Selector, by_engine};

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

#[derive(Default)]
pub struct Gauges {
    pub queued: Option<f64>,
    pub running: Option<f64>,
    pub kv_cache_use: Option<f64>,
}

impl Gauges {
    /// Over a server's engines, counts add up and cache use is the mean.
    pub fn read(page: &Page) -> Option<Self> {
        let sum = |selectors| engines(page, selectors).map(|values| values.iter().sum::<f64>());
        let past_first_token = || Some((sum(DYNAMO_ACTIVE)? - sum(DYNAMO_QUEUED)?).max(0.0));
        let queued = sum(QUEUED).or_else(|| sum(DYNAMO_QUEUED));
        let running = sum(RUNNING).or_else(past_first_token);
        let kv_cache_use = mean_of_engines(page, KV_CACHE_USE);
        queued.or(running).or(kv_cache_use).map(|_| Self { queued, running, kv_cache_use })
    }
}

pub fn mean_of_engines(page: &Page, selectors: &[Selector]) -> Option<f64> {
    engines(page, selectors).map(|values| values.iter().sum::<f64>() / values.len() as f64)
}

/// Each engine's value of the first of `selectors` that the page has.
fn engines(page: &Page, selectors: &[Selector]) -> Option<Vec<f64>> {
    let of_selector = |selector| {
        // SGLang repeats its total, which has an empty priority, in a series for each priority.
        let totals =
            page.series(selector).filter(|it| it.label("priority").is_none_or(str::is_empty));
        by_engine(totals).into_values().collect::<Vec<_>>()
    };
    selectors.iter().map(of_selector).find(|values| !values.is_empty())
}
