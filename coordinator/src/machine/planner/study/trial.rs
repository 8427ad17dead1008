//! What each step of a search shows.

use common::judge::{self, Check, Doubt, Standing, judge_requests, judge_totals};
use common::plan::{Plan, RequestType, TotalsSlo};
use common::{
    Cell, Cells, Count, Micros, Money, RegionId, RequestTypeId, RunLog, Span, StepLog, Tally,
    Trial, ratio, tally_of,
};

use super::queue::{SLACK, Service};

/// Each failure has its reason.
#[derive(Debug, PartialEq)]
pub enum Outcome {
    Passed,
    TooHeavy(String),
    /// More load could mend it: a floor on throughput, an hourly cost, or a want of samples.
    TooLight(String),
    /// A fault of ours hid the answer, so the same load is worth another try.
    Disturbed(String),
    /// No load could pass, or be judged.
    Unjudgeable(String),
}

#[derive(Debug)]
pub struct Finding {
    pub level: f64,
    pub outcome: Outcome,
    /// If its queue grew, the rate that the endpoint served.
    pub ceiling: Option<f64>,
}

impl Finding {
    pub fn trial(&self) -> Trial {
        use Outcome::*;
        match &self.outcome {
            Passed => Trial { passed: true, reason: String::new() },
            TooHeavy(reason) | TooLight(reason) | Disturbed(reason) | Unjudgeable(reason) => {
                Trial { passed: false, reason: reason.clone() }
            }
        }
    }
}

/// One load that is judged by itself: a region's if it is replicated, or else the whole.
#[derive(Clone, Copy)]
pub struct Judged<'a> {
    pub plan: &'a Plan,
    pub log: &'a RunLog,
    pub cells: &'a Cells,
    pub logged: &'a StepLog,
    region: Option<RegionId>,
}

impl<'a> Judged<'a> {
    pub fn all(
        plan: &'a Plan,
        log: &'a RunLog,
        cells: &'a Cells,
        logged: &'a StepLog,
    ) -> Vec<Self> {
        let of = |region| Self { plan, log, cells, logged, region };
        match plan.load.replicate {
            true => RegionId::of(&log.regions).map(Some).map(of).collect(),
            false => vec![of(None)],
        }
    }

    fn holds(&self, cell: &Cell) -> bool {
        self.region.is_none_or(|region| region == cell.lane.region)
    }

    /// The measured requests of one type, or of all.
    pub fn tally(&self, request_type: Option<RequestTypeId>) -> Tally {
        let step = &self.logged.step;
        tally_of(self.cells, step.id, |cell| {
            let is_wanted = request_type.is_none_or(|wanted| wanted == cell.request_type);
            is_wanted && self.holds(cell) && step.is_measured(cell.stage)
        })
    }

    pub fn check_requests(&self, request: &RequestType, tally: &Tally) -> Vec<Check> {
        judge_requests(&request.slo, request.stream, tally)
    }

    /// Throughput is the steady rate, and an hourly price is shared by time in flight.
    fn check_totals(&self, slo: &TotalsSlo, tally: &Tally) -> Vec<Check> {
        let StepLog { step, clock, ended, .. } = self.logged;
        let end = ended.unwrap_or(Micros::NEVER);
        let spans = clock.steady_spans(&step.shape).map(|(_, span)| span);
        let steady =
            spans.map(|span| clock.unpaused(Span { until: span.until.min(end), ..span }).0).sum();
        let tokens = tally.counts[Count::SteadyTokens];
        let busy = Self { region: None, ..*self }.tally(None).counts[Count::BusyMicros];
        let mut rent = self
            .plan
            .cost_of_time(&self.log.regions, Micros(steady))
            .scaled(tally.counts[Count::BusyMicros], busy.max(1));
        if tokens > 0 {
            rent = rent.scaled(tally.counts[Count::OutputTokens], tokens);
        }
        let tokens_per_s = ratio(tokens, steady).map(|per_micro| per_micro * 1e6);
        judge_totals(slo, tally, tokens_per_s, Some(tally.token_cost() + rent))
    }

    /// Says which region and type of request `text` is about, where there are several.
    fn about(&self, request: Option<&RequestType>, text: String) -> String {
        let region = self.region.filter(|_| self.log.regions.len() > 1);
        let names = [
            region.map(|region| self.log.regions[region].as_str()),
            request.filter(|_| self.plan.requests.len() > 1).map(|request| request.name.as_str()),
        ];
        match names.into_iter().flatten().collect::<Vec<_>>().join(" / ") {
            label if label.is_empty() => text,
            label => format!("{label}: {text}"),
        }
    }

