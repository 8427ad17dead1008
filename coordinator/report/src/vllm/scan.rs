//! vLLM's figures for single requests, gathered from the records in one pass.

use std::collections::BTreeMap;

use common::plan::Slo;
use common::{Cell, EndpointId, Histogram, Metric, Micros, StepId};
use journal::Contents;
use proto::Record;
use proto::record::Outcome;

/// Three years. A record from later than that is damaged, and must not size a list.
const MAX_SECONDS: usize = 100_000_000;

/// The successes of one step and endpoint.
#[derive(Default)]
pub struct Requests {
    pub ttft: Histogram,
    pub tpot: Histogram,
    pub e2el: Histogram,
    /// `None` if the SLO has no limit that vLLM's goodput knows.
    pub good: Option<u64>,
    first_send: Micros,
    /// For each second from the first send: the tokens that came, and the requests that touched it.
    seconds: Vec<(f64, u64)>,
}

/// The limits on one request's TTFT, TPOT and E2EL.
type Limits = [Option<Micros>; 3];

fn limits(slo: &Slo) -> Limits {
    [Metric::Ttft, Metric::Tpot, Metric::E2e]
        .map(|metric| slo.per_request().find(|it| it.metric == metric).map(|it| it.limit))
}

pub struct Scan {
    /// Of each measured cell.
    limits: BTreeMap<Cell, Limits>,
    pub requests: BTreeMap<(StepId, EndpointId), Requests>,
}

impl Scan {
    pub fn new(contents: &Contents) -> Self {
        let (state, mut scan) = (&contents.state, Self { limits: [].into(), requests: [].into() });
        for (&cell, totals) in &state.cells {
            let step = state.log.steps.get(cell.step.index()).map(|logged| &logged.step);
            let Some(step) = step.filter(|step| step.is_measured(cell.stage)) else { continue };
            let region = state.log.regions.get(cell.lane.region.index()).map(String::as_str);
            let limits =
                limits(state.spec.plan.of(step).slo(cell.lane.endpoint, region, cell.request_type));
            let new = || Requests { first_send: Micros::NEVER, ..Requests::default() };
            let requests = scan.requests.entry((cell.step, cell.lane.endpoint)).or_insert_with(new);
            requests.first_send =
                totals.active.iter().fold(requests.first_send, |at, it| at.min(it.from));
            requests.good = requests.good.or(limits.iter().any(Option::is_some).then_some(0));
            scan.limits.insert(cell, limits);
        }
        scan
    }

    pub fn add(&mut self, record: &Record) {
        let cell: Cell = record.cell.unwrap_or_default().into();
        let requests = self.requests.get_mut(&(cell.step, cell.lane.endpoint));
        let e2e = record.e2e_us.filter(|_| record.outcome() == Outcome::Succeeded);
        let (Some(requests), Some(limits), Some(e2e)) = (requests, self.limits.get(&cell), e2e)
        else {
            return;
        };
        let weight = u64::from(record.weight.max(1));
        // vLLM's clock stops at the last token, and its TPOT counts every token but one.
        let ttft = record.ttft_us.map(Micros);
        let e2el = Micros(e2e) - Micros(ttft.map_or(0, |_| record.after_text_us));
        let later_tokens = record.output_tokens.checked_sub(1).filter(|&tokens| tokens > 0);
        let tpot = ttft.zip(later_tokens).map(|(ttft, n)| Micros(((e2el - ttft).0 + n / 2) / n));
        let histograms = [&mut requests.ttft, &mut requests.tpot, &mut requests.e2el];
        for (histogram, value) in histograms.into_iter().zip([ttft, tpot, Some(e2el)]) {
            value.into_iter().for_each(|value| histogram.record_many(value, weight));
        }
        let judged = [ttft.unwrap_or(e2el), tpot.unwrap_or_default(), e2el];
        if judged.iter().zip(limits).all(|(value, limit)| limit.is_none_or(|limit| *value <= limit))
        {
            requests.good = requests.good.map(|good| good + weight);
        }
        requests.add_seconds(record, ttft.unwrap_or(e2el), e2el, weight);
    }
}

impl Requests {
    fn add_seconds(&mut self, record: &Record, ttft: Micros, e2el: Micros, weight: u64) {
        let sent = Micros(record.due_us) + Micros(record.send_lag_us) - self.first_send;
        let second = |time: Micros| (sent + time).whole_secs() as usize;
        let (first, last) = (second(Micros::ZERO), second(e2el));
        if last >= MAX_SECONDS {
            return;
        }
        self.seconds.resize(self.seconds.len().max(last + 1), (0.0, 0));
        self.seconds[first..=last].iter_mut().for_each(|(_, requests)| *requests += weight);
        let tokens = record.output_tokens as f64 * weight as f64;
        if !record.event_gaps_us.is_empty() {
            let mut time = Micros::ZERO;
            for &gap in &record.event_gaps_us {
                time += Micros(gap);
                self.seconds[second(time).min(last)].0 +=
                    tokens / record.event_gaps_us.len() as f64;
            }
            return;
        }
        // Without the events' own times, the tokens are evenly spaced from the first to the last.
        let count = record.output_tokens as f64;
        let gap = (e2el - ttft).0 as f64 / (count - 1.0).max(1.0);
        let before = |second: usize| match (Micros::from_secs(second as u64) - (sent + ttft)).0 {
            0 => 0.0,
            time => (time as f64 / gap).ceil().min(count),
        };
        for second in first..=last {
            self.seconds[second].0 += (before(second + 1) - before(second)) * weight as f64;
        }
    }

    pub fn max_output_tokens_per_s(&self) -> f64 {
        self.seconds.iter().map(|(tokens, _)| *tokens).fold(0.0, f64::max)
    }

    /// The most requests that touched any one second, which is more than were ever in flight.
    pub fn max_concurrent_requests(&self) -> u64 {
        self.seconds.iter().map(|(_, requests)| *requests).max().unwrap_or(0)
    }
}
