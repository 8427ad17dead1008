//! Follows an inference server's counters from one reading of its page to the next.

use std::collections::BTreeMap;

use common::ServerTotal::{self, *};
use common::ServerTotals;

use super::gauges::mean_of_engines;
use super::page::{Page, Selector, by_engine};

/// A page whose labels keep changing must not fill the memory.
const MAX_SERIES: usize = 100_000;

/// Counters that go together. They apply to a page that has `sign`, and a total is the sum of its
/// selectors' series. SGLang writes no series until it has counted something, so one that is absent
/// stands at zero.
struct Source {
    sign: &'static str,
    totals: &'static [(ServerTotal, &'static [Selector])],
}

macro_rules! sources {
    ($($sign:literal => { $($total:ident: $($name:literal $([$label:ident = $value:literal])?)|+),+ $(,)? })+) => {
        &[$(Source {
            sign: $sign,
            totals: &[$(($total, &[$(($name, sources!(@label $($label $value)?))),+])),+],
        }),+]
    };
    (@label) => { None };
    (@label $label:ident $value:literal) => { Some((stringify!($label), $value)) };
}

/// Where two sources on a page give the same total, the first is used.
const SOURCES: &[Source] = sources! {
    "vllm_generation_tokens_total" => { OutputTokens: "vllm_generation_tokens_total" }
    "vllm_num_preemptions_total" => { Preemptions: "vllm_num_preemptions_total" }
    "vllm_prefix_cache_queries_total" => {
        CacheQueries: "vllm_prefix_cache_queries_total",
        CacheHits: "vllm_prefix_cache_hits_total",
    }
    "vllm_external_prefix_cache_queries_total" => {
        ExternalCacheQueries: "vllm_external_prefix_cache_queries_total",
        ExternalCacheHits: "vllm_external_prefix_cache_hits_total",
    }
    "vllm_spec_decode_num_draft_tokens_total" => {
        Drafts: "vllm_spec_decode_num_drafts_total",
        DraftTokens: "vllm_spec_decode_num_draft_tokens_total",
        AcceptedTokens: "vllm_spec_decode_num_accepted_tokens_total",
    }
    "vllm_time_to_first_token_seconds_sum" => {
        TtftSeconds: "vllm_time_to_first_token_seconds_sum",
        Ttfts: "vllm_time_to_first_token_seconds_count",
    }
    "vllm_inter_token_latency_seconds_sum" => {
        ItlSeconds: "vllm_inter_token_latency_seconds_sum",
        Itls: "vllm_inter_token_latency_seconds_count",
    }

    "sglang_generation_tokens_total" => { OutputTokens: "sglang_generation_tokens_total" }
    "sglang_num_retracted_requests_total" => { Preemptions: "sglang_num_retracted_requests_total" }
    "sglang_prefill_effective_tokens_total" => {
        Preemptions: "sglang_num_retracted_requests_total",
        CacheQueries: "sglang_prefill_effective_tokens_total",
        CacheHits: "sglang_prefill_effective_tokens_total"[mode = "device_hit"]
            | "sglang_prefill_effective_tokens_total"[mode = "host_hit"]
            | "sglang_prefill_effective_tokens_total"[mode = "storage_hit"],
    }
    "sglang_prompt_tokens_total" => {
        CacheQueries: "sglang_prompt_tokens_total",
        CacheHits: "sglang_cached_tokens_total",
    }
    "sglang_realtime_spec_verify_calls_total" => {
        Drafts: "sglang_realtime_spec_verify_calls_total",
        DecodedTokens: "sglang_realtime_tokens_total"[mode = "decode"],
    }
    "sglang_time_to_first_token_seconds_sum" => {
        TtftSeconds: "sglang_time_to_first_token_seconds_sum",
        Ttfts: "sglang_time_to_first_token_seconds_count",
    }
    "sglang_inter_token_latency_seconds_sum" => {
        ItlSeconds: "sglang_inter_token_latency_seconds_sum",
        Itls: "sglang_inter_token_latency_seconds_count",
    }

    "llamacpp_tokens_predicted_total" => {
        OutputTokens: "llamacpp_tokens_predicted_total",
        ItlSeconds: "llamacpp_tokens_predicted_seconds_total",
        Itls: "llamacpp_tokens_predicted_total",
    }
    // Its prompt tokens are only those that it had to compute.
    "llamacpp_prompt_tokens_cached_total" => {
        CacheQueries: "llamacpp_prompt_tokens_total" | "llamacpp_prompt_tokens_cached_total",
        CacheHits: "llamacpp_prompt_tokens_cached_total",
    }
    "llamacpp_spec_decode_num_draft_tokens_total" => {
        Drafts: "llamacpp_spec_decode_num_drafts_total",
        DraftTokens: "llamacpp_spec_decode_num_draft_tokens_total",
        AcceptedTokens: "llamacpp_spec_decode_num_accepted_tokens_total",
    }
};

