//! The verdict. Where there is a doubt, it never goes to the endpoint's favour.

use common::judge::{self, Check, Doubt, Objective, Quantity, Standing};
use common::plan::{Pacing, TotalsSlo};
use common::{Micros, RequestTypeId, StopReason, Tally};
use serde::Serialize;

use crate::figures::{Figures, Group, Study, StudyKind};
use crate::run::{Phase, Run, Scope};
use crate::text::{self, about};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "UPPERCASE")]
pub enum Verdict {
    Pass,
    Fail,
    Inconclusive,
    #[strum(to_string = "NO SLO")]
    NoSlo,
}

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
pub struct Judged {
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

impl Judged {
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

/// Every objective of some load, and what else would make a pass untrue.
#[derive(Default)]
pub struct Assessment {
    pub checks: Vec<Judged>,
    caveats: Vec<String>,
}

impl Assessment {
    pub fn of_load(figures: &Figures, scope: Scope) -> Self {
        let (run, mut assessment) = (figures.run, Self::default());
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
                assessment.add_totals(figures, scope, &request.slo.totals);
                if plan.endpoints[endpoint].api.capabilities().has_output {
                    let caveat = short_replies(&tally);
                    assessment.caveats.extend(caveat.map(|text| about(&run.label(scope), &text)));
                }
            }
            assessment.add_totals(figures, whole, &plan.totals_slo);
            if plan.load.shape.is_closed_loop() {
                let (_, group) = figures.split([(String::new(), whole)]).0.remove(0);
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
        self.checks.extend(checks.into_iter().map(|check| Judged::new(run, phase, scope, check)));
    }

