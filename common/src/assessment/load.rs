//! One endpoint's load in one step: its checks, and what leaves all of them in doubt.

use super::check::{Check, Doubt, Objective, Quantity, Standing};
use super::evidence::Averaged;
use super::objectives::Sample;
use crate::plan::{Pacing, TotalsSlo};
use crate::steady::{LevelStage, Part, Throughput, Window, steady_hourly_cost};
use crate::{
    BASELINE_REQUESTS, BinKey, Count, EndpointId, Micros, Money, Purpose, RegionId, RequestTypeId,
    RunView, Series, Span, StageId, StepLog, Sum, Tally, Totals, cells_of, ratio,
};

/// A closed loop may lack users for this share of its time.
const MAX_OUTAGE: f64 = 0.1;
/// At least this share of its users must have started.
const MIN_USERS_STARTED: f64 = 0.75;
/// A last stage with fewer requests than this was not reached, if the load ended early.
const MIN_REQUESTS_IN_LAST_STAGE: u64 = 20;
/// Replies that come to this share of the asked length are whole.
const WHOLE_LENGTH: f64 = 0.97;
/// Where a single user's few replies were whole, chance may still leave a load's this short.
const MIN_LENGTH_UNDER_LOAD: f64 = 0.85;

pub fn baselines(run: RunView<'_>, endpoint: EndpointId) -> impl Iterator<Item = &StepLog> {
    let is_own = move |it: &&StepLog| {
        it.step.purpose == Purpose::Baseline && it.step.lanes[0].endpoint == endpoint
    };
    run.steps().filter(is_own)
}

pub struct Load<'a> {
    run: RunView<'a>,
    logged: &'a StepLog,
    endpoint: EndpointId,
    pub windows: Vec<Window>,
    /// Its measured cells, by request type.
    cells: Vec<Vec<Part<'a>>>,
}

impl<'a> Load<'a> {
    pub fn new(
        run: RunView<'a>,
        logged: &'a StepLog,
        endpoint: EndpointId,
        stages: &[LevelStage],
    ) -> Self {
        let windows = stages.iter().filter_map(LevelStage::window).collect();
        let mut cells = vec![Vec::new(); run.plan.requests.len()];
        for (cell, totals) in cells_of(run.cells, logged.step.id) {
            if cell.lane.endpoint == endpoint && logged.step.is_measured(cell.stage) {
                cells[cell.request_type.index()].push(Part {
                    step: cell.step,
                    lane: cell.lane,
                    totals,
                });
            }
        }
        Self { run, logged, endpoint, windows, cells }
    }

