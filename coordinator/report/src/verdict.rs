//! The run's verdict. A result that is in doubt is never a pass.

use common::plan::Pacing;
use common::{Micros, StopReason, Tally};
use serde::Serialize;

use crate::assessment::{Assessment, Outcome};
use crate::figures::Group;
use crate::run::Run;
use crate::study::{Study, StudyKind};
use crate::text;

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

fn describe_stop(reason: StopReason) -> &'static str {
    match reason {
        StopReason::Completed => "The run completed",
        StopReason::SpendCap => "The spend cap ended the run early",
        StopReason::Baseline => "One user alone misses the SLO, so no load was sent",
        StopReason::Interrupted => "The run was interrupted",
        StopReason::Probe => "No load was sent",
        StopReason::Overrun => "The server billed past the output limit, which stopped the run",
        StopReason::Price => "The price does not cover what is billed, which stopped the run",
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

/// `whole` is every measured request. If the baseline stopped the run, `assessment` is the
/// baseline's.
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
                (StudyKind::Search, _) if unmet.is_some_and(|step| step.is_invalid) => {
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