    /// Every objective that is not met, with how bad that is.
    fn unmet(&self) -> Vec<(Standing, Outcome)> {
        let is_rented = self.plan.cost_of_time(&self.log.regions, Micros::SECOND) > Money::ZERO;
        let mut unmet = Vec::new();
        let mut note = |request, checks: Vec<Check>, are_totals: bool| {
            for check in checks.into_iter().filter(|check| check.standing != Standing::Met) {
                let is_cost = check.objective.is_cost();
                let (kind, text): (fn(String) -> Outcome, _) = match check.standing {
                    Standing::Undecided(Doubt::NoSamples) => (Outcome::TooLight, check.to_string()),
                    Standing::Undecided(doubt @ (Doubt::LostRequests | Doubt::SendLag)) => {
                        (Outcome::Disturbed, format!("{check}, and {doubt}"))
                    }
                    Standing::Undecided(doubt) if !are_totals => {
                        (Outcome::TooHeavy, format!("{check}, and {doubt}"))
                    }
                    _ if !are_totals => (Outcome::TooHeavy, check.to_string()),
                    _ if is_cost && !is_rented => (Outcome::Unjudgeable, check.to_string()),
                    _ => (Outcome::TooLight, check.to_string()),
                };
                unmet.push((check.standing, kind(self.about(request, text))));
            }
        };
        for (request_type, request) in RequestTypeId::zip(&self.plan.requests) {
            let tally = self.tally(Some(request_type));
            note(Some(request), self.check_requests(request, &tally), false);
            note(Some(request), self.check_totals(&request.slo.totals, &tally), true);
        }
        note(None, self.check_totals(&self.plan.totals_slo, &self.tally(None)), true);
        unmet
    }

    fn short_replies(&self) -> Option<Outcome> {
        RequestTypeId::zip(&self.plan.requests).find_map(|(request_type, request)| {
            judge::short_replies(&self.tally(Some(request_type)))?;
            let text = "replies came to under half of the asked length";
            Some(Outcome::Unjudgeable(self.about(Some(request), text.into())))
        })
    }

    /// What shows that the rate cannot be kept up, whatever the SLO says; and the rate served, if
    /// the queue grew. `known_ceiling` is that of earlier steps.
    fn overload(&self, known_ceiling: Option<f64>) -> (Option<String>, Option<f64>) {
        let (level, tally) = (self.logged.step.shape.level(), self.tally(None));
        let service = Service::new(self.logged, self.cells, |cell| self.holds(cell));
        let ceiling = service.as_ref().and_then(Service::ceiling);
        let grew = service.as_ref().zip(ceiling).map(|(service, served)| {
            let [early, late] = service.latencies();
            format!(
                "the queue grows: {served:.1} requests/s were served, and mean e2e rose from \
                 {early} to {late}"
            )
        });
        let skipped = ratio(tally.counts[Count::SkippedAtLimit], tally.scheduled())
            .filter(|&share| share > SLACK)
            .map(|share| {
                format!("{:.0}% of arrivals were skipped at max_in_flight", share * 100.0)
            });
        // A step that drew few arrivals does not show that the endpoint can serve more.
        let lucky = service.zip(known_ceiling).and_then(|(service, ceiling)| {
            let most = ceiling * (1.0 + SLACK);
            (level > most && service.proven() <= most * (1.0 + SLACK)).then(|| {
                format!("the queue would grow: at most {ceiling:.1} requests/s can be served")
            })
        });
        (grew.or(skipped).or(lucky).map(|text| self.about(None, text)), ceiling)
    }
}

fn judge(loads: &[Judged], logged: &StepLog, known_ceiling: Option<f64>) -> Finding {
    let level = logged.step.shape.level();
    if let Some(share) = loads.first().and_then(|load| judge::long_outage(load.log, [logged])) {
        let reason = format!("the cluster was down or behind for {:.0}% of it", share * 100.0);
        return Finding { level, outcome: Outcome::Disturbed(reason), ceiling: None };
    }
    let mut unmet: Vec<_> = loads.iter().flat_map(Judged::unmet).collect();
    unmet.sort_by_key(|(standing, _)| std::cmp::Reverse(*standing));
    let (heavy, others): (Vec<_>, Vec<_>) = (unmet.into_iter().map(|(_, outcome)| outcome))
        .partition(|outcome| matches!(outcome, Outcome::TooHeavy(_)));
    let (disturbed, others): (Vec<_>, Vec<_>) =
        others.into_iter().partition(|outcome| matches!(outcome, Outcome::Disturbed(_)));
    let (overloads, ceilings): (Vec<_>, Vec<_>) =
        loads.iter().map(|load| load.overload(known_ceiling)).unzip();
    let cut_short = logged.clock.stopped_at.map(|_| "requests piled up, so it ended early".into());
    let outcome = (heavy.into_iter())
        .chain(overloads.into_iter().flatten().chain(cut_short).map(Outcome::TooHeavy))
        .chain(loads.iter().filter_map(Judged::short_replies))
        .chain(disturbed)
        .chain(others)
        .next();
    Finding {
        level,
        outcome: outcome.unwrap_or(Outcome::Passed),
        ceiling: ceilings.into_iter().flatten().reduce(f64::min),
    }
}

/// A finding for each load step so far, in order.
pub fn judge_all(plan: &Plan, log: &RunLog, cells: &Cells) -> Vec<Finding> {
    let mut findings: Vec<Finding> = Vec::new();
    for logged in log.steps.iter().filter(|logged| logged.step.is_load()) {
        let ceiling = findings.iter().filter_map(|finding| finding.ceiling).reduce(f64::max);
        let mut finding = judge(&Judged::all(plan, log, cells, logged), logged, ceiling);
        if let (Some(Outcome::Disturbed(_)), Outcome::Disturbed(reason)) =
            (findings.last().map(|last| &last.outcome), &finding.outcome)
        {
            finding.outcome =
                Outcome::Unjudgeable(format!("two tries could not be judged: {reason}"));
        }
        findings.push(finding);
    }
    findings
}
