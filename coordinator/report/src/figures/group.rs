//! Every figure of one set of requests.

use std::collections::BTreeMap;

use common::assessment::Outcome;
use common::steady::{self, LevelStage, Throughput, Window, steady_hourly_cost};
use common::{Count, ErrorKind, Histogram, Metric, Micros, Money, Share, Tally, ratio};
use journal::Slice;
use serde::Serialize;

use super::gpus::gpus_serving;
use super::server::{ServerPages, ServerSide};
use super::{
    Capacity, HourlyCosts, Named, Offered, active_span, json_number, max_in_flight, per,
    priced_types,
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
    /// Where requests come in sessions.
    pub sessions: Option<super::Sessions>,
    pub tool_calls: super::ToolCalls,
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
    /// Only where these requests had one endpoint's GPUs to themselves.
    pub gpus: Option<u32>,
    /// At the steady rate, where there is one.
    pub output_tokens_per_s_per_gpu: Option<f64>,
    pub input_tokens_per_s: Option<f64>,
    pub requests_per_s: Option<f64>,
    pub steady_requests_per_s: Option<f64>,
    pub offered_requests_per_s: Option<f64>,
    /// Only where a session has several turns. An open loop's rate counts sessions.
    pub sessions_per_s: Option<f64>,
    pub offered_sessions_per_s: Option<f64>,
    /// `None` if most streams were buffered.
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
    pub cache: super::Cache,
    pub counted_by: Named<u64>,
    pub quality: Named<u64>,
    pub resent: u64,
    #[serde(flatten)]
    pub side: ServerSide,
    /// Of one endpoint in a study.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub capacity: Option<Capacity>,
    /// Of one endpoint in a study's step.
    #[serde(flatten)]
    pub result: Option<StepResult>,
    #[serde(skip)]
    pub tally: Tally,
}

#[derive(Clone, Serialize)]
pub struct StepResult {
    pub slo: Outcome,
    /// Why the SLO was not met, or why the pass is not counted.
    pub reason: Option<String>,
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
        let shown = self.0.iter().filter(|(metric, _)| !metric.is_a_bound());
        serializer.collect_map(shown.map(|(metric, value)| (format!("{metric}_ms"), value)))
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

    /// Successes a second: the steady rate, where there is one.
    pub fn request_rate(&self) -> Option<f64> {
        self.steady_requests_per_s.or(self.requests_per_s)
    }
}

/// Works out the [`Group`] of any scope.
pub struct GroupBuilder<'a> {
    pub run: &'a Run,
    pub records: &'a Records,
    windows: Vec<Window>,
    hourly_costs: HourlyCosts,
    server_pages: ServerPages<'a>,
}

impl<'a> GroupBuilder<'a> {
    pub fn new(run: &'a Run, records: &'a Records) -> Self {
        let loads = run
            .load_steps()
            .flat_map(|log| log.step.endpoints().into_iter().map(move |id| (log, id)));
        let stages = loads
            .flat_map(|(log, endpoint)| LevelStage::all(run.view().of(&log.step), log, endpoint));
        let windows = stages.filter_map(|stage| stage.window()).collect();
        Self {
            run,
            records,
            windows,
            hourly_costs: HourlyCosts::new(run),
            server_pages: ServerPages::new(run),
        }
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
            let has_warmup = self.run.plans(scope).any(|plan| plan.load.shape.warm_up().is_some());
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
    fn duration(&self, scope: Scope) -> Micros {
        let parts = self.peers(scope);
        let steps = parts.chunk_by(|one, next| one.step == next.step);
        let lengths = steps.filter_map(|parts| {
            Some(self.run.step(parts[0].step)?.clock.active_time(active_span(parts)).0)
        });
        Micros(lengths.sum())
    }

    /// Every request that shared the endpoints with those of `scope`.
    fn peers(&self, scope: Scope) -> Vec<Part<'a>> {
        self.run.parts(Scope { region: None, request_type: None, slice: None, ..scope })
    }

    /// The steady rates of `parts`, if each of their endpoints has them, and what hourly prices add
    /// to their unit costs.
    fn steady(&self, scope: Scope, parts: &[Part]) -> (Option<Throughput>, Money) {
        let has_hourly_price = !self.run.rentals().is_empty();
        let of_endpoint = |(endpoint, _)| {
            let scope = Scope { endpoint: Some(endpoint), ..scope };
            let own = parts.iter().filter(|part| part.lane.endpoint == endpoint);
            let own = Some(own.map(steady::Part::from).collect::<Vec<_>>())
                .filter(|own| !own.is_empty())?;
            let is_in_scope =
                |it: &&Window| it.endpoint == endpoint && scope.has_stage(it.step, it.stage);
            let throughput = Throughput::of(self.windows.iter().filter(is_in_scope), &own);
            let hourly = has_hourly_price.then(|| {
                let peers: Vec<_> = self.peers(scope).iter().map(steady::Part::from).collect();
                steady_hourly_cost(self.run.view(), &own, &peers, throughput, self.duration(scope))
            });
            Some((throughput, hourly.unwrap_or_default()))
        };
        let (rates, costs): (Vec<_>, Vec<Money>) =
            self.run.endpoints().filter_map(of_endpoint).unzip();
        let together = |one: Throughput, other: Throughput| Throughput {
            time: one.time.max(other.time),
            requests_per_s: one.requests_per_s + other.requests_per_s,
            output_tokens_per_s: one.output_tokens_per_s + other.output_tokens_per_s,
            relative_error: None,
        };
        let rates: Option<Vec<_>> = rates.into_iter().collect();
        (rates.and_then(|rates| rates.into_iter().reduce(together)), costs.into_iter().sum())
    }

