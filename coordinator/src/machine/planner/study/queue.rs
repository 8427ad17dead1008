//! Whether an endpoint keeps up with an open loop.
//!
//! A trial's measured time is four stages, so that its totals show how latency and throughput moved.
//! A rise in latency alone may be a burst of arrivals, and throughput under the rate alone may be
//! a lull, or the pipeline filling. Together they are a queue that grows.

use common::plan::{Arrivals, Pacing, Shape, Stage};
use common::{Cell, Cells, Count, Metric, Micros, Span, StageId, StepLog, Tally, ratio, tally_of};

const QUARTERS: u64 = 4;
/// Two rates this close are the same.
pub const SLACK: f64 = 0.01;
/// A smaller rise in latency is not a queue.
const MIN_RISE: f64 = 0.1;
/// How many standard deviations are beyond chance.
const BEYOND_CHANCE: f64 = 3.0;

/// Cuts an open loop's measured stage into four, which offer the same arrivals.
pub fn in_quarters(mut shape: Shape) -> Shape {
    let by_count = shape.requests.map(|count| Micros::from_secs_f64(count as f64 / shape.level()));
    let is_open = !shape.is_closed_loop();
    if let Some(whole) = shape.stages.pop_if(|_| is_open) {
        let length = by_count.into_iter().chain(whole.duration).min().unwrap_or_default();
        let quarter = Micros(length.0 / QUARTERS);
        let rest = whole.duration.map(|duration| duration - quarter.times(QUARTERS - 1));
        let lengths = (1..QUARTERS).map(|_| Some(quarter)).chain([rest]);
        shape.stages.extend(lengths.map(|duration| Stage { duration, ..whole.clone() }));
    }
    shape
}

/// The variance of a number of arrivals, as a share of that number.
pub fn dispersion(shape: &Shape) -> f64 {
    match shape.pacing {
        Pacing::Arrivals { process: Arrivals::Poisson, .. } => 1.0,
        Pacing::Arrivals { process: Arrivals::Gamma { shape }, .. } => 1.0 / shape,
        _ => 0.0,
    }
}

/// The requests that were due in one stage.
struct Quarter {
    seconds: f64,
    requests: f64,
    latency_s: f64,
    /// Of one request's latency.
    variance: f64,
}

impl Quarter {
    fn new(length: Micros, tally: &Tally) -> Option<Self> {
        let latencies = &tally.latencies[Metric::E2e];
        let latency_s = latencies.mean_ms()? / 1e3;
        let squares = latencies
            .sorted()
            .into_iter()
            .map(|(value, count)| (value.as_secs_f64() - latency_s).powi(2) * count as f64);
        (latencies.count() > 1 && length > Micros::ZERO).then(|| Self {
            seconds: length.as_secs_f64(),
            requests: tally.sent() as f64,
            latency_s,
            variance: squares.sum::<f64>() / (latencies.count() - 1) as f64,
        })
    }
}

/// How one region's load, or the whole load, was served. Rates are in the unit of the step's level.
pub struct Service {
    quarters: Vec<Quarter>,
    level: f64,
    /// A level counts sessions, which may have several turns.
    requests_per_arrival: f64,
    dispersion: f64,
    /// The throughput of the best quarter; `None` where replies have no tokens.
    peak: Option<f64>,
}