const ACCEPTANCE_RATE: &[Selector] = &[("sglang_spec_accept_rate", None)];
const ACCEPTANCE_LENGTH: &[Selector] = &[("sglang_spec_accept_length", None)];

/// A total that a series adds to, its metric's name, and its labels.
type SeriesKey = (ServerTotal, &'static str, String);

#[derive(Default)]
pub struct Counters {
    /// Each series' latest value, kept while it is missing from the page. `None` before the first
    /// reading.
    latest: Option<BTreeMap<SeriesKey, f64>>,
    totals: ServerTotals,
}

impl Counters {
    /// Gives the totals so far.
    pub fn read(&mut self, page: &Page) -> &ServerTotals {
        let (present, series) = find(page);
        present.into_iter().for_each(|total| self.totals.add(total, 0.0));
        let went_back = |latest: &BTreeMap<_, _>| {
            series.iter().any(|(key, now)| latest.get(key).is_some_and(|before| now < before))
        };
        self.totals.add(Samples, f64::from(self.latest.is_some()));
        match &mut self.latest {
            Some(latest) if !went_back(latest) && latest.len() < MAX_SERIES => {
                for (key, now) in series {
                    let total = key.0;
                    self.totals.add(total, now - latest.insert(key, now).unwrap_or(0.0));
                }
            }
            // The server restarted, or another answered. Either way the difference means nothing.
            latest => {
                self.totals.add(Resets, f64::from(latest.is_some()));
                *latest = Some(series);
            }
        }
        // Both stay at zero without speculation.
        if let Some(length) = mean_of_engines(page, ACCEPTANCE_LENGTH).filter(|&it| it > 0.0) {
            self.totals.add(AcceptanceReadings, 1.0);
            self.totals.add(AcceptanceLengths, length);
            if let Some(rate) = mean_of_engines(page, ACCEPTANCE_RATE) {
                self.totals.add(AcceptanceRates, rate);
            }
        }
        &self.totals
    }
}

pub fn has_known_counter(page: &Page) -> bool {
    SOURCES.iter().any(|source| page.has(source.sign))
}

/// The totals that the page has a source for, and each engine's part of them.
fn find(page: &Page) -> (Vec<ServerTotal>, BTreeMap<SeriesKey, f64>) {
    let (mut present, mut series) = (Vec::new(), BTreeMap::new());
    let sources = SOURCES.iter().filter(|source| page.has(source.sign));
    for &(total, selectors) in sources.flat_map(|source| source.totals) {
        if present.contains(&total) {
            continue;
        }
        present.push(total);
        for selector in selectors {
            let engines = by_engine(page.series(selector).filter(|it| it.value >= 0.0));
            let key = |labels| (total, selector.0, format!("{labels:?}"));
            series.extend(engines.into_iter().map(|(labels, value)| (key(labels), value)));
        }
    }
    (present, series)
}
