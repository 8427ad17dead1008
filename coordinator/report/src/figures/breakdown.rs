//! Where a request's time goes: the network, a queue, a full batch, or the model.

use common::{EndpointId, Lane, Metric, Share, Tally, VariantId};
use serde::Serialize;

use super::{Drift, max_in_flight, median_ms, per, percentile_ms, prompts_are_alike};
use crate::run::{Phase, Run, Scope};

/// A delay below this is never named as a cause.
const NOTICEABLE_MS: f64 = 20.0;
/// Nor is one under this share of the whole reply.
const NOTICEABLE_SHARE: f64 = 0.25;
/// How many standard errors make a slowdown sure. It is high, as five requests show a spread poorly.
const BEYOND_CHANCE: f64 = 5.0;
/// Five requests all miss a delay that the slowest 40% have only once in thirteen times.
const COMMON: Share = Share(600_000);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Cause {
    Model,
    Queueing,
    /// Tokens come more slowly in a full batch.
    Batching,
    Network,
    /// Something holds the stream back, so the first text says nothing of the model.
    Buffering,
    Unknown,
}

/// The time of the mean successful request in one lane. Network, queueing and model add up to
/// `first_text_ms`, and with `generation_ms` to `e2e_ms`.
#[derive(Serialize)]
pub struct Breakdown {
    #[serde(skip)]
    pub lane: Lane,
    #[serde(skip)]
    pub label: String,
    pub endpoint: String,
    pub region: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub variant: Option<VariantId>,
    pub cause: Cause,
    pub e2e_ms: f64,
    /// The share of E2E that is the model's time to the first text, and generation.
    pub inference_share: Option<f64>,
    /// TTFT, or E2E where nothing is streamed.
    pub first_text_ms: f64,
    /// The median bare TCP handshake.
    pub round_trip_ms: Option<f64>,
    /// The median of the requests that opened a connection.
    pub connect_ms: Option<f64>,
    /// The round trip, including any gateway, plus each request's share of connection set-up.
    pub network_ms: Option<f64>,
    /// How much longer the round trip is than from the nearest region.
    pub farther_ms: f64,
    pub queueing_ms: Option<f64>,
    pub model_ms: Option<f64>,
    /// From the first text to the end.
    pub generation_ms: Option<f64>,
    /// The part of `generation_ms` that one user alone does not wait.
    pub generation_slowed_ms: Option<f64>,
    pub evidence: Vec<&'static str>,
}

/// One lane's results in each phase.
struct LaneTallies {
    variant: Option<VariantId>,
    lane: Lane,
    loaded: Tally,
    probe: Tally,
    alone: Tally,
    /// For each request type: its results under load, and in the baseline.
    types: Vec<(Tally, Tally)>,
    /// The load never has two requests in flight, so it cannot make one wait.
    is_one_user: bool,
}

fn first_text(tally: &Tally) -> Metric {
    if tally.latencies[Metric::Ttft].count() > 0 { Metric::Ttft } else { Metric::E2e }
}

fn mean_ms(tally: &Tally, metric: Metric) -> Option<f64> {
    tally.latencies[metric].mean_ms()
}

fn fastest_ms(tally: &Tally, metric: Metric) -> Option<f64> {
    tally.latencies[metric].exact().map(|exact| exact.min.as_millis_f64())
}

impl LaneTallies {
    fn new(run: &Run, scope: Scope, lane: Lane) -> Self {
        let of = |phase, request_type| {
            let step = scope.step.filter(|_| phase == Phase::Measured);
            run.tally(phase, Scope { step, request_type, ..scope.in_lane(lane) })
        };
        let of_type = |(id, _)| (of(Phase::Measured, Some(id)), of(Phase::Baseline, Some(id)));
        Self {
            variant: scope.variant,
            lane,
            loaded: of(Phase::Measured, None),
            probe: of(Phase::Probe, None),
            alone: of(Phase::Baseline, None),
            types: run.request_types().map(of_type).collect(),
            is_one_user: max_in_flight(run, Scope { endpoint: Some(lane.endpoint), ..scope })
                == Some(1),
        }
    }

    /// How much the load adds to a mean latency. `None` if it seems to add much, but the baseline's
    /// own spread could explain that, or a tail that its few requests would hardly have met.
    fn added_ms(&self, loaded: &Tally, alone: &Tally, metric: Metric) -> Option<f64> {
        let (under_load, own) = (&loaded.latencies[metric], &alone.latencies[metric]);
        let usual = own.mean_ms().filter(|_| prompts_are_alike(loaded, alone))?;
        let added = if self.is_one_user { 0.0 } else { (under_load.mean_ms()? - usual).max(0.0) };
        let spread = if own.count() > 1 { own } else { under_load };
        let error_ms = (spread.variance() / own.count() as f64).sqrt() / 1e3;
        let is_common = percentile_ms(loaded, metric, COMMON)? > usual * (1.0 + NOTICEABLE_SHARE);
        let is_sure = added > BEYOND_CHANCE * error_ms && is_common;
        (is_sure || added < usual * NOTICEABLE_SHARE).then_some(added)
    }

