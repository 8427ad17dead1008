//! The run's verdict. A result that is in doubt is never a pass.

use common::assessment::{Assessment, Doubt, Outcome};
use common::study::Grade;
use common::{Axis, EndpointId, RunView, StopReason, Tally};

use crate::figures::{Capacity, Group};
use crate::line::Line;
use crate::run::{Run, Scope};
use crate::slo::Verdict;
use crate::study::{Study, StudyKind, round_level};
use crate::text::{self, about};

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
    let load = &run.plan().load;
    run.stop_reason() == Some(StopReason::SpendCap)
        && run.contents.state.spec.study.is_none()
        && run.load_steps().next().is_some()
        && !load.shape.has_length()
        && !load.has_a_recording()
}

/// `whole` is every measured request. If the baseline stopped the run, `assessments` are the
/// baseline's.
pub fn decide(
    run: &Run,
    whole: &Group,
    assessments: &[Assessment],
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
    let worst = assessments.iter().rev().max_by_key(|assessment| assessment.outcome());
    let reason = worst.and_then(|worst| worst.reason(run.view()));
    match if used_its_budget(run) { Completed } else { stop } {
        Baseline => stopped(Verdict::Fail, reason),
        Completed if whole.requests.scheduled == 0 => {
            (Verdict::Inconclusive, "No request fell due, so raise the load or its length.".into())
        }
        Completed if nothing_succeeded => {
            (Verdict::Inconclusive, with_detail("No request succeeded", errors))
        }
        Completed => match study {
            _ if !run.has_objectives() => (Verdict::NoSlo, describe_unjudged(whole)),
            Some(study) if study.is_grid() => decide_grid(run, study),
            Some(study) => decide_study(run, study),
            None => {
                let (verdict, reason) = decide_load(assessments, reason);
                (verdict, reason + &describe_own_length(run, whole, verdict))
            }
        },
        SloMissed if !nothing_succeeded => stopped(Verdict::Fail, reason),
        ErrorRate if !nothing_succeeded && run.plan().has_slo() => stopped(Verdict::Fail, errors),
        _ => {
            let (verdict, reason) =
                stopped(Verdict::Inconclusive, errors.filter(|_| nothing_succeeded));
            (verdict, reason + &study.map_or(String::new(), |study| describe_so_far(run, study)))
        }
    }
}

fn describe_unjudged(whole: &Group) -> String {
    let requests = &whole.requests;
    let scheduled = text::counted(requests.scheduled, "request");
    format!("{} of {scheduled} succeeded. No SLO was set.", text::count(requests.succeeded))
}

/// What a load that chose its own length cannot have seen.
fn describe_own_length(run: &Run, whole: &Group, verdict: Verdict) -> String {
    let load = &run.plan().load;
    let Some(seconds) = whole.duration_s.filter(|_| load.auto_length) else { return String::new() };
    let advice = match verdict {
        Verdict::Pass => {
            "to meet a pause or a rate limit that takes longer to show, set a duration"
        }
        Verdict::Fail if load.shape.warm_up().is_none() => "if the server was cold, set a warm-up",
        _ => return String::new(),
    };
    format!(" The load ended by itself after {seconds:.0} s: {advice}.")
}

fn decide_load(assessments: &[Assessment], reason: Option<String>) -> (Verdict, String) {
    let checks = || assessments.iter().flat_map(|assessment| &assessment.checks);
    match assessments.iter().map(Assessment::outcome).max().unwrap_or(Outcome::Undecided) {
        Outcome::Met => {
            let objectives = text::counted(checks().count() as u64, "check");
            let noisy = match checks().filter(|check| check.is_within_noise()).count() {
                0 => String::new(),
                noisy => format!(", {noisy} of them within the noise"),
            };
            (Verdict::Pass, format!("The SLO is met, in {objectives}{noisy}."))
        }
        Outcome::Missed => (Verdict::Fail, with_detail("The SLO is missed", reason)),
        Outcome::Undecided => {
            (Verdict::Inconclusive, with_detail("The SLO cannot be judged", reason))
        }
    }
}

