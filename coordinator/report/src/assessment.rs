//! Checks a load or a baseline against every objective of the SLO.

use common::judge::{self, Check, Doubt, Objective, Quantity, Standing};
use common::plan::{Pacing, TotalsSlo};
use common::{Micros, RequestTypeId, Tally};
use serde::Serialize;

use crate::figures::{Group, GroupBuilder};
use crate::run::{Phase, Run, Scope};
use crate::text::{self, about};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Outcome {
    Met,
    Undecided,
    Missed,
}

impl From<Standing> for Outcome {
    fn from(standing: Standing) -> Self {
        match standing {
            Standing::Met => Self::Met,
            Standing::Undecided(_) => Self::Undecided,
            Standing::Missed => Self::Missed,
        }
    }
}

/// One objective, for one endpoint and type of request.
#[derive(Serialize)]
pub struct SloCheck {
    #[serde(skip)]
    pub label: String,
    #[serde(skip)]
    pub check: Check,
    pub phase: Phase,
    pub endpoint: Option<String>,
    pub region: Option<String>,
    pub request: Option<String>,
    #[serde(serialize_with = "as_text")]
    pub objective: Objective,
    pub unit: &'static str,
    pub limit: Option<f64>,
    /// `None` with no samples, or where the percentile is a timeout.
    pub actual: Option<f64>,
    pub result: Outcome,
    pub doubt: Option<Doubt>,
}

fn as_text<S: serde::Serializer>(objective: &Objective, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(objective)
}

fn in_units(quantity: Quantity) -> (Option<f64>, &'static str) {
    match quantity {
        Quantity::Time(time) => ((time != Micros::NEVER).then(|| time.as_millis_f64()), "ms"),
        Quantity::Fraction(fraction) => (Some(fraction), "fraction"),
        Quantity::TokensPerSecond(rate) => (Some(rate), "tokens/s"),
        Quantity::Cost(cost) => (Some(cost.as_usd()), "usd"),
    }
}

impl SloCheck {
    fn new(run: &Run, phase: Phase, scope: Scope, check: Check) -> Self {
        let (limit, unit) = in_units(check.limit);
        Self {
            label: run.label(scope),
            phase,
            endpoint: scope.endpoint.map(|id| run.endpoint_name(id).into()),
            region: scope.region.map(|id| run.region_name(id).into()),
            request: scope.request_type.map(|id| run.request_name(id).into()),
            objective: check.objective,
            unit,
            limit,
            actual: check.actual.and_then(|actual| in_units(actual).0),
            result: check.standing.into(),
            doubt: match check.standing {
                Standing::Undecided(doubt) => Some(doubt),
                _ => None,
            },
            check,
        }
    }

    pub fn describe(&self) -> String {
        let doubt = self.doubt.map(|doubt| format!(", and {doubt}")).unwrap_or_default();
        about(&self.label, &format!("{}{doubt}", self.check))
    }
}

/// The check of every objective, and any other reasons why a pass could not be trusted.
#[derive(Default)]
pub struct Assessment {
    pub checks: Vec<SloCheck>,
    caveats: Vec<String>,
}

impl Assessment {
    pub fn of_load(builder: &GroupBuilder, scope: Scope) -> Self {
        let (run, mut assessment) = (builder.run, Self::default());
        let plan = run.plan();
        let judged_apart: Vec<_> = match plan.load.replicate {
            true => run.lanes().map(|lane| scope.in_lane(lane)).collect(),
            false => run.endpoints().map(|(id, _)| Scope { endpoint: Some(id), ..scope }).collect(),
        };
        for whole in judged_apart {
            let endpoint = whole.endpoint.unwrap_or_default();
            for (id, request) in RequestTypeId::zip(&plan.requests) {
                let scope = Scope { request_type: Some(id), ..whole };
                let tally = run.tally(Phase::Measured, scope);
                let streamed = request.stream;
                let checks = judge::judge_requests(&request.slo, streamed, &tally);
                assessment.add(run, Phase::Measured, scope, checks);
                assessment.add_totals(builder, scope, &request.slo.totals);
                if plan.endpoints[endpoint].api.capabilities().has_output {
                    let caveat = short_replies(&tally);
                    assessment.caveats.extend(caveat.map(|text| about(&run.label(scope), &text)));
                }
            }
            assessment.add_totals(builder, whole, &plan.totals_slo);
            if plan.load.shape.is_closed_loop() {
                let (_, group) = builder.split([(String::new(), whole)]).0.remove(0);
                assessment.caveats.extend(
                    users_never_reached(run, &group).map(|text| about(&run.label(whole), &text)),
                );
            }
        }
        assessment.caveats.extend(long_outages(run, scope));
        assessment
    }