    fn add_totals(&mut self, figures: &Figures, scope: Scope, slo: &TotalsSlo) {
        if *slo != TotalsSlo::default() {
            let group = figures.group(scope);
            let checks =
                judge::judge_totals(slo, &group.tally, group.throughput(), group.steady_cost);
            self.add(figures.run, Phase::Measured, scope, checks);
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

/// Users who never think should all have been in flight at once, at some time.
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

fn describe_stop(reason: StopReason) -> &'static str {
    match reason {
        StopReason::Completed => "The run completed",
        StopReason::SpendCap => "The spend cap ended the run early",
        StopReason::Baseline => "One user alone misses the SLO, so no load was sent",
        StopReason::Interrupted => "The run was interrupted",
        StopReason::Probe => "No load was sent",
        StopReason::Overrun => "The server billed past the output limit, which stopped the run",
        StopReason::ErrorRate => "The error rate stopped the run",
        StopReason::SloMissed => "The SLO stayed missed, which stopped the run",
        StopReason::Quota => "The account's quota is spent, which stopped the run",
        StopReason::KeyRejected => "The key stayed rejected, which stopped the run",
        StopReason::NoWorkers => "The run had no workers",
        StopReason::Setup => "The run could not go on",
    }
}

/// The commonest error, with the server's own words.
pub fn describe_errors(tally: &Tally) -> Option<String> {
    let (kind, errors) = tally.commonest_error()?;
    let mostly = if tally.errors.len() > 1 { "mostly " } else { "" };
    Some(match errors.commonest_message().filter(|message| !message.is_empty()) {
        Some(message) => format!("{mostly}{kind}: {}", message.trim_end_matches('.')),
        None => format!("{mostly}{kind}"),
    })
}

fn with_detail(sentence: &str, detail: Option<String>) -> String {
    match detail {
        Some(detail) => format!("{sentence}: {}.", detail.trim_end_matches('.')),
        None => format!("{sentence}."),
    }
}

/// A load with no length of its own is meant to end at the cap.
fn used_its_budget(run: &Run) -> bool {
    let shape = &run.plan().load.shape;
    run.stop_reason() == Some(StopReason::SpendCap)
        && run.contents.state.spec.study.is_none()
        && run.load_steps().next().is_some()
        && (shape.duration(), shape.requests) == (Micros::NEVER, None)
        && !matches!(shape.pacing, Pacing::Trace { .. })
}

/// `whole` is every measured request, and `assessment` is of the baseline if that stopped the run.
pub fn decide(
    run: &Run,
    whole: &Group,
    assessment: &Assessment,
    study: Option<&Study>,
) -> (Verdict, String) {
    use StopReason::{Baseline, Completed, ErrorRate, SloMissed};
    let Some(stop) = run.stop_reason() else {
        let reason = "The run has not finished: it is still going, or its coordinator died and \
                      `resume` can carry it on.";
        return (Verdict::Inconclusive, reason.into());
    };
    let detail = run.log().stop.as_ref().map(|stop| stop.detail.clone());
    let detail = detail.filter(|detail| !detail.is_empty());
    let nothing_succeeded = whole.requests.succeeded == 0;
    let stopped = |verdict, cause| (verdict, with_detail(describe_stop(stop), detail.or(cause)));
    let errors = describe_errors(&whole.tally);
    match if used_its_budget(run) { Completed } else { stop } {
        Baseline => stopped(Verdict::Fail, assessment.reason()),
        Completed if whole.requests.scheduled == 0 => {
            (Verdict::Inconclusive, "No request fell due, so raise the load or its length.".into())
        }
        Completed if nothing_succeeded => {
            (Verdict::Inconclusive, with_detail("No request succeeded", errors))
        }
        Completed => match study {
            _ if !run.plan().has_slo() => (Verdict::NoSlo, describe_unjudged(whole)),
            Some(study) => decide_study(study),
            None => decide_load(assessment),
        },
        SloMissed if !nothing_succeeded => stopped(Verdict::Fail, assessment.reason()),
        ErrorRate if !nothing_succeeded && run.plan().has_slo() => stopped(Verdict::Fail, errors),
        _ => stopped(Verdict::Inconclusive, errors.filter(|_| nothing_succeeded)),
    }
}

fn describe_unjudged(whole: &Group) -> String {
    let requests = &whole.requests;
    let scheduled = text::counted(requests.scheduled, "request");
    format!("{} of {scheduled} succeeded. No SLO was set.", text::count(requests.succeeded))
}

fn decide_load(assessment: &Assessment) -> (Verdict, String) {
    match assessment.outcome() {
        Outcome::Met => {
            let objectives = text::counted(assessment.checks.len() as u64, "check");
            (Verdict::Pass, format!("The SLO is met, in {objectives}."))
        }
        Outcome::Missed => (Verdict::Fail, with_detail("The SLO is missed", assessment.reason())),
        Outcome::Undecided => {
            (Verdict::Inconclusive, with_detail("The SLO cannot be judged", assessment.reason()))
        }
    }
}

fn decide_study(study: &Study) -> (Verdict, String) {
    let best = study.best();
    let unmet = study.first_unmet_above(best.map_or(f64::MIN, |best| best.level));
    let (verdict, mut reason) = match (best, unmet.and_then(|step| step.slo)) {
        (Some(best), _) => {
            let level = study.describe(best.level);
            let below = study.first_unmet_above(f64::MIN).filter(|step| step.level < best.level);
            let reason = match (study.kind, below) {
                (StudyKind::Search, _) if unmet.is_some_and(|step| step.is_void) => {
                    format!("The capacity is at least {level}.")
                }
                (StudyKind::Search, _) => format!("The capacity is {level}."),
                (StudyKind::Sweep, None) => format!("The SLO is met up to {level}."),
                (StudyKind::Sweep, Some(_)) => {
                    format!("The SLO is met at {level}, but not at every lower step.")
                }
            };
            (Verdict::Pass, reason)
        }
        (None, Some(Outcome::Missed)) => (Verdict::Fail, "No step met the SLO.".into()),
        (None, _) => (Verdict::Inconclusive, "No step surely met the SLO.".into()),
    };
    if let Some(step) = unmet {
        reason += &with_detail(&format!(" At {}", study.describe(step.level)), step.reason.clone());
    } else if best.is_some() {
        reason += " Nothing higher was tried.";
    }
    (verdict, reason)
}