    fn cost_usd(&self, parts: &[Part], tally: &Tally) -> Option<f64> {
        let priced = |part: &Part| {
            let request_type = part.cell.map(|cell| cell.request_type);
            let scope = Scope { step: Some(part.step), request_type, ..Scope::default() };
            priced_types(self.run, scope, part.lane).any(|is| is)
        };
        let hourly: f64 = parts.iter().map(|part| self.hourly_costs.usd_of(part)).sum();
        (parts.iter().any(priced) || hourly > 0.0).then(|| tally.token_cost().as_usd() + hourly)
    }

    /// Leaves out the peak concurrency, which takes a pass over the records.
    pub fn group(&self, scope: Scope) -> Group {
        let parts = self.run.parts(scope);
        let tally: Tally = parts.iter().map(|part| &part.totals.tally).sum();
        let counts = tally.counts;
        let seconds = self.duration(scope).as_secs_f64();
        let rate = |count| per(counts[count] as f64, seconds);
        let (steady, hourly) = self.steady(scope, &parts);
        let steady = steady.filter(|_| tally.sent() > 0);
        let cost_usd = self.cost_usd(&parts, &tally);
        let steady_cost = cost_usd.map(|_| (tally.token_cost() + hourly).as_usd());
        // Sessions that start midway have no first call, and those that are cut off lack their last.
        let planned = self.run.plan().has_agents().then(|| self.run.plan().mean_turns());
        let is_whole = counts[Count::SessionsMidway] + counts[Count::SessionsCut] == 0;
        let turns = Some(planned.filter(|_| !is_whole).unwrap_or(tally.requests_per_session()))
            .filter(|&turns| turns > 1.0 && turns.is_finite() && scope.slice.is_none());
        let cost_of = |units: u64, of: f64| per(steady_cost? * of, units as f64);
        let (input, output) = (counts[Count::InputTokens], counts[Count::OutputTokens]);
        let has_gpus = self.run.plan().endpoints.iter().any(|endpoint| endpoint.gpus.is_some());
        let gpus = has_gpus.then(|| gpus_serving(self.run, &parts, &self.peers(scope))).flatten();
        let throughput = steady.map(|it| it.output_tokens_per_s).or(rate(Count::OutputTokens));
        let is_of_calls = matches!(scope.slice, Some(Slice::Turn(_) | Slice::Context(_)));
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
            attempts: self
                .run
                .plans(scope)
                .any(|plan| plan.load.retries > 0)
                .then(|| super::Attempts::of(&tally)),
            sessions: super::Sessions::of(&tally).filter(|_| !is_of_calls),
            tool_calls: super::ToolCalls::of(&tally),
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
            steady_duration_s: steady.map(|steady| steady.time.as_secs_f64()),
            output_tokens_per_s: rate(Count::OutputTokens),
            steady_output_tokens_per_s: steady.map(|steady| steady.output_tokens_per_s),
            gpus,
            output_tokens_per_s_per_gpu: throughput.zip(gpus).map(|(all, n)| all / f64::from(n)),
            input_tokens_per_s: rate(Count::InputTokens),
            requests_per_s: rate(Count::Succeeded),
            steady_requests_per_s: steady.map(|steady| steady.requests_per_s),
            offered_requests_per_s: offered.rate.map(|rate| rate * turns.unwrap_or(1.0)),
            sessions_per_s: turns.and_then(|turns| per(tally.sent() as f64 / turns, seconds)),
            offered_sessions_per_s: turns.and(offered.rate),
            per_user_tokens_per_s: tally.per_user_tokens_per_s().filter(|_| !tally.hides_speed()),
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
            tokens_per_event: tally.tokens_per_event(),
            cache_hit_share: ratio(counts[Count::CachedTokens], input),
            cache: super::Cache::of(&self.records.misses, scope, &parts, &tally),
            counted_by: named(&COUNTING_METHODS),
            quality: named(&QUALITIES),
            resent: counts[Count::Resent],
            side: self.server_pages.side(scope, &parts, throughput),
            capacity: None,
            result: None,
            tally,
        }
    }
}

pub const COUNTING_METHODS: [(&str, Count); 3] = [
    ("usage", Count::CountedByUsage),
    ("tokenizer", Count::CountedByTokenizer),
    ("events", Count::CountedByEvents),
];

const QUALITIES: [(&str, Count); 9] = [
    ("truncated", Count::Truncated),
    ("filtered", Count::Filtered),
    ("short", Count::Short),
    ("no_text", Count::NoText),
    ("prompt_cut", Count::PromptCut),
    ("check_failed", Count::CheckFailed),
    ("untimed", Count::Untimed),
    ("buffered", Count::Buffered),
    ("unconfirmed_end", Count::UnconfirmedEnd),
];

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
