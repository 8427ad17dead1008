//! Which metrics there are.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use common::{
    Count, EndpointId, Histogram, Metric, Micros, Money, Presence, RunSpec, Share, Tally,
};

use super::family::{Buckets, Family, Labels, Points};
use crate::state::{ExportStats, Member, Phase, Run, Series, Shared};

/// From 1 ms to 1,000 s in round numbers, each at most an eighth above the one before.
pub static BOUNDS: LazyLock<Vec<Micros>> = LazyLock::new(|| {
    let hundredths = [
        110, 120, 130, 140, 150, 160, 180, 200, 225, 250, 275, 300, 330, 360, 400, 450, 500, 550,
        600, 650, 700, 750, 800, 900, 1000,
    ];
    let decades = (1..=6).flat_map(|decade| hundredths.map(|step| step * 10_u64.pow(decade)));
    std::iter::once(1_000).chain(decades).map(Micros).collect()
});

const LATENCIES: [(Metric, &str, &str); 5] = [
    (Metric::Ttft, "ttft", "Time to first token."),
    (Metric::Itl, "itl", "Gaps between text events."),
    (Metric::Tpot, "tpot", "Time per output token."),
    (Metric::E2e, "e2e", "Time from the send to the end of the reply."),
    (Metric::SendLag, "send_lag", "Time from when a request was due to its send."),
];

/// Sorting every histogram is slow, so it must not run on the threads that serve workers.
pub async fn collect(shared: Arc<Shared>) -> Vec<Family> {
    tokio::task::spawn_blocking(move || {
        let run = shared.run().clone();
        let export_stats = shared.export_stats().clone();
        families(&shared, &run, &export_stats)
    })
    .await
    .unwrap_or_default()
}

/// What earlier coordinators of this run had counted. It is given once, after the first commit.
pub async fn take_from_before_resume(shared: Arc<Shared>) -> Vec<Family> {
    let Some(run) = shared.run().at_resume.take() else { return Vec::new() };
    let collect = move || families(&shared, &run, &ExportStats::default());
    tokio::task::spawn_blocking(collect).await.unwrap_or_default()
}

fn families(shared: &Shared, run: &Run, export_stats: &ExportStats) -> Vec<Family> {
    let view = View { spec: &shared.spec, run };
    let mut families = view.requests();
    families.extend(view.latencies());
    families.extend(view.money());
    families.extend(view.cluster(export_stats));
    families.retain(|family| !family.points.is_empty());
    families
}

fn counter(name: &'static str, help: &'static str, points: Vec<(Labels, f64)>) -> Family {
    Family { name, unit: "", help, points: Points::Counter(points) }
}

fn gauge(
    name: &'static str,
    help: &'static str,
    points: impl IntoIterator<Item = (Labels, f64)>,
) -> Family {
    Family { name, unit: "", help, points: Points::Gauge(points.into_iter().collect()) }
}

fn buckets(histogram: &Histogram) -> Buckets {
    let mut counts = vec![0; BOUNDS.len() + 1];
    for (value, count) in histogram.middles() {
        counts[BOUNDS.partition_point(|&bound| bound < value)] += count;
    }
    Buckets { counts, sum_s: histogram.exact().unwrap_or_default().sum.as_secs_f64() }
}

struct View<'a> {
    spec: &'a RunSpec,
    run: &'a Run,
}

