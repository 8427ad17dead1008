//! What the inference engines counted in one step.

use common::ServerTotal::{self, *};
use common::{SCRAPE_EVERY, ServerSample, ServerTotals, Span};
use serde::Serialize;

use super::window::Window;
use crate::figures::ratio::per;
use crate::run::Run;

/// With less of a step's time between samples, they may not be typical of it.
const MIN_COVERAGE: f64 = 0.5;
/// A page whose counters go back this often in one step is several servers behind one address.
const UNUSABLE_RESETS: f64 = 3.0;
/// Bounds on `output_tokens_ratio`, before each is widened by `edge_share`.
const OTHER_TRAFFIC: f64 = 1.25;
const FEWER_TOKENS: f64 = 0.7;

#[derive(Default, Serialize)]
pub struct Engine {
    /// The share of the measured time that lay between samples, as a mean over the pages.
    pub coverage: Option<f64>,
    pub restarts: Option<u64>,
    /// The tokens that the engines generated, for each one of ours.
    pub output_tokens_ratio: Option<f64>,
    pub prefix_cache_hit_share: Option<f64>,
    pub external_cache_hit_share: Option<f64>,
    pub preemptions: Option<u64>,
    pub speculative_acceptance_rate: Option<f64>,
    pub speculative_acceptance_length: Option<f64>,
    pub mean_ttft_ms: Option<f64>,
    pub mean_itl_ms: Option<f64>,
    #[serde(skip)]
    pub seconds: f64,
    /// The share of the tokens that were in flight at an edge of the window. Some engines count a
    /// reply only when it ends, so those may fall on either side.
    #[serde(skip)]
    edge_share: f64,
}

/// What one page counted in the window, and the time that this covers.
fn rise(window: &Window, samples: &[&ServerSample]) -> (ServerTotals, f64) {
    let (span, near) = (window.span, SCRAPE_EVERY.times(2));
    let mut from = samples.partition_point(|sample| sample.at < span.from);
    let mut until = samples.partition_point(|sample| sample.at <= span.until).max(from);
    // A sample just outside takes in the whole step, if it holds no request of another.
    let reach = window.quiet.overlap(Span { from: span.from - near, until: span.until + near });
    from -= usize::from(from > 0 && reach.contains(samples[from - 1].at));
    until += usize::from(samples.get(until).is_some_and(|next| reach.contains(next.at)));
    let (mut totals, mut seconds) = (ServerTotals::default(), 0.0);
    for pair in samples[from..until].windows(2) {
        if let Some(rise) = pair[1].totals.since(&pair[0].totals) {
            totals.merge(&rise);
            seconds += window.seconds(span.overlap(Span { from: pair[0].at, until: pair[1].at }));
        }
    }
    (totals, seconds)
}

impl Engine {
    pub fn new(run: &Run, window: &Window, pages: &[&[&ServerSample]]) -> Self {
        let (mut totals, mut covered, mut restarts) = (ServerTotals::default(), 0.0, 0.0);
        for (rise, seconds) in pages.iter().map(|samples| rise(window, samples)) {
            let resets = rise.get(Resets).unwrap_or(0.0);
            restarts += resets;
            if resets < UNUSABLE_RESETS {
                totals.merge(&rise);
                covered += seconds;
            }
        }
        let seconds = window.seconds(window.span);
        let coverage = per(covered / pages.len() as f64, seconds);
        let edge_share = per(window.reply.as_secs_f64(), seconds).unwrap_or(1.0);
        let bare = Self {
            coverage,
            edge_share,
            restarts: Some(restarts as u64),
            seconds,
            ..Self::default()
        };
        if coverage.is_none_or(|share| share < MIN_COVERAGE) {
            return bare;
        }
        let quotient = |part: ServerTotal, whole| per(totals.get(part)?, totals.get(whole)?);
        let millis = |sum, count| quotient(sum, count).map(|seconds| seconds * 1e3);
        Self {
            output_tokens_ratio: totals
                .get(OutputTokens)
                .and_then(|it| per(it, window.our_tokens(run))),
            prefix_cache_hit_share: quotient(CacheHits, CacheQueries),
            external_cache_hit_share: quotient(ExternalCacheHits, ExternalCacheQueries),
            preemptions: totals.get(Preemptions).map(|count| count.round() as u64),
            speculative_acceptance_rate: quotient(AcceptedTokens, DraftTokens)
                .or(quotient(AcceptanceRates, AcceptanceReadings)),
            speculative_acceptance_length: (quotient(AcceptedTokens, Drafts).map(|it| it + 1.0))
                .or(quotient(DecodedTokens, Drafts))
                .or(quotient(AcceptanceLengths, AcceptanceReadings)),
            mean_ttft_ms: millis(TtftSeconds, Ttfts),
            mean_itl_ms: millis(ItlSeconds, Itls),
            ..bare
        }
    }

    pub fn has_other_traffic(&self) -> bool {
        self.output_tokens_ratio.is_some_and(|ratio| ratio > OTHER_TRAFFIC + self.edge_share)
    }

    pub fn saw_too_little(&self) -> bool {
        self.output_tokens_ratio.is_some_and(|ratio| ratio < FEWER_TOKENS - self.edge_share)
    }
}