    /// A mean over the types that have a value, each weighed by its requests under load.
    fn mean_of_types(&self, value: impl Fn(usize, &Tally, &Tally) -> Option<f64>) -> Option<f64> {
        let (mut sum, mut requests) = (0.0, 0.0);
        for (index, (loaded, alone)) in self.types.iter().enumerate() {
            if let Some(value) = value(index, loaded, alone) {
                let weight = loaded.latencies[Metric::E2e].count() as f64;
                sum += value * weight;
                requests += weight;
            }
        }
        per(sum, requests)
    }

    /// The latency that the server does not report as its own, taken when the server is idle. Under
    /// load it would include any queue that the server does not report.
    fn outside_server_ms(&self) -> Option<f64> {
        let fastest = |tally| fastest_ms(tally, Metric::OutsideServer);
        median_ms(&self.alone, Metric::OutsideServer).or_else(|| {
            fastest(&self.loaded).into_iter().chain(fastest(&self.probe)).reduce(f64::min)
        })
    }

    fn round_trip_ms(&self) -> Option<f64> {
        median_ms(&self.probe, Metric::RoundTrip)
    }

    /// How much later the first text comes than in `other`, when the server is idle. This finds a
    /// delay behind a proxy, which the TCP handshake does not show.
    fn later_than(&self, other: &Self) -> Option<f64> {
        const ENOUGH_UNDER_LOAD: u64 = 10;
        self.mean_of_types(|index, loaded, alone| {
            let (other_loaded, other_alone) = &other.types[index];
            let metric = first_text(loaded);
            let (ours, theirs, share) = if alone.sent() > 0 {
                (alone, other_alone, Share::P50)
            } else if loaded.sent().min(other_loaded.sent()) >= ENOUGH_UNDER_LOAD {
                (loaded, other_loaded, Share(100_000))
            } else {
                return None;
            };
            let usual = percentile_ms(theirs, metric, share)?;
            // A longer network path delays every request, the fastest too, and does not slow the
            // tokens.
            let later = (percentile_ms(ours, metric, share)? - usual)
                .min(fastest_ms(ours, metric)? - fastest_ms(theirs, metric)?);
            let speeds = median_ms(ours, Metric::Tpot).zip(median_ms(theirs, Metric::Tpot));
            let slower_model = speeds.is_some_and(|(ours, theirs)| ours > theirs * 1.25 + 1.0);
            Some(if later < usual * 0.02 || slower_model { 0.0 } else { later })
        })
    }

    /// The round trip to the model server, without connection set-up.
    fn path_ms(&self, siblings: &[&Self]) -> Option<f64> {
        let compared = siblings.iter().filter_map(|other| {
            let later = self.later_than(other).filter(|&later| later > 0.0)?;
            Some(later + other.round_trip_ms().unwrap_or(0.0))
        });
        let inferred = self.outside_server_ms().or_else(|| compared.reduce(f64::max));
        inferred.into_iter().chain(self.round_trip_ms()).reduce(f64::max)
    }

