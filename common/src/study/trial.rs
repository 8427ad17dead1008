//! What one step's assessment says about the load: whether to go up or down from it.

use crate::assessment::{AMPLE, Assessment, Check, Doubt, Objective, Standing};
use crate::plan::Plan;
use crate::stats::Z_95;
use crate::{
    Count, EndpointId, ErrorKind, Micros, Purpose, RunView, Sizing, StepId, StepLog, StopReason,
};

/// How far inside its limits a confirmation must end, in standard errors.
pub(super) const CONFIRMED: f64 = 0.7;
/// Growth this strong is no accident of a queue that is merely busy.
pub(super) const CLEAR_GROWTH: f64 = 1.3;
const MAX_CEILING_ERROR: f64 = 0.02;

/// Where a step has several, the last one counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Grade {
    Holds,
    /// It is no pass, but nothing speaks against more load: a floor on throughput, an hourly cost,
    /// a want of samples, or a stray error.
    TooLight,
    /// It may be too heavy, or chance may have made it look so.
    Marginal,
    /// A fault of ours or an outage hid the answer, so the same load is worth another try.
    Disturbed,
    /// No load could pass, or be judged.
    Invalid,
    TooHeavy,
}

impl Grade {
    pub fn of(run: RunView, assessment: &Assessment, sizing: Sizing) -> Self {
        let grades =
            assessment.checks.iter().map(|check| Self::of_check(run, assessment, check, sizing));
        grades.max().unwrap_or(Self::Invalid)
    }

    fn of_check(run: RunView, assessment: &Assessment, check: &Check, sizing: Sizing) -> Self {
        use Doubt::*;
        let is_hourly = || {
            run.plan
                .rentals(&run.log.regions)
                .iter()
                .any(|it| it.lanes[0].endpoint == assessment.endpoint)
        };
        let is_stray = is_stray(assessment, check);
        let is_stalled = run.plan.load.shape.is_closed_loop() && assessment.tally.scheduled() == 0;
        match (check.standing, check.objective) {
            (
                Standing::Met,
                Objective::Latency(..)
                | Objective::PerUserTokensPerS
                | Objective::Goodput
                | Objective::ErrorRate,
            ) if sizing == Sizing::Confirm && certainty(run, check) < CONFIRMED && !is_stray => {
                Self::Marginal
            }
            (Standing::Met, _) => Self::Holds,
            (Standing::Missed, Objective::OutputTokensPerS) => Self::TooLight,
            (
                Standing::Missed,
                Objective::CostPerRequest | Objective::CostPerMillionOutputTokens,
            ) => {
                if is_hourly() || check.certainty < Z_95 {
                    Self::TooLight
                } else {
                    Self::Invalid
                }
            }
            (Standing::Missed, _) if check.certainty >= Z_95 => Self::TooHeavy,
            (Standing::Missed, _) if is_stray && sizing != Sizing::Confirm => Self::TooLight,
            (Standing::Missed, _) => Self::Marginal,
            (Standing::Undecided(doubt), _) => match doubt {
                // Its users spent all of it waiting for the replies of the warm-up.
                NoSamples if sizing.is_search() && is_stalled => Self::Marginal,
                NoSamples | TooFewSamples | SessionsCutOff | NeverFull | StillFilling => {
                    Self::TooLight
                }
                QueueGrows if assessment.growth.is_none_or(|it| it.strength >= CLEAR_GROWTH) => {
                    Self::TooHeavy
                }
                Skipped | CutUnderLoad => Self::TooHeavy,
                QueueGrows | Lockstep | Burst => Self::Marginal,
                SessionsRestarted | SendLag | LostRequests | UsersMissing | StageNotReached
                | Resent => Self::Disturbed,
                NoText | Buffered | ShortReplies | Filtered | PromptsCut | UnconfirmedEnd => {
                    Self::Invalid
                }
            },
        }
    }
}

/// How sure a study can be of a check. A load that chance has no part in, and that had ample
/// samples with no miss, would have none the next time either.
pub(super) fn certainty(run: RunView, check: &Check) -> f64 {
    let is_flawless = check.misses == Some(0) && check.samples >= AMPLE * check.samples_needed;
    if is_flawless && !run.plan.load.shape.is_random() { f64::INFINITY } else { check.certainty }
}

fn comes_from_load(kind: &ErrorKind) -> bool {
    matches!(kind, ErrorKind::RateLimited | ErrorKind::Timeout)
}

