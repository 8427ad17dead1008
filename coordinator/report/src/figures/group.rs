//! Every figure of one set of requests.

use std::collections::BTreeMap;

use common::{Count, ErrorKind, Histogram, Metric, Micros, Money, Share, Tally, ratio};
use serde::Serialize;

use super::{
    HourlyCost, HourlyCosts, Named, Offered, Steady, active_span, max_in_flight, per, priced_types,
};
use crate::records::Records;
use crate::run::{Part, Run, Scope};

#[derive(Serialize)]
pub struct Group {
    pub requests: Requests,
    pub errors: BTreeMap<ErrorKind, u64>,
    pub error_messages: BTreeMap<ErrorKind, BTreeMap<String, u64>>,
    pub error_rate: Option<f64>,
    /// In a closed loop, the share of users' time spent waiting after failures.
    pub backoff_share: Option<f64>,
    /// With `retries`.
    pub attempts: Option<super::Attempts>,
    pub tokens: Tokens,
    /// Of failed and cancelled requests.
    pub wasted_tokens: WastedTokens,
    #[serde(flatten)]
    pub latencies: Latencies,
    /// Percentiles that are only the largest sample, such as `ttft.p99`.
    pub too_few_samples: Vec<String>,
    pub duration_s: Option<f64>,
    pub steady_duration_s: Option<f64>,
    pub output_tokens_per_s: Option<f64>,
    pub steady_output_tokens_per_s: Option<f64>,
    pub input_tokens_per_s: Option<f64>,
    pub requests_per_s: Option<f64>,
    pub offered_requests_per_s: Option<f64>,
    pub per_user_tokens_per_s: Option<f64>,
    pub concurrency: Concurrency,
    pub goodput: Option<f64>,
    pub good_requests_per_s: Option<f64>,
    pub cost_usd: Option<f64>,
    pub cost_per_request_usd: Option<f64>,
    /// Each divides the whole cost, so they do not add up.
    pub cost_per_million_tokens_usd: CostPerMillion,
    pub tokens_per_event: Option<f64>,
    pub cache_hit_share: Option<f64>,
    pub counted_by: Named<u64>,
    pub quality: Named<u64>,
    pub resent: u64,
    #[serde(skip)]
    pub tally: Tally,
    /// The basis of unit costs. It charges an hourly price at the steady throughput.
    #[serde(skip)]
    pub steady_cost: Option<Money>,
}

#[derive(Serialize)]
pub struct Requests {
    pub scheduled: u64,
    pub succeeded: u64,
    pub failed: u64,
    pub cancelled: u64,
    pub skipped: u64,
    pub unknown: u64,
}

#[derive(Serialize)]
pub struct Tokens {
    pub input: u64,
    pub output: u64,
    pub cached: u64,
    pub reasoning: u64,
    pub cache_write: u64,
}

#[derive(Serialize)]
pub struct WastedTokens {
    pub input: u64,
    pub output: u64,
}

#[derive(Serialize)]
pub struct Concurrency {
    pub offered: Option<serde_json::Number>,
    pub mean: Option<f64>,
    pub peak: Option<u32>,
    pub littles_law: Option<f64>,
}

#[derive(Serialize)]
pub struct CostPerMillion {
    pub output: Option<f64>,
    pub input: Option<f64>,
    pub total: Option<f64>,
}

/// In milliseconds.
#[derive(Clone, Copy, Serialize)]
pub struct Latency {
    pub count: u64,
    pub min: Option<f64>,
    pub mean: Option<f64>,
    pub p50: Option<f64>,
    pub p90: Option<f64>,
    pub p95: Option<f64>,
    pub p99: Option<f64>,
    pub p999: Option<f64>,
    pub max: Option<f64>,
}

impl From<&Histogram> for Latency {
    fn from(histogram: &Histogram) -> Self {
        let [p50, p90, p95, p99, p999] =
            histogram.percentiles(Share::REPORTED).map(|value| value.map(Micros::as_millis_f64));
        let min = histogram.exact().map(|exact| exact.min.as_millis_f64());
        let max = histogram.exact().map(|exact| exact.max.as_millis_f64());
        Self {
            count: histogram.count(),
            min,
            mean: histogram.mean_ms(),
            p50,
            p90,
            p95,
            p99,
            p999,
            max,
        }
    }
}

pub struct Latencies(enum_map::EnumMap<Metric, Latency>);

impl Serialize for Latencies {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(metric, value)| (format!("{metric}_ms"), value)))
    }
}

impl Group {
    pub fn latency(&self, metric: Metric) -> &Latency {
        &self.latencies.0[metric]
    }

    /// Output tokens a second: the steady rate, where there is one.
    pub fn throughput(&self) -> Option<f64> {
        self.steady_output_tokens_per_s.or(self.output_tokens_per_s)
    }
}

