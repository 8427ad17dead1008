//! How an endpoint changed while its load stayed the same.

use common::{Count, EndpointId, Metric, Micros, Share, Span};
use serde::Serialize;

use super::{GroupBuilder, Period, median_ms, overlaps, percentile_ms};
use crate::run::{Phase, Scope};

/// The steady time is cut into this many periods, and the first is compared with the last.
const PERIODS: u64 = 5;
const MIN_PERIOD: Micros = Micros::from_secs(2);
/// The worst interval is looked for among about this many.
const INTERVALS: usize = 100;
/// An error rate above this is worse than any latency.
const MANY_ERRORS: f64 = 0.05;

#[derive(Serialize)]
pub struct Drift {
    #[serde(skip)]
    pub label: String,
    pub endpoint: String,
    pub first: Sample,
    pub last: Sample,
    /// The interval with the highest error rate above `MANY_ERRORS`. Failing that, the one with the
    /// highest p95 TTFT, or p95 E2E if nothing is streamed.
    pub worst: Sample,
}

impl Drift {
    /// Whether tokens came a quarter more slowly at the end than at the start.
    pub fn slowed_tokens(&self) -> bool {
        self.first.tpot_p50_ms.zip(self.last.tpot_p50_ms).is_some_and(|(from, to)| to > from * 1.25)
    }
}

/// The longest gap inside any of an endpoint's streams.
#[derive(Serialize)]
pub struct Stall {
    #[serde(skip)]
    pub label: String,
    pub endpoint: String,
    pub longest_stall_ms: f64,
    /// When the request that stalled was due, if its record was kept.
    pub longest_stall_at_s: Option<f64>,
}

#[derive(Serialize)]
pub struct Sample {
    pub from_s: f64,
    pub until_s: f64,
    pub succeeded: u64,
    pub error_rate: Option<f64>,
    pub output_tokens_per_s: Option<f64>,
    pub ttft_p50_ms: Option<f64>,
    pub ttft_p95_ms: Option<f64>,
    pub tpot_p50_ms: Option<f64>,
    pub e2e_p50_ms: Option<f64>,
    pub e2e_p95_ms: Option<f64>,
}

impl Sample {
    fn new(intervals: &[&journal::Interval]) -> Option<Self> {
        let span = Span { from: intervals.first()?.span.from, until: intervals.last()?.span.until };
        let Period { tally, flow, .. } = Period::of(span, intervals.iter().copied());
        // The span may hold outages, whose intervals are not among these.
        let times = intervals.chunk_by(|one, next| one.span == next.span);
        let seconds = times.map(|lanes| lanes[0].span.length().as_secs_f64()).sum();
        Some(Self {
            from_s: span.from.as_secs_f64(),
            until_s: span.until.as_secs_f64(),
            succeeded: tally.counts[Count::Succeeded],
            error_rate: tally.error_rate(),
            output_tokens_per_s: super::per(flow.output_tokens as f64, seconds),
            ttft_p50_ms: median_ms(&tally, Metric::Ttft),
            ttft_p95_ms: percentile_ms(&tally, Metric::Ttft, Share::P95),
            tpot_p50_ms: median_ms(&tally, Metric::Tpot),
            e2e_p50_ms: median_ms(&tally, Metric::E2e),
            e2e_p95_ms: percentile_ms(&tally, Metric::E2e, Share::P95),
        })
    }

    fn compare_badness(&self, other: &Self) -> std::cmp::Ordering {
        let errors = |of: &Self| of.error_rate.filter(|&rate| rate > MANY_ERRORS).unwrap_or(0.0);
        let slowness = |of: &Self| of.ttft_p95_ms.or(of.e2e_p95_ms).unwrap_or(0.0);
        errors(self).total_cmp(&errors(other)).then(slowness(self).total_cmp(&slowness(other)))
    }
}

/// For each endpoint, over the longest stage with a level load.
pub fn drifts(builder: &GroupBuilder, scope: Scope) -> Vec<Drift> {
    let (run, outages) = (builder.run, builder.run.outages());
    let steps = run.load_steps().filter(|log| scope.has_step(log.step.id));
    let level_spans = steps.flat_map(|log| {
        let so_far = |span: Span| Span { until: span.until.min(run.end_of(log)), ..span };
        log.clock.level_spans(&log.step.shape).map(move |(_, span)| so_far(span))
    });
    let Some(level) = level_spans.max_by_key(|span| span.length()) else { return Vec::new() };
    let of_endpoint = |(endpoint, name): (EndpointId, &str)| {
        let scope = Scope { endpoint: Some(endpoint), ..scope };
        let tally = run.tally(Phase::Measured, scope);
        // Only quick requests can end in a stage's first moments.
        let settled = level.from + tally.latencies[Metric::E2e].percentile(Share::P95)?;
        let span = Span { from: settled, ..level };
        let period = Some(Micros(span.length().0 / PERIODS)).filter(|&p| p >= MIN_PERIOD)?;
        let intervals: Vec<_> = (run.contents.timeline.iter())
            .filter(|each| each.lane.endpoint == endpoint && span.overlap(each.span) == each.span)
            .filter(|each| !overlaps(each.span, &outages))
            .collect();
        let first = intervals.partition_point(|each| each.span.from < span.from + period);
        let last = intervals.partition_point(|each| each.span.until <= span.until - period);
        let width = (span.length().0 / INTERVALS as u64).max(1);
        let worst = intervals
            .chunk_by(|one, next| one.span.from.0 / width == next.span.from.0 / width)
            .filter_map(Sample::new)
            .max_by(Sample::compare_badness)?;
        Some(Drift {
            label: run.label(scope),
            endpoint: name.into(),
            first: Sample::new(&intervals[..first])?,
            last: Sample::new(&intervals[last..])?,
            worst,
        })
    };
    run.endpoints().filter_map(of_endpoint).collect()
}

/// Over every measured request, of all steps.
pub fn stalls(builder: &GroupBuilder) -> Vec<Stall> {
    let run = builder.run;
    let of_endpoint = |(endpoint, name): (EndpointId, &str)| {
        let scope = Scope { endpoint: Some(endpoint), ..Scope::default() };
        let cells = run.cells(Phase::Measured, scope);
        let gaps = cells.filter_map(|(_, totals)| totals.tally.latencies[Metric::Itl].exact());
        let stall = gaps.map(|exact| exact.max).max()?;
        let recorded = builder.records.longest_stalls.get(&endpoint).filter(|it| it.0 == stall);
        Some(Stall {
            label: run.label(scope),
            endpoint: name.into(),
            longest_stall_ms: stall.as_millis_f64(),
            longest_stall_at_s: recorded.map(|(_, due)| due.as_secs_f64()),
        })
    };
    run.endpoints().filter_map(of_endpoint).collect()
}