fn of_endpoint(run: &Run, endpoint: EndpointId, sentence: &str) -> String {
    about(&run.label(Scope { endpoint: Some(endpoint), ..Scope::default() }), sentence)
}

fn caveat(study: &Study, capacity: &Capacity) -> &'static str {
    let is_unconfirmed = study.kind == StudyKind::Search && !capacity.confirmed;
    if is_unconfirmed { " No long step confirmed it." } else { "" }
}

/// What a study that was stopped had found.
fn describe_so_far(run: &Run, study: &Study) -> String {
    if study.is_grid() {
        let begun = study.lines.iter().filter(|line| study.steps_of(line.id).next().is_some());
        return format!(" {} of {} variants had some load.", begun.count(), study.lines.len());
    }
    let found = run.endpoints().filter_map(|(endpoint, _)| {
        let capacity = study.capacity(endpoint)?;
        let low = study.describe(capacity.level);
        let high = capacity.range.1.map(|high| format!(", and under {}", round_level(high)));
        let (high, unconfirmed) = (high.unwrap_or_default(), caveat(study, &capacity));
        let sentence = format!("So far the capacity is at least {low}{high}.{unconfirmed}");
        Some(format!(" {}", of_endpoint(run, endpoint, &sentence)))
    });
    found.collect()
}

/// A study passes if every endpoint held some load.
fn decide_study(run: &Run, study: &Study) -> (Verdict, String) {
    together(run.endpoints().map(|(endpoint, _)| {
        let (verdict, reason) = decide_endpoint(run, study, &study.lines[0], endpoint);
        (verdict, of_endpoint(run, endpoint, &reason))
    }))
}

/// Gives each line its verdict on each endpoint, if it has an SLO and the run got to it.
pub fn of_lines(run: &Run, mut study: Study) -> Study {
    for plan in run.plan().variants().filter(|plan| plan.has_objectives()) {
        for (endpoint, _) in run.endpoints() {
            let (id, line) = (plan.variant.id, &study.lines[plan.variant.id.index()]);
            let is_skipped =
                study.skipped.iter().any(|it| (it.line, it.endpoint_id) == (id, endpoint));
            let is_reached = is_skipped || !line.of(endpoint).trials.is_empty();
            let decided = is_reached.then(|| decide_endpoint(run, &study, line, endpoint));
            let result = &mut study.lines[id.index()].by_endpoint.0[endpoint.index()].1;
            (result.verdict, result.reason) = decided.unzip();
        }
    }
    study
}

/// A grid passes if every variant does on every endpoint.
fn decide_grid(run: &Run, study: &Study) -> (Verdict, String) {
    let of_endpoint = |(endpoint, _)| {
        let judged = || study.lines.iter().filter(move |line| line.of(endpoint).verdict.is_some());
        let with =
            |verdict| judged().filter(move |line| line.of(endpoint).verdict == Some(verdict));
        let worst =
            [Verdict::Fail, Verdict::Inconclusive].into_iter().find_map(|it| with(it).next());
        let (passed, all) = (with(Verdict::Pass).count(), judged().count());
        let mut reason = match passed == all {
            true => format!("All {all} variants meet the SLO"),
            false => format!("{passed} of {all} variants meet the SLO"),
        };
        let mut held =
            Vec::from_iter(judged().filter_map(|it| Some((it.capacity(endpoint)?.level, it))));
        held.sort_by(|one, other| one.0.total_cmp(&other.0));
        let named =
            |(level, line): &(f64, &Line)| format!("{} with {}", study.describe(*level), line.name);
        reason += &match held.first().zip(held.last()) {
            Some((least, most)) if least.0 < most.0 => {
                format!(". Their capacities run from {} to {}.", named(least), named(most))
            }
            Some(((level, _), _)) => format!(" at {}.", study.describe(*level)),
            None => ".".into(),
        };
        let why =
            worst.and_then(|line| Some(about(&line.name, line.of(endpoint).reason.as_ref()?)));
        reason.extend(why.map(|why| format!(" {why}")));
        let verdict = worst.and_then(|line| line.of(endpoint).verdict).unwrap_or(Verdict::Pass);
        (verdict, of_endpoint(run, endpoint, &reason))
    };
    together(run.endpoints().map(of_endpoint))
}