impl View<'_> {
    fn endpoint(&self, id: EndpointId) -> (&'static str, String) {
        let endpoint = self.spec.plan.endpoints.get(id.index());
        ("endpoint", endpoint.map(|endpoint| endpoint.name.clone()).unwrap_or_default())
    }

    fn labels(&self, Series { phase, lane, request_type }: Series) -> Labels {
        let request = self.spec.plan.requests.get(request_type.index());
        vec![
            self.endpoint(lane.endpoint),
            ("region", self.run.log.regions.get(lane.region.index()).cloned().unwrap_or_default()),
            ("request_type", request.map(|request| request.name.clone()).unwrap_or_default()),
            ("phase", phase.name().into()),
        ]
    }

    fn per_series(&self, value: impl Fn(&Tally) -> f64) -> Vec<(Labels, f64)> {
        self.run
            .tallies
            .iter()
            .map(|(&series, tally)| (self.labels(series), value(tally)))
            .collect()
    }

    /// For each series, a point for each of its parts, which one more label tells apart.
    fn split(
        &self,
        label: &'static str,
        parts: impl Fn(&Tally) -> Vec<(&'static str, u64)>,
    ) -> Vec<(Labels, f64)> {
        let mut points = Vec::new();
        for (&series, tally) in &self.run.tallies {
            for (part, count) in parts(tally) {
                points.push((
                    [self.labels(series), vec![(label, part.into())]].concat(),
                    count as f64,
                ));
            }
        }
        points
    }

    fn requests(&self) -> Vec<Family> {
        let outcomes = self.split("outcome", |tally| {
            vec![
                ("succeeded", tally.counts[Count::Succeeded]),
                ("failed", tally.counts[Count::Failed]),
                ("cancelled", tally.counts[Count::Cancelled]),
                ("skipped", tally.skipped()),
            ]
        });
        let errors = self.split("kind", |tally| {
            tally.errors.iter().map(|(&kind, errors)| (kind.into(), errors.count)).collect()
        });
        let tokens = self.split("type", |tally| {
            vec![
                ("input", tally.counts[Count::InputTokens]),
                ("output", tally.counts[Count::OutputTokens]),
                ("cached", tally.counts[Count::CachedTokens]),
                ("reasoning", tally.counts[Count::ReasoningTokens]),
            ]
        });
        let good = self.per_series(|tally| tally.counts[Count::Good] as f64);
        let mut unknown: BTreeMap<_, _> =
            self.run.tallies.keys().map(|&series| (series, 0.0)).collect();
        let will_not_report =
            |member: &&Member| self.run.log.ended || member.log.presence == Presence::Lost;
        for member in self.run.members.values().filter(will_not_report) {
            for (cell, count) in member.log.open_requests() {
                if let Some(series) = Series::of(&self.run.log, cell) {
                    *unknown.entry(series).or_default() += count as f64;
                }
            }
        }
        let unknown = unknown.into_iter().map(|(series, count)| (self.labels(series), count));
        vec![
            counter("requests", "Requests that have ended, by outcome.", outcomes),
            counter("good_requests", "Successes that met every latency limit and check.", good),
            counter("errors", "Failed requests, by kind.", errors),
            counter(
                "tokens",
                "Tokens of successes. Input includes cached; output, reasoning.",
                tokens,
            ),
            gauge("unknown_requests", "Requests that lost workers may have sent.", unknown),
        ]
    }

    fn latencies(&self) -> Vec<Family> {
        let of_load = self.run.tallies.iter().filter(|(series, _)| series.phase >= Phase::Warmup);
        let mut families = Vec::new();
        let mut percentiles = Vec::new();
        for (metric, name, help) in LATENCIES {
            let mut points = Vec::new();
            let mut by_endpoint = BTreeMap::<EndpointId, Histogram>::new();
            for (&series, tally) in of_load.clone() {
                let histogram = &tally.latencies[metric];
                points.push((self.labels(series), buckets(histogram)));
                if series.phase == Phase::Measured {
                    by_endpoint.entry(series.lane.endpoint).or_default().merge(histogram);
                }
            }
            families.push(Family { name, unit: "s", help, points: Points::Histogram(points) });
            for (endpoint, histogram) in by_endpoint {
                let shares = [Share::P50, Share::P90, Share::P95, Share::P99, Share::P999];
                for (share, value) in shares.into_iter().zip(histogram.percentiles(shares)) {
                    let percentile = ("percentile", share.as_percent().to_string());
                    let labels = vec![self.endpoint(endpoint), ("metric", name.into()), percentile];
                    percentiles.extend(value.map(|value| (labels, value.as_secs_f64())));
                }
            }
        }
        let help = "Percentiles of all measured requests so far, as in the report.";
        families.push(Family { unit: "s", ..gauge("latency", help, percentiles) });
        families
    }

    /// A missing price is unknown, never zero, so a run without one has no such metrics.
    fn money(&self) -> Vec<Family> {
        let (plan, log) = (&self.spec.plan, &self.run.log);
        let is_priced = |series: &Series| {
            let Some(region) = log.regions.get(series.lane.region.index()) else { return false };
            plan.price(series.lane.endpoint, region, series.request_type).is_some()
        };
        let tallies = &self.run.tallies;
        let spend = tallies.values().map(Tally::token_cost).sum::<Money>() + log.time_cost;
        let lost = self.run.members.values().filter(|member| member.log.presence == Presence::Lost);
        let of_requests = tallies.values().map(|tally| tally.cost().unconfirmed);
        let unconfirmed =
            lost.map(|member| member.log.account.unreported()).chain(of_requests).sum();
        let point = |money: Money| (Vec::new(), money.as_usd());
        let if_priced = |money| tallies.keys().any(is_priced).then(|| point(money));
        let cap = log.cap.or(plan.max_spend).filter(|&cap| cap != Money::UNLIMITED);
        vec![
            gauge("spend_usd", "What all phases have cost so far.", if_priced(spend)),
            gauge(
                "spend_unconfirmed_usd",
                "What requests without usage and lost workers may have cost besides.",
                if_priced(unconfirmed),
            ),
            gauge("max_spend_usd", "The spend cap.", cap.map(point)),
        ]
    }

    fn cluster(&self, export_stats: &ExportStats) -> Vec<Family> {
        let mut workers = BTreeMap::<Labels, f64>::new();
        let mut in_flight = BTreeMap::<Labels, f64>::new();
        for member in self.run.members.values() {
            let region = ("region", member.log.region.clone());
            for state in [Presence::Live, Presence::Leaving, Presence::Left, Presence::Lost] {
                let labels = vec![region.clone(), ("state", state.to_string())];
                *workers.entry(labels).or_default() += f64::from(state == member.log.presence);
            }
            let held = self.run.in_flight.get(&member.log.name).filter(|_| member.until.is_none());
            *in_flight.entry(vec![region]).or_default() += f64::from(*held.unwrap_or(&0));
        }
        let identity = vec![("run", self.spec.name()), ("version", self.spec.version.clone())];
        let dropped = [
            ("spans", export_stats.spans_dropped),
            ("metrics", export_stats.metric_exports_failed),
        ]
        .map(|(signal, count)| (vec![("signal", signal.into())], count as f64));
        vec![
            gauge("workers", "Workers, by state.", workers),
            gauge("in_flight_requests", "Requests that await their reply.", in_flight),
            gauge(
                "running",
                "1 until the run has ended.",
                [(identity, f64::from(!self.run.log.ended))],
            ),
            counter(
                "telemetry_dropped",
                "Spans and metric exports that no collector took.",
                dropped.into(),
            ),
        ]
    }
}
