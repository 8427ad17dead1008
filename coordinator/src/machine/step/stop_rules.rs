//! Reasons to end a run early that show in its results.

use std::collections::BTreeMap;

use common::assessment::{Assessment, Standing};
use common::plan::Plan;
use common::{
    Cell, Count, EndpointId, ErrorKind, Lane, Micros, Money, Purpose, RegionId, RequestTypeId,
    Results, RunLog, RunView, Stop, StopReason, Tally,
};

/// Fewer requests than this say little about an error rate, so they carry over to the next period.
const MIN_REQUESTS_FOR_A_RATE: u64 = 10;

/// Tallies that are judged, and started afresh, each time a period ends.
#[derive(Default)]
struct Period<K> {
    since: Option<Micros>,
    tallies: BTreeMap<K, Tally>,
}

impl<K: Ord + Default> Period<K> {
    fn add(&mut self, now: Micros, key: K, tally: &Tally) {
        self.since.get_or_insert(now);
        self.tallies.entry(key).or_default().merge(tally);
    }

    fn take_if_over(&mut self, now: Micros, length: Micros) -> BTreeMap<K, Tally> {
        if self.since.is_some_and(|since| now - since >= length) {
            std::mem::take(self).tallies
        } else {
            BTreeMap::new()
        }
    }
}

#[derive(Default)]
pub struct StopRules {
    errors: Period<EndpointId>,
    /// A region is apart only if it has an SLO of its own.
    slo: Period<(EndpointId, Option<RegionId>, RequestTypeId)>,
    rejected_since: BTreeMap<(Lane, RequestTypeId), Micros>,
    price_changes_at: Option<Micros>,
}

impl StopRules {
    pub fn new(plan: &Plan) -> Self {
        Self { price_changes_at: plan.price_changes_at(), ..Self::default() }
    }

    pub fn observe(
        &mut self,
        now: Micros,
        plan: &Plan,
        log: &RunLog,
        results: &Results,
    ) -> Option<Stop> {
        results
            .pieces
            .iter()
            .find_map(|(key, totals)| self.observe_cell(now, plan, log, key.cell, &totals.tally))
    }

    fn observe_cell(
        &mut self,
        now: Micros,
        plan: &Plan,
        log: &RunLog,
        cell: Cell,
        tally: &Tally,
    ) -> Option<Stop> {
        let (rules, step) = (&plan.stop_rules, &log.steps[cell.step].step);
        let endpoint = &plan.endpoints[cell.lane.endpoint].name;
        let stop = |reason, detail| Some(Stop { reason, detail });
        let message_of =
            |kind| tally.errors.get(&kind).map(|errors| errors.commonest_message().unwrap_or(""));
        if let Some(error) = &tally.price_error {
            return stop(StopReason::Price, format!("for a reply from {endpoint}, {error}"));
        }
        if matches!(step.purpose, Purpose::Probe { .. }) {
            return None;
        }
        let overrun = Money(tally.counts[Count::OverrunPicodollars]);
        if plan.max_spend.is_some() && overrun > Money::ZERO {
            let tokens = tally.counts[Count::OverrunTokens];
            let by = format!("at least {overrun} ({tokens} tokens past the output limit)");
            return stop(
                StopReason::Overrun,
                format!("{endpoint} went past the worst case that was reserved, by {by}"),
            );
        }
        if let Some(message) = message_of(ErrorKind::Quota).filter(|_| rules.on_spent_quota) {
            return stop(
                StopReason::Quota,
                format!("{endpoint} says that its quota is spent: {message}"),
            );
        }
        let key = (cell.lane, cell.request_type);
        if tally.counts[Count::Succeeded] > 0 {
            self.rejected_since.remove(&key);
        } else if let (Some(message), Some(grace)) =
            (message_of(ErrorKind::Auth), rules.rejected_key_grace)
            && now - *self.rejected_since.entry(key).or_insert(now) >= grace
        {
            return stop(
                StopReason::KeyRejected,
                format!("{endpoint} has rejected the key for {grace}: {message}"),
            );
        }
        if step.is_load() && rules.error_rate.is_some() {
            self.errors.add(now, cell.lane.endpoint, tally);
        }
        if step.is_measured(cell.stage) && rules.slo_missed_for.is_some() {
            let Lane { endpoint, region } = cell.lane;
            let apart = Some(region).filter(|&it| plan.has_own_slo(endpoint, &log.regions[it]));
            self.slo.add(now, (endpoint, apart, cell.request_type), tally);
        }
        None
    }

    /// `started` is run time 0, since the Unix epoch.
    pub fn review(&mut self, now: Micros, started: Micros, run: RunView) -> Option<Stop> {
        let plan = run.plan;
        let last_reply = started + now + plan.load.timeouts.total;
        if self.price_changes_at.is_some_and(|change| last_reply >= change) {
            let detail = "the price file's rates are about to change; start a new run after that";
            return Some(Stop { reason: StopReason::Price, detail: detail.into() });
        }
        let rules = &plan.stop_rules;
        let name = |endpoint: EndpointId| &plan.endpoints[endpoint].name;
        for (endpoint, tally) in self.errors.take_if_over(now, rules.error_window) {
            if tally.sent() < MIN_REQUESTS_FOR_A_RATE {
                self.errors.add(now, endpoint, &tally);
                continue;
            }
            let rate = tally.error_rate().unwrap_or(0.0);
            if rules.error_rate.is_some_and(|limit| rate > limit.as_fraction()) {
                let (percent, window, cause) =
                    (rate * 100.0, rules.error_window, tally.describe_errors().unwrap_or_default());
                let detail = format!(
                    "{} failed {percent:.0}% of its requests over {window} ({cause})",
                    name(endpoint)
                );
                return Some(Stop { reason: StopReason::ErrorRate, detail });
            }
        }
        let period = rules.slo_missed_for?;
        self.slo.take_if_over(now, period).into_iter().find_map(
            |((endpoint, region, request_type), tally)| {
                let request = &plan.requests[request_type];
                let assessment =
                    Assessment::of_requests(run, endpoint, region, request_type, tally);
                let missed =
                    assessment.worst().filter(|check| check.standing == Standing::Missed)?;
                let detail = format!(
                    "over {period} on {}, {} missed its SLO: {missed}",
                    name(endpoint),
                    request.name
                );
                Some(Stop { reason: StopReason::SloMissed, detail })
            },
        )
    }
}