/// Whether the check is on failures that may happen at any load.
pub(super) fn is_stray(assessment: &Assessment, check: &Check) -> bool {
    match check.objective {
        Objective::ErrorRate => !assessment.tally.errors.keys().any(comes_from_load),
        objective => objective == Objective::Checks,
    }
}

/// One step of a study that has ended, for one endpoint.
pub struct Trial {
    pub step: StepId,
    pub level: f64,
    pub sizing: Sizing,
    pub assessment: Assessment,
    /// `None` if it shows nothing: the run stopped it, a later step took its level again, or it was
    /// too short to meet a rate limit that others met.
    pub grade: Option<Grade>,
    /// It was too heavy, whatever a later step at its level showed.
    pub was_too_heavy: bool,
    /// Even its first requests failed, and not for want of time or of a quota.
    pub was_down: bool,
    /// The run stopped before it had ended.
    pub was_cut_short: bool,
    /// Its measured time.
    pub length: Micros,
    /// Its successes a second: the steady rate, or else over its whole length and drain.
    pub(super) requests_per_s: f64,
    /// The least of its checks that depend on the load.
    pub certainty: f64,
    /// The standard deviation of the load that chance offered it, as a share of its level.
    pub load_error: f64,
}

impl Trial {
    /// As the step alone shows it. `None` unless it is a study's, and has ended.
    pub(super) fn new(run: RunView, logged: &StepLog, endpoint: EndpointId) -> Option<Self> {
        let StepLog { step, clock, ended, .. } = logged;
        let Purpose::Load { level: Some(level) } = step.purpose else { return None };
        let length = logged.measured_time(clock.offered_until().min((*ended)?));
        let assessment = Assessment::of_load(run, logged, endpoint);
        let grade = Grade::of(run, &assessment, step.sizing);
        let was_cut_short = clock.stopped_at.is_some()
            && step.id.index() + 1 == run.log.steps.len()
            && run.log.stop.as_ref().is_some_and(|stop| stop.reason != StopReason::Completed);
        let grade = Some(grade).filter(|&grade| grade == Grade::TooHeavy || !was_cut_short);
        let of_load = assessment.checks.iter().filter(|check| !is_stray(&assessment, check));
        let certainty = of_load.map(|check| certainty(run, check)).fold(f64::INFINITY, f64::min);
        let load_error =
            (step.shape.load_variance() / assessment.tally.scheduled().max(1) as f64).sqrt();
        let with_drain = length + (ended.unwrap_or_default() - clock.offered_until());
        let overall = assessment.tally.counts[Count::Succeeded] as f64 / with_drain.as_secs_f64();
        let whole = run.totals(step.id, |cell| cell.lane.endpoint == endpoint).tally;
        Some(Self {
            was_down: whole.error_rate() == Some(1.0) && !whole.errors.keys().any(comes_from_load),
            requests_per_s: assessment.throughput.map_or(overall, |steady| steady.requests_per_s),
            was_too_heavy: grade == Some(Grade::TooHeavy),
            step: step.id,
            level,
            sizing: step.sizing,
            assessment,
            grade,
            was_cut_short,
            length,
            certainty,
            load_error,
        })
    }

    /// At least what the plan expects, as a step's end cuts its last sessions short.
    pub fn requests_per_session(&self, plan: &Plan) -> f64 {
        self.assessment.tally.requests_per_session().max(plan.mean_turns())
    }

    /// Its steady rate, in the unit of an open loop's level.
    pub(super) fn served(&self, run: RunView) -> Option<f64> {
        let copies = if run.plan.load.replicate { run.log.regions.len() } else { 1 };
        let per_arrival = self.requests_per_session(run.plan) * copies as f64;
        Some(self.assessment.throughput?.requests_per_s / per_arrival)
    }

    /// The most that the endpoint served while its queue clearly grew.
    pub fn ceiling(run: RunView, trials: &[Self]) -> Option<f64> {
        let is_overloaded =
            |trial: &&Self| trial.assessment.growth.is_some_and(|it| it.strength >= CLEAR_GROWTH);
        let served = trials.iter().filter(is_overloaded).filter_map(|trial| {
            // A short step measures it roughly, and too low a guess would hide loads that hold.
            let error = trial.assessment.throughput?.relative_error.unwrap_or(0.0);
            Some(
                trial.served(run).filter(|&served| served < trial.level)?
                    * (1.0 + error.min(MAX_CEILING_ERROR)),
            )
        });
        served.reduce(f64::max)
    }
}