    fn breakdown(
        &self,
        run: &Run,
        drifted: bool,
        path_ms: Option<f64>,
        nearest: f64,
    ) -> Option<Breakdown> {
        let loaded = &self.loaded;
        let metric = first_text(loaded);
        let first_text_ms = mean_ms(loaded, metric)?;
        let set_up = loaded.latencies[Metric::Connect].exact().map_or(0.0, |exact| {
            exact.sum.as_millis_f64() / loaded.latencies[Metric::E2e].count().max(1) as f64
        });
        let network_ms = path_ms.map(|path_ms| (path_ms + set_up).min(first_text_ms));
        let after_network = first_text_ms - network_ms.unwrap_or(0.0);

        let reported = mean_ms(loaded, Metric::OutsideServer)
            .map(|outside| (outside - network_ms.unwrap_or(0.0)).max(0.0))
            .into_iter()
            .chain(mean_ms(loaded, Metric::ServerQueue))
            .reduce(|outside, inside| outside + inside);
        let beyond_baseline = self
            .mean_of_types(|_, loaded, alone| Some(self.added_ms(loaded, alone, metric)? - set_up));
        // A reported prefill time can be trusted. A reported total time may include a queue.
        let knows_prefill = loaded.latencies[Metric::ServerPrefill].count() > 0;
        let queueing_ms = match (reported, beyond_baseline) {
            (Some(reported), _) if knows_prefill => Some(reported),
            (reported, Some(beyond)) => Some(beyond.max(reported.unwrap_or(0.0))),
            (_, None) => mean_ms(loaded, Metric::ServerQueue).and(reported),
        }
        .map(|queueing| queueing.clamp(0.0, after_network));

        let generation = |tally: &Tally| {
            Some((mean_ms(tally, Metric::E2e)? - mean_ms(tally, Metric::Ttft)?).max(0.0))
        };
        let slowed = self.mean_of_types(|_, loaded, alone| {
            let slower =
                per(self.added_ms(loaded, alone, Metric::Tpot)?, mean_ms(loaded, Metric::Tpot)?)?;
            Some(generation(loaded)? * slower)
        });
        let evidence = [
            (reported.is_some(), "server timings"),
            (beyond_baseline.is_some(), "baseline"),
            (self.round_trip_ms().is_some(), "round trip"),
        ];
        let e2e_ms = mean_ms(loaded, Metric::E2e)?;
        let model_ms = queueing_ms.map(|queueing| after_network - queueing);
        let generation_ms = self.mean_of_types(|_, loaded, _| generation(loaded));
        let mut breakdown = Breakdown {
            lane: self.lane,
            label: run
                .label(Scope { variant: self.variant, ..Scope::default().in_lane(self.lane) }),
            variant: self.variant,
            endpoint: run.endpoint_name(self.lane.endpoint).into(),
            region: run.region_name(self.lane.region).into(),
            cause: Cause::Unknown,
            e2e_ms,
            inference_share: model_ms
                .and_then(|ms| per(ms + generation_ms.unwrap_or(0.0), e2e_ms))
                .map(|it| it.min(1.0)),
            first_text_ms,
            round_trip_ms: self.round_trip_ms(),
            connect_ms: [loaded, &self.probe].iter().find_map(|of| median_ms(of, Metric::Connect)),
            network_ms,
            farther_ms: path_ms.map_or(0.0, |path_ms| path_ms - nearest),
            queueing_ms,
            model_ms,
            generation_ms,
            generation_slowed_ms: slowed,
            evidence: evidence.into_iter().filter_map(|(has, name)| has.then_some(name)).collect(),
        };
        breakdown.cause = match breakdown.diagnose(reported.is_some()) {
            cause @ (Cause::Queueing | Cause::Network) => cause,
            // The baseline came before the server slowed, so it says nothing of the batch.
            Cause::Batching if drifted => Cause::Unknown,
            _ if loaded.is_buffered() => Cause::Buffering,
            cause => cause,
        };
        Some(breakdown)
    }
}

impl Breakdown {
    /// The largest delay that is worth naming. With none, it is the model, but only the server's own
    /// timings tell a slow start of the model from a slow gateway.
    fn diagnose(&self, has_server_timings: bool) -> Cause {
        let [network, queueing, slowed, generation] =
            [self.network_ms, self.queueing_ms, self.generation_slowed_ms, self.generation_ms]
                .map(|it| it.unwrap_or(0.0));
        let much = self.e2e_ms * NOTICEABLE_SHARE;
        let delays = [
            (Cause::Network, network, network >= much || self.farther_ms >= NOTICEABLE_MS),
            (Cause::Queueing, queueing, queueing >= much.min(self.first_text_ms / 2.0)),
            (Cause::Batching, slowed, slowed >= much),
        ];
        let named = delays.into_iter().filter(|&(_, ms, is_much)| is_much && ms >= NOTICEABLE_MS);
        let unexplained = self.first_text_ms - network - queueing;
        let is_model = match self.queueing_ms {
            Some(_) => has_server_timings || generation > unexplained,
            None => unexplained < much,
        };
        match named.max_by(|one, other| one.1.total_cmp(&other.1)) {
            Some((cause, ..)) => cause,
            None if is_model => Cause::Model,
            None => Cause::Unknown,
        }
    }
}

/// `loaded` gives the load to explain, for each endpoint.
pub fn breakdowns(
    run: &Run,
    drifts: &[Drift],
    loaded: impl Fn(EndpointId) -> Scope<'static>,
) -> Vec<Breakdown> {
    let lanes: Vec<_> =
        run.lanes().map(|lane| LaneTallies::new(run, loaded(lane.endpoint), lane)).collect();
    let model = |lane: Lane| (lane.endpoint, &run.target(lane).model);
    let same_model = |lane| lanes.iter().filter(move |other| model(other.lane) == model(lane));
    let paths_ms: Vec<_> =
        lanes.iter().map(|one| one.path_ms(&same_model(one.lane).collect::<Vec<_>>())).collect();
    let of_lane = |(one, &path_ms): (&LaneTallies, _)| {
        let of_endpoint = lanes
            .iter()
            .zip(&paths_ms)
            .filter(|(other, _)| other.lane.endpoint == one.lane.endpoint);
        let nearest = of_endpoint.map(|(_, path_ms)| path_ms.unwrap_or(0.0)).reduce(f64::min)?;
        let name = run.endpoint_name(one.lane.endpoint);
        let drifted = run.plan().load.shape.is_closed_loop()
            && drifts.iter().any(|drift| drift.endpoint == name && drift.slowed_tokens());
        one.breakdown(run, drifted, path_ms, nearest)
    };
    lanes.iter().zip(&paths_ms).filter_map(of_lane).collect()
}