impl Service {
    /// `None` for a closed loop, whose queue cannot grow, and where there is too little to compare.
    pub fn new(logged: &StepLog, cells: &Cells, wanted: impl Fn(&Cell) -> bool) -> Option<Self> {
        let StepLog { step, clock, progress, .. } = logged;
        let tally_at =
            |stage: StageId| tally_of(cells, step.id, |cell| cell.stage == stage && wanted(cell));
        let quarter = |(stage, span): (StageId, Span)| {
            let span = Span { until: span.until.min(logged.ended?), ..span };
            Quarter::new(clock.unpaused(span), &tally_at(stage))
        };
        let mut quarters: Vec<_> = clock.steady_spans(&step.shape).filter_map(quarter).collect();
        let whole_s = quarters.first()?.seconds;
        quarters.retain(|quarter| quarter.seconds >= whole_s / 2.0);

        let all = tally_of(cells, step.id, |_| true);
        let arrivals = progress.iter().map(|progress| progress.next_index).sum();
        let requests_per_arrival = ratio(all.scheduled(), arrivals).unwrap_or(1.0).max(1.0);
        let tokens_per_request = ratio(all.counts[Count::OutputTokens], all.sent());
        let peak = tokens_per_request.filter(|&tokens| tokens > 0.0).map(|tokens| {
            // Requests in flight when a step is stopped go on counting to their stage's end.
            let rates = step.shape.steady_offsets().map(|(stage, whole)| {
                let arrived = tally_at(stage).counts[Count::SteadyTokens];
                ratio(arrived, whole.length().0).unwrap_or(0.0) * 1e6
            });
            rates.fold(0.0, f64::max) / tokens / requests_per_arrival
        });
        let (level, dispersion) = (step.shape.level(), dispersion(&step.shape));
        (quarters.len() > 1).then_some(Self {
            quarters,
            level,
            requests_per_arrival,
            dispersion,
            peak,
        })
    }

    /// The mean latency of the first quarter, and of the slowest one in the second half.
    pub fn latencies(&self) -> [Micros; 2] {
        [&self.quarters[0], self.slowest_late().1].map(|each| Micros::from_secs_f64(each.latency_s))
    }

    fn slowest_late(&self) -> (usize, &Quarter) {
        let late = self.quarters.iter().enumerate().skip(self.quarters.len() / 2);
        late.max_by(|one, other| one.1.latency_s.total_cmp(&other.1.latency_s))
            .expect("there are two quarters or more")
    }

    /// The rate at which requests were completed, from the first quarter's to the last's.
    fn completed(&self) -> f64 {
        let (first, last) = (&self.quarters[0], &self.quarters[self.quarters.len() - 1]);
        let between_middles = |amount: fn(&Quarter) -> f64| {
            self.quarters.iter().map(amount).sum::<f64>() - (amount(first) + amount(last)) / 2.0
        };
        let rise_s = (last.latency_s - first.latency_s).max(0.0);
        between_middles(|each| each.requests)
            / (between_middles(|each| each.seconds) + rise_s)
            / self.requests_per_arrival
    }

    /// A rate that the endpoint has shown it can serve.
    pub fn proven(&self) -> f64 {
        self.completed().max(self.peak.unwrap_or(0.0))
    }

    /// If the queue grew, the most that the endpoint served.
    pub fn ceiling(&self) -> Option<f64> {
        let (first, (place, late)) = (&self.quarters[0], self.slowest_late());
        let (rise_s, apart_s) = (late.latency_s - first.latency_s, first.seconds * place as f64);
        let error_s = (first.variance / first.requests + late.variance / late.requests).sqrt();
        if rise_s <= (first.latency_s * MIN_RISE).max(BEYOND_CHANCE * error_s) {
            return None;
        }
        // The rise must account for a good part of what was not served.
        let is_short = |served: &f64| {
            let shortfall = 1.0 - served / self.level;
            shortfall > SLACK && rise_s > apart_s * shortfall.min(0.2) / 2.0
        };
        // Tokens that come in lumps flatter the peak, but then latency climbs throughout.
        let climbs = self
            .quarters
            .windows(2)
            .all(|pair| pair[1].latency_s - pair[0].latency_s > SLACK * pair[0].seconds);
        let by_chance = (self.dispersion * self.level * apart_s).sqrt();
        let surely_climbs = climbs && rise_s * self.level > BEYOND_CHANCE * by_chance;
        self.peak.filter(is_short).or(surely_climbs.then(|| self.completed()).filter(is_short))
    }
}