/// The worst of the endpoints' verdicts, with all their reasons.
fn together(parts: impl Iterator<Item = (Verdict, String)>) -> (Verdict, String) {
    let (verdicts, reasons): (Vec<_>, Vec<_>) = parts.unzip();
    let worst = [Verdict::Fail, Verdict::Inconclusive].into_iter().find(|it| verdicts.contains(it));
    (worst.unwrap_or(Verdict::Pass), reasons.join(" "))
}

fn decide_endpoint(
    run: &Run,
    study: &Study,
    line: &Line,
    endpoint: EndpointId,
) -> (Verdict, String) {
    let view = RunView { plan: run.variant(line.id), ..run.view() };
    let skip = study.skipped.iter().find(|it| (it.line, it.endpoint_id) == (line.id, endpoint));
    match (skip, &line.of(endpoint).trials[..]) {
        (Some(skip), []) if line.is_hopeless(run, endpoint) => {
            return (Verdict::Fail, with_detail("No load was sent", Some(skip.reason.clone())));
        }
        (Some(skip), []) => {
            return (
                Verdict::Inconclusive,
                with_detail("It was skipped", Some(skip.reason.clone())),
            );
        }
        (_, [only]) if study.axis == Axis::None && only.grade.is_some() => {
            return decide_load(
                std::slice::from_ref(&only.assessment),
                only.assessment.reason(view),
            );
        }
        _ => {}
    }
    let capacity = line.capacity(endpoint);
    let unmet = line.first_unmet_above(endpoint, capacity.map_or(0.0, |it| it.level));
    let is_missed = |trial: &common::study::Trial| {
        // If replies are short at every load, the model may just end them early.
        let is_overloaded = trial.grade == Some(Grade::TooHeavy)
            && !trial.assessment.has_doubt(Doubt::CutUnderLoad);
        is_overloaded || trial.assessment.outcome() == Outcome::Missed
    };
    let (verdict, mut reason) = match capacity {
        Some(capacity) => {
            let level = study.describe(capacity.level);
            let below =
                line.first_unmet_above(endpoint, 0.0).filter(|it| it.level < capacity.level);
            let unconfirmed = caveat(study, &capacity);
            let reason = match (study.kind, capacity.range.1) {
                (StudyKind::Search, Some(high)) => {
                    let [low, high] = [capacity.range.0, high].map(round_level);
                    format!(
                        "The capacity is {level}; the true limit is between {low} and {high}.{unconfirmed}"
                    )
                }
                (StudyKind::Search, None) => {
                    format!("The capacity is at least {level}.{unconfirmed}")
                }
                _ if below.is_some_and(is_missed) => {
                    format!("The SLO is met at {level}, but not at every lower step.")
                }
                _ => format!("The SLO is met up to {level}."),
            };
            // A search that our own fault stopped has found our limit, not the endpoint's.
            let is_ours = study.kind == StudyKind::Search
                && capacity.next_level.is_none()
                && unmet.is_some_and(|trial| trial.grade == Some(Grade::Disturbed));
            (if is_ours { Verdict::Inconclusive } else { Verdict::Pass }, reason)
        }
        None if unmet.is_some_and(is_missed) => (Verdict::Fail, "No step met the SLO.".into()),
        None => match Assessment::baseline_miss(view, endpoint) {
            Some(alone) => (
                Verdict::Fail,
                with_detail("One user alone misses the SLO", alone.reason(run.view())),
            ),
            None => (Verdict::Inconclusive, "No step surely met the SLO.".into()),
        },
    };
    if let Some(trial) = unmet {
        let result = study
            .step(trial.step)
            .and_then(|step| step.by_endpoint.0[endpoint.index()].1.result.clone());
        reason += &with_detail(
            &format!(" At {}", study.describe(trial.level)),
            result.and_then(|it| it.reason),
        );
    } else if capacity.is_some() {
        reason += " Nothing higher was tried.";
    }
    (verdict, reason)
}