    pub fn of_baseline(run: &Run) -> Self {
        let mut assessment = Self::default();
        for lane in run.lanes() {
            for (id, request) in RequestTypeId::zip(&run.plan().requests) {
                let scope = Scope { request_type: Some(id), ..Scope::default().in_lane(lane) };
                let tally = run.tally(Phase::Baseline, scope);
                if tally.sent() > 0 {
                    let streamed = request.stream;
                    let checks = judge::judge_baseline(&request.slo, streamed, &tally);
                    assessment.add(run, Phase::Baseline, scope, checks);
                }
            }
        }
        assessment
    }

    fn add(&mut self, run: &Run, phase: Phase, scope: Scope, checks: Vec<Check>) {
        self.checks.extend(checks.into_iter().map(|check| SloCheck::new(run, phase, scope, check)));
    }

    fn add_totals(&mut self, builder: &GroupBuilder, scope: Scope, slo: &TotalsSlo) {
        if *slo != TotalsSlo::default() {
            let group = builder.group(scope);
            let checks =
                judge::judge_totals(slo, &group.tally, group.throughput(), group.steady_cost);
            self.add(builder.run, Phase::Measured, scope, checks);
        }
    }

    pub fn standing(&self) -> Standing {
        judge::worst(self.checks.iter().map(|judged| &judged.check))
    }

    pub fn outcome(&self) -> Outcome {
        match self.standing().into() {
            Outcome::Met if !self.caveats.is_empty() || self.checks.is_empty() => {
                Outcome::Undecided
            }
            outcome => outcome,
        }
    }

    /// Why it is not met, without a full stop.
    pub fn reason(&self) -> Option<String> {
        let worst = Some(self.standing().into()).filter(|&worst| worst != Outcome::Met);
        let mut unmet = self.checks.iter().filter(|judged| Some(judged.result) == worst);
        let Some(first) = unmet.next() else {
            let unjudged = || "no objective applies to these requests".to_owned();
            return self.caveats.first().cloned().or(self.checks.is_empty().then(unjudged));
        };
        Some(match unmet.count() {
            0 => first.describe(),
            more => format!("{} ({more} more {})", first.describe(), first.result),
        })
    }
}

/// With no think time, all users should be in flight at once at some point. Says so if far fewer
/// were.
pub fn users_never_reached(run: &Run, group: &Group) -> Option<String> {
    let plan = run.plan();
    let Pacing::Users { think_time, .. } = plan.load.shape.pacing else { return None };
    let mut think_times =
        plan.requests.iter().map(|request| request.think_time).chain([think_time]);
    let (peak, offered) = (group.concurrency.peak?, group.concurrency.offered.as_ref()?.as_f64()?);
    (think_times.all(|time| time.largest() == 0) && f64::from(peak) < 0.75 * offered).then(|| {
        format!("at most {peak} of the {offered} users were in flight at once, so the load was lighter than planned")
    })
}

fn short_replies(tally: &Tally) -> Option<String> {
    judge::short_replies(tally).map(|share| {
        let share = text::percent(share);
        format!("replies came to {share} of the asked length, so the load was lighter than planned")
    })
}

/// A closed loop sends less during an outage, and no request records what it left out.
fn long_outages(run: &Run, scope: Scope) -> Option<String> {
    let steps = run.load_steps().filter(|log| log.step.shape.is_closed_loop());
    let steps = steps.filter(|log| scope.has_step(log.step.id));
    let share = text::percent(judge::long_outage(run.log(), steps)?);
    Some(format!("some users were missing for {share} of the time, through a fault of ours"))
}
