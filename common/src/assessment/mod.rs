//! Whether one endpoint met the SLO in one step. Everything that acts on an SLO or reports one
//! reads this, and nothing else judges.
//!
//! A pass is earned: the load was the one asked for, every request is counted, the figure could be
//! seen, and it would last. Where what is lacking could change a result, that result is undecided.

mod check;
mod evidence;
mod load;
mod objectives;
mod sessions;

pub use self::check::{Check, Doubt, Objective, Outcome, Quantity, Standing};
pub use self::evidence::AMPLE;
use self::load::{Load, baselines};
use self::objectives::Sample;
use crate::plan::{Cache, RequestType, Slo};
use crate::steady::{Growth, LevelStage, Throughput};
use crate::{
    Count, EndpointId, Lane, Metric, RegionId, RequestTypeId, RunView, Series, Share, StepLog,
    Tally, Totals,
};

/// How far beyond chance one user's few requests must miss a limit for no load to be sent.
const BASELINE_CERTAINTY: f64 = 2.5;

#[derive(Clone, Debug, Default)]
pub struct Assessment {
    pub endpoint: EndpointId,
    pub checks: Vec<Check>,
    /// All its measured requests.
    pub tally: Tally,
    pub throughput: Option<Throughput>,
    pub growth: Option<Growth>,
    /// What leaves any objective of the load in doubt, whether or not it has one.
    pub load_doubts: Vec<Doubt>,
}

impl Assessment {
    /// One for each endpoint that took part in a load step. The step may still be running.
    pub fn of_step(run: RunView, logged: &StepLog) -> Vec<Self> {
        let endpoints = logged.step.endpoints();
        endpoints.into_iter().map(|endpoint| Self::of_load(run, logged, endpoint)).collect()
    }

    pub fn of_load(run: RunView, logged: &StepLog, endpoint: EndpointId) -> Self {
        let run = run.of(&logged.step);
        let stages = LevelStage::all(run, logged, endpoint);
        let load = Load::new(run, logged, endpoint, &stages);
        let parts = load.parts(None, None);
        let whole: Totals = parts.iter().map(|part| part.totals).sum();

        let (is_replicated, regions) = (run.plan.load.replicate, &run.log.regions);
        let mut checks = if is_replicated { Vec::new() } else { load.checks(None) };
        for region in RegionId::of(regions) {
            let stands_alone = is_replicated || load.has_own_slo(region);
            if !stands_alone && regions.len() == 1 {
                continue;
            }
            // One region of a split load can fail the run, but need not have enough to pass it.
            let own = load.checks(Some(region)).into_iter();
            checks.extend(own.filter(|check| stands_alone || check.standing == Standing::Missed));
        }
        // An earlier stage may be a spike that is meant to overload the endpoint for a while.
        let growth = stages.last().and_then(LevelStage::growth);
        let grew = growth.map(|Growth { metric, from, to, .. }| {
            (Doubt::QueueGrows, format!("mean {metric} rose from {from} to {to}"))
        });
        let throughput = Throughput::of(&load.windows, &parts);
        let filling = stages.last().and_then(|stage| {
            let restarted = || Some((Doubt::SessionsRestarted, stage.time_to_refill()?));
            stage.time_to_fill().map(|time| (Doubt::StillFilling, time)).or_else(restarted)
        });
        let filling = filling.map(|(doubt, time)| (doubt, format!("a session lasts about {time}")));
        let doubts =
            [grew, filling, load.missing_users(&whole), load.missing_stage()].into_iter().flatten();
        let cut = load.shortened_replies(&whole.tally);
        let load_doubts = doubts.clone().map(|(doubt, _)| doubt).collect();
        let mut own =
            Self { endpoint, checks, tally: whole.tally, throughput, growth, load_doubts };
        doubts.chain(cut).for_each(|(doubt, detail)| own.cast_doubt(doubt, &detail));
        let refused = logged.trial.as_ref().filter(|trial| !trial.passed);
        if let Some(trial) = refused.filter(|_| own.outcome() == Outcome::Met) {
            own.cast_doubt(Doubt::QueueGrows, &trial.reason);
        }
        own
    }

    pub(crate) fn cast_doubt(&mut self, doubt: Doubt, detail: &str) {
        self.checks.iter_mut().for_each(|check| check.cast_doubt(doubt, detail));
    }

    pub fn has_doubt(&self, doubt: Doubt) -> bool {
        self.checks.iter().any(|check| check.standing.doubt() == Some(doubt))
    }