    /// `None` matches any.
    pub fn parts(
        &self,
        region: Option<RegionId>,
        request_type: Option<RequestTypeId>,
    ) -> Vec<Part<'a>> {
        let types = request_type.map_or(&self.cells[..], |id| &self.cells[id.index()..=id.index()]);
        let is_wanted = |part: &&Part| region.is_none_or(|wanted| wanted == part.lane.region);
        types.iter().flatten().filter(is_wanted).copied().collect()
    }

    pub fn has_own_slo(&self, region: RegionId) -> bool {
        self.run.plan.has_own_slo(self.endpoint, &self.run.log.regions[region])
    }

    /// A type's objectives, in one region or in the pool of those that have no SLO of their own.
    fn request_checks(&self, region: Option<RegionId>, id: RequestTypeId) -> Vec<Check> {
        let RunView { plan, log, .. } = self.run;
        if region.is_none() && RegionId::of(&log.regions).all(|it| self.has_own_slo(it)) {
            return Vec::new();
        }
        let parts = self.parts(region, Some(id));
        let pooled =
            parts.iter().filter(|part| region.is_some() || !self.has_own_slo(part.lane.region));
        let Totals { tally, series, .. } = pooled.map(|part| part.totals).sum();
        let mut sample = Sample::new(&tally, &series);
        sample.lockstep = self.misses_in_lockstep(&series);
        sample.checks(
            &plan.requests[id],
            plan.slo(self.endpoint, region.map(|it| log.regions[it].as_str()), id),
        )
    }

    pub fn checks(&self, region: Option<RegionId>) -> Vec<Check> {
        let plan = self.run.plan;
        let of_scope = |request_type: Option<RequestTypeId>| {
            let mut checks = request_type.map_or(Vec::new(), |id| self.request_checks(region, id));
            let slo = request_type.map_or(&plan.totals_slo, |id| &plan.requests[id].slo.totals);
            // One region of a split load has only a part of the throughput, and of an hourly price.
            if *slo != TotalsSlo::default() && (region.is_none() || plan.load.replicate) {
                let parts = self.parts(region, request_type);
                let Totals { tally, series, .. } = parts.iter().map(|part| part.totals).sum();
                let sample = Sample::new(&tally, &series);
                checks.extend(self.totals_checks(slo, &sample, &parts, request_type));
            }
            checks.into_iter().map(move |check| Check { region, request_type, ..check })
        };
        RequestTypeId::of(&plan.requests).map(Some).chain([None]).flat_map(of_scope).collect()
    }

    /// Throughput and cost, at the steady rate where there is one.
    fn totals_checks(
        &self,
        slo: &TotalsSlo,
        sample: &Sample,
        parts: &[Part],
        request_type: Option<RequestTypeId>,
    ) -> Vec<Check> {
        let (run, logged, tally, peers) =
            (self.run, self.logged, sample.tally, self.parts(None, None));
        let active = logged
            .clock
            .active_time(Span::covering(peers.iter().filter_map(|part| part.totals.active)));
        let steady = Throughput::of(&self.windows, parts);
        let rate_error = steady.and_then(|steady| steady.relative_error);
        let (succeeded, tokens) =
            (tally.counts[Count::Succeeded], tally.counts[Count::OutputTokens]);
        let hourly = steady_hourly_cost(run, parts, &peers, steady, active);
        let decide = |objective,
                      limit,
                      value: Option<f64>,
                      relative_error,
                      quantity: fn(f64) -> Quantity| {
            let mut check = Check::new(objective, quantity(limit));
            let is_floor = objective == Objective::OutputTokensPerS;
            if let Some(value) = value {
                let unknowns = sample.unknowns();
                check = Averaged {
                    value,
                    limit,
                    is_floor,
                    relative_error,
                    samples: succeeded,
                    unknowns,
                }
                .decide(check, quantity);
            }
            // The whole rate of an open loop that never filled is under what it would settle at.
            let is_unfilled = self.windows.is_empty()
                && logged.step.shape.dispersion().is_some()
                && logged.step.shape.steady_offsets().next().is_some();
            if is_unfilled
                && check.standing == Standing::Missed
                && (is_floor || hourly > Money::ZERO)
            {
                check.standing = Standing::Undecided(Doubt::NeverFull);
            }
            sample.doubt_short_replies(&mut check);
            check
        };

        let tokens_per_s =
            steady.map(|it| it.output_tokens_per_s).or(ratio(tokens, active.0).map(|it| it * 1e6));
        let is_priced = |part: &Part| {
            let mut types = RequestTypeId::of(&run.plan.requests)
                .filter(|&id| request_type.is_none_or(|it| it == id));
            types.any(|id| {
                run.plan.price(self.endpoint, &run.log.regions[part.lane.region], id).is_some()
            })
        };
        let cost = (tally.token_cost() + hourly).0 as f64;
        let errors = [
            sample
                .error_of(Sum::CostPicodollars, Sum::Ended)
                .map(|error| error * tally.sent() as f64),
            rate_error
                .or((hourly == Money::ZERO).then_some(0.0))
                .map(|share| share * hourly.0 as f64),
        ];
        let cost_error =
            errors[0].zip(errors[1]).map(|(tokens, hours)| tokens.hypot(hours) / cost.max(1.0));
        let unit_cost = |objective, limit: Money, units: f64| {
            let value =
                (units > 0.0 && parts.iter().any(is_priced)).then(|| (cost / units).round());
            decide(objective, limit.0 as f64, value, cost_error, |it| {
                Quantity::Cost(Money(it as u64))
            })
        };
        let checks = [
            slo.min_output_tokens_per_s.map(|floor| {
                decide(
                    Objective::OutputTokensPerS,
                    floor,
                    tokens_per_s,
                    rate_error,
                    Quantity::TokensPerSecond,
                )
            }),
            slo.max_cost_per_request
                .map(|limit| unit_cost(Objective::CostPerRequest, limit, succeeded as f64)),
            (slo.max_cost_per_million_output_tokens).map(|limit| {
                unit_cost(Objective::CostPerMillionOutputTokens, limit, tokens as f64 / 1e6)
            }),
        ];
        checks.into_iter().flatten().collect()
    }

    /// The misses among the first requests of users who neither think nor warm up. A profile that
    /// starts them `at-once` asks for that burst.
    fn misses_in_lockstep(&self, series: &Series) -> u64 {
        let shape = &self.logged.step.shape;
        let Pacing::Users { start_gap, think_time } = shape.pacing else { return 0 };
        let users = shape.stages[0].from as u64;
        if users < 2 || start_gap == Micros::ZERO || think_time.largest() > 0 {
            return 0;
        }
        let opening = series.0.range(..=BinKey::at(StageId(0), start_gap.times(users)));
        opening.map(|(_, bin)| bin[Sum::Slow]).sum::<u64>().min(users)
    }

    /// A closed loop sends less when users are missing, and no request records what it left out.
    pub fn missing_users(&self, whole: &Totals) -> Option<(Doubt, String)> {
        let StepLog { step, clock, ended, .. } = self.logged;
        let Pacing::Users { start_gap, .. } = step.shape.pacing else { return None };
        let end = ended.unwrap_or(self.run.log.now);
        let from = clock.run_time(step.shape.warm_up().unwrap_or_default());
        let measured = Span { from, until: clock.run_time(step.shape.duration()).min(end) };
        let outages = Span::union(self.run.log.outages.iter().copied()).into_iter();
        let down = outages.map(|outage| clock.unpaused(outage.overlap(measured)).0).sum();
        if let Some(share) = ratio(down, clock.unpaused(measured).0).filter(|&it| it > MAX_OUTAGE) {
            let detail = format!("for {:.0}% of the time, through a fault of ours", share * 100.0);
            return Some((Doubt::UsersMissing, detail));
        }
        let users = u64::from(step.shape.slots()?);
        let by_pace = clock.offset(whole.active?.until).0.checked_div(start_gap.0);
        // One session is one user, however many calls it has. A warm-up hides the first calls.
        let later =
            whole.tally.counts[Count::LaterTurns] * u64::from(step.shape.warm_up().is_none());
        let started = whole
            .tally
            .scheduled()
            .saturating_sub(later)
            .min(by_pace.map_or(users, |paced| paced + 1));
        ((started as f64) < users as f64 * MIN_USERS_STARTED).then(|| {
            (Doubt::UsersMissing, format!("at most {started} of the {users} users took part"))
        })
    }

    /// A server that cuts replies short when it is busy sheds load without failing a request.
    pub fn shortened_replies(&self, tally: &Tally) -> Option<(Doubt, String)> {
        let is_exact = self.run.plan.requests.iter().all(|request| request.exact_output);
        let least = if is_exact { WHOLE_LENGTH } else { MIN_LENGTH_UNDER_LOAD };
        let loaded = tally.share_of_asked_length().filter(|&length| length < least)?;
        let alone = baselines(self.run, self.endpoint);
        let alone = Vec::from_iter(alone.map(|it| self.run.totals(it.step.id, |_| true)));
        let alone = alone.iter().sum::<Totals>().tally;
        let was_whole = alone.counts[Count::Succeeded] >= BASELINE_REQUESTS
            && alone.share_of_asked_length() >= Some(WHOLE_LENGTH);
        let percent = loaded * 100.0;
        let detail = format!("{percent:.0}% of the asked length, though whole for a single user");
        was_whole.then_some((Doubt::CutUnderLoad, detail))
    }

    pub fn missing_stage(&self) -> Option<(Doubt, String)> {
        let StepLog { step, clock, .. } = self.logged;
        let is_loaded = |stage: &crate::plan::Stage| !stage.warmup && stage.to > 0.0;
        let mut stages = StageId::zip(step.shape.stages.iter().zip(step.shape.stage_spans()))
            .filter(|(_, (stage, _))| is_loaded(stage));
        stages.next();
        let (id, (last, span)) = stages.last()?;
        let requests = self
            .run
            .totals(step.id, |it| (it.stage, it.lane.endpoint) == (id, self.endpoint))
            .tally
            .sent();
        let ended_early = clock.offered_until() < clock.run_time(span.until);
        (ended_early && requests < MIN_REQUESTS_IN_LAST_STAGE)
            .then(|| (Doubt::StageNotReached, format!("{} had {requests} requests", last.name)))
    }
}