/// Works out the [`Group`] of any scope.
pub struct GroupBuilder<'a> {
    pub run: &'a Run,
    pub records: &'a Records,
    pub steady: Steady,
    hourly_costs: HourlyCosts,
}

impl<'a> GroupBuilder<'a> {
    pub fn new(run: &'a Run, records: &'a Records) -> Self {
        let steady = Steady::new(run);
        Self { run, records, hourly_costs: HourlyCosts::new(run, &steady), steady }
    }

    /// The scopes must not overlap.
    pub fn split<'s>(&self, scopes: impl IntoIterator<Item = (String, Scope<'s>)>) -> Named<Group> {
        let (names, scopes): (Vec<_>, Vec<_>) = scopes.into_iter().unzip();
        let peaks = self.records.peaks(&scopes);
        let groups = scopes.iter().enumerate().map(|(index, &scope)| {
            let mut group = self.group(scope);
            let exact = peaks.as_ref().map(|peaks| peaks[index]).filter(|&peak| peak > 0);
            // A correction to a worker's clock can make one user's requests seem to overlap.
            let most = max_in_flight(self.run, scope).unwrap_or(u32::MAX);
            // The exact peak counts only measured requests, but warm-up ones may be in flight too.
            let has_warmup = self.run.plan().load.shape.stages.iter().any(|stage| stage.warmup);
            let peak = exact.max(
                (exact.is_none() || has_warmup).then(|| self.peak_on_timeline(scope)).flatten(),
            );
            group.concurrency.peak = peak.map(|peak| peak.min(most));
            group
        });
        names.into_iter().zip(groups).collect()
    }

    /// The highest mean concurrency of any interval: a lower bound on the true peak.
    fn peak_on_timeline(&self, scope: Scope) -> Option<u32> {
        let active = active_span(&self.run.parts(Some(scope).filter(Scope::is_whole_lanes)?));
        let times = self.run.contents.timeline.chunk_by(|one, next| one.span == next.span);
        let means = times.filter(|lanes| super::overlaps(lanes[0].span, &[active])).map(|lanes| {
            let in_scope = lanes.iter().filter(|interval| scope.has_lane(interval.lane));
            let busy: f64 = in_scope.map(|interval| interval.flow.busy.0 as f64).sum();
            (busy / lanes[0].span.length().0 as f64).round() as u32
        });
        means.max().map(|peak| peak.max(1))
    }

    /// From the first send to the last reply of each step, less pauses. Every region, type and
    /// slice of an endpoint gets the same duration, so that their rates add up and a rare type's
    /// rate is not inflated.
    fn seconds(&self, scope: Scope) -> f64 {
        let parts =
            self.run.parts(Scope { region: None, request_type: None, slice: None, ..scope });
        let steps = parts.chunk_by(|one, next| one.step == next.step);
        let lengths = steps.filter_map(|parts| {
            let (active, clock) = (active_span(parts), &self.run.step(parts[0].step)?.clock);
            // If no load followed a pause, the replies that ended in it are the final drain, so
            // that time counts.
            let last_drain = clock.pauses.iter().filter(|pause| pause.until >= active.until);
            let last_drain =
                last_drain.fold(Micros::ZERO, |sum, pause| sum + pause.overlap(active).length());
            Some((clock.unpaused(active) + last_drain).as_secs_f64())
        });
        lengths.sum()
    }

    /// The cost, and the cost with an hourly price taken at the steady rate.
    fn costs(
        &self,
        parts: &[Part],
        tally: &Tally,
        steady_tokens: Option<f64>,
    ) -> Option<(f64, f64)> {
        let priced = |part: &Part| {
            priced_types(self.run, part.lane, part.cell.map(|cell| cell.request_type)).any(|is| is)
        };
        let mut hourly = HourlyCost::default();
        parts.iter().for_each(|part| hourly.add(self.hourly_costs.of(part), 1.0));
        let output = tally.counts[Count::OutputTokens] as f64;
        let steady_hourly = steady_tokens.and_then(|tokens| per(hourly.steady * output, tokens));
        let tokens = tally.token_cost().as_usd();
        (parts.iter().any(priced) || hourly.whole > 0.0)
            .then(|| (tokens + hourly.whole, tokens + steady_hourly.unwrap_or(hourly.whole)))
    }

    /// Leaves out the peak concurrency, which takes a pass over the records.
    pub fn group(&self, scope: Scope) -> Group {
        let parts = self.run.parts(scope);
        let tally: Tally = parts.iter().map(|part| &part.totals.tally).sum();
        let counts = tally.counts;
        let seconds = self.seconds(scope);
        let rate = |count| per(counts[count] as f64, seconds);
        let steady_seconds = self.steady.seconds(scope).filter(|_| tally.sent() > 0);
        let steady_tokens =
            steady_seconds.map(|_| parts.iter().map(|part| self.steady.tokens(part)).sum());
        let (cost_usd, steady_cost) = self.costs(&parts, &tally, steady_tokens).unzip();
        let cost_of = |units: u64, of: f64| per(steady_cost? * of, units as f64);
        let (input, output) = (counts[Count::InputTokens], counts[Count::OutputTokens]);
        let offered = Offered::new(self.run, scope);
        let mean_e2e_s = tally.latencies[Metric::E2e].mean_ms().map(|ms| ms / 1e3);
        let named = |kinds: &[(&str, Count)]| {
            kinds.iter().map(|&(name, count)| (name.to_owned(), counts[count])).collect()
        };
        Group {
            requests: Requests {
                scheduled: tally.scheduled(),
                succeeded: counts[Count::Succeeded],
                failed: counts[Count::Failed],
                cancelled: counts[Count::Cancelled],
                skipped: tally.skipped(),
                unknown: counts[Count::Unknown],
            },
            errors: tally.errors.iter().map(|(&kind, errors)| (kind, errors.count)).collect(),
            error_messages: (tally.errors.iter())
                .map(|(&kind, errors)| (kind, errors.messages.clone()))
                .collect(),
            error_rate: tally.error_rate(),
            backoff_share: tally.backoff_share(),
            attempts: (self.run.plan().load.retries > 0).then(|| super::Attempts::of(&tally)),
            tokens: Tokens {
                input,
                output,
                cached: counts[Count::CachedTokens],
                reasoning: counts[Count::ReasoningTokens],
                cache_write: counts[Count::CacheWriteTokens],
            },
            wasted_tokens: WastedTokens {
                input: counts[Count::WastedInputTokens],
                output: counts[Count::WastedOutputTokens],
            },
            latencies: Latencies(enum_map::EnumMap::from_fn(|metric| {
                Latency::from(&tally.latencies[metric])
            })),
            too_few_samples: too_few_samples(&tally),
            duration_s: Some(seconds).filter(|&seconds| seconds > 0.0),
            steady_duration_s: steady_seconds,
            output_tokens_per_s: rate(Count::OutputTokens),
            steady_output_tokens_per_s: steady_tokens.zip(steady_seconds).map(|(n, s)| n / s),
            input_tokens_per_s: rate(Count::InputTokens),
            requests_per_s: rate(Count::Succeeded),
            offered_requests_per_s: offered.rate,
            per_user_tokens_per_s: tally.per_user_tokens_per_s(),
            concurrency: Concurrency {
                offered: offered.users.and_then(json_number),
                mean: rate(Count::BusyMicros).map(|micros| micros / 1e6),
                peak: None,
                littles_law: rate(Count::Succeeded).zip(mean_e2e_s).map(|(rate, e2e)| rate * e2e),
            },
            goodput: tally.goodput(),
            good_requests_per_s: rate(Count::Good),
            cost_usd,
            cost_per_request_usd: cost_of(counts[Count::Succeeded], 1.0),
            cost_per_million_tokens_usd: CostPerMillion {
                output: cost_of(output, 1e6),
                input: cost_of(input, 1e6),
                total: cost_of(input.saturating_add(output), 1e6),
            },
            tokens_per_event: ratio(counts[Count::StreamedTokens], counts[Count::TextEvents]),
            cache_hit_share: ratio(counts[Count::CachedTokens], input),
            counted_by: named(&COUNTING_METHODS),
            quality: named(&QUALITIES),
            resent: counts[Count::Resent],
            steady_cost: steady_cost.map(Money::from_usd),
            tally,
        }
    }
}

pub const COUNTING_METHODS: [(&str, Count); 3] = [
    ("usage", Count::CountedByUsage),
    ("tokenizer", Count::CountedByTokenizer),
    ("events", Count::CountedByEvents),
];

const QUALITIES: [(&str, Count); 7] = [
    ("truncated", Count::Truncated),
    ("filtered", Count::Filtered),
    ("short", Count::Short),
    ("no_text", Count::NoText),
    ("prompt_cut", Count::PromptCut),
    ("check_failed", Count::CheckFailed),
    ("untimed", Count::Untimed),
];

/// An integer where possible, so that JSON says 8 users and not 8.0.
pub fn json_number(value: f64) -> Option<serde_json::Number> {
    if value.fract() == 0.0 {
        Some((value as u64).into())
    } else {
        serde_json::Number::from_f64(value)
    }
}

fn too_few_samples(tally: &Tally) -> Vec<String> {
    let of_metric = |metric| {
        let count = tally.latencies[metric].count();
        let shares = Share::REPORTED.into_iter();
        shares
            .filter(move |share| (1..share.samples_needed()).contains(&count))
            .map(move |share| format!("{metric}.p{}", share.as_percent()))
    };
    Metric::JUDGED.into_iter().flat_map(of_metric).collect()
}