    /// Some requests of one type, taken out of their step.
    pub fn of_requests(
        run: RunView,
        endpoint: EndpointId,
        region: Option<RegionId>,
        id: RequestTypeId,
        tally: Tally,
    ) -> Self {
        let slo = run.plan.slo(endpoint, region.map(|it| run.log.regions[it].as_str()), id);
        let mut checks =
            Sample::new(&tally, &Series::default()).checks(&run.plan.requests[id], slo);
        checks.iter_mut().for_each(|check| check.request_type = Some(id));
        Self { endpoint, checks, tally, ..Self::default() }
    }

    /// Some requests against limits that are not their plan's. Replies shorter than asked cast no
    /// doubt here, as the limits were not set with the asked length in mind.
    pub fn against(slo: Slo, mut tally: Tally) -> Self {
        tally.counts[Count::AskedOutputTokens] = 0;
        let request = RequestType { stream: true, ..RequestType::default() };
        let checks = Sample::new(&tally, &Series::default()).checks(&request, &slo);
        Self { checks, tally, ..Self::default() }
    }

    /// The first baseline in which one user alone misses the endpoint's SLO. Load cannot make
    /// anything faster.
    pub fn baseline_miss(run: RunView, endpoint: EndpointId) -> Option<Self> {
        let baselines = baselines(run, endpoint).filter(|_| run.plan.has_slo());
        baselines.map(|logged| Self::of_baseline(run, logged)).find(|it| !it.checks.is_empty())
    }

    /// Only what it misses beyond doubt, as a few requests prove nothing else.
    fn of_baseline(run: RunView, logged: &StepLog) -> Self {
        let Lane { endpoint, region } = logged.step.lanes[0];
        let mut checks = Vec::new();
        for id in RequestTypeId::of(&run.plan.requests) {
            let tally = run.totals(logged.step.id, |cell| cell.request_type == id).tally;
            let own = Self::of_requests(run, endpoint, Some(region), id, tally);
            let missed = own.checks.iter().filter(|check| own.is_beyond_any_load(run, check));
            checks.extend(missed.map(|check| Check { region: Some(region), ..check.clone() }));
        }
        let tally = run.totals(logged.step.id, |_| true).tally;
        Self { endpoint, checks, tally, ..Self::default() }
    }

    fn is_beyond_any_load(&self, run: RunView, check: &Check) -> bool {
        let Tally { counts, latencies, errors, .. } = &self.tally;
        // The baseline comes first, so it meets whatever a warm-up is there to leave out.
        let has_warm_up = run.plan.load.shape.warm_up().is_some();
        let is_hopeless = match (check.objective, check.limit) {
            (Objective::Latency(..) | Objective::PerUserTokensPerS, _) if has_warm_up => false,
            (Objective::Latency(metric, _), Quantity::Time(limit)) => {
                let metric = if latencies[metric].count() > 0 { metric } else { Metric::E2e };
                let median = latencies[metric].percentile(Share::P50);
                // A load fills the cache that these requests found empty.
                (metric.is_speed() || run.plan.cache == Cache::Cold)
                    && median.is_some_and(|it| it > limit)
            }
            (Objective::PerUserTokensPerS, _) => true,
            (Objective::ErrorRate, _) => {
                counts[Count::Succeeded] == 0 && errors.keys().all(|it| it.is_permanent())
            }
            _ => false,
        };
        is_hopeless && check.standing == Standing::Missed && check.certainty >= BASELINE_CERTAINTY
    }

    /// The worst check; of those that stand the same, the first.
    pub fn worst(&self) -> Option<&Check> {
        self.checks.iter().rev().max_by_key(|check| check.standing)
    }

    /// With no checks at all, nothing is decided.
    pub fn outcome(&self) -> Outcome {
        self.worst().map_or(Outcome::Undecided, |check| check.standing.outcome())
    }

    /// Why it is not met, without a full stop.
    pub fn reason(&self, run: RunView) -> Option<String> {
        let Some(worst) = self.worst() else {
            return Some("no objective applies to these requests".into());
        };
        let outcome = Some(worst.standing.outcome()).filter(|&outcome| outcome != Outcome::Met)?;
        let mut reason = match run.label(Some(self.endpoint), worst.region, worst.request_type) {
            label if label.is_empty() => worst.to_string(),
            label => format!("{label}: {worst}"),
        };
        let more =
            self.checks.iter().filter(|check| check.standing.outcome() == outcome).count() - 1;
        if more > 0 {
            reason += &format!(" ({more} more {outcome})");
        }
        // The pool's miss may be one region's doing.
        let in_region = |it: &&Check| it.region.is_some() && it.objective == worst.objective;
        let regions = self.checks.iter().filter(in_region).filter(|_| worst.region.is_none());
        let mut regions: Vec<_> =
            regions.filter_map(|it| Some(run.log.regions[it.region?].as_str())).collect();
        regions.dedup();
        Some(if regions.is_empty() || regions.len() == run.log.regions.len() {
            reason
        } else {
            format!("{reason}, in region {}", regions.join(", "))
        })
    }
}
