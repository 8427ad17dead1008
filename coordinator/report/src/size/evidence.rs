//! Whether a study's capacity is the deployment's own, so that more replicas would multiply it.

use common::assessment::{Objective, Standing};
use common::study::{Grade, Trial};
use common::{Count, EndpointId, ErrorKind};

use crate::figures::Capacity;
use crate::line::Line;
use crate::report::Report;
use crate::study::{Study, StudyStep};

/// Fewer refusals than this do not shape a step, unless they are what failed it.
const RATE_LIMITED: f64 = 0.01;
/// A step with under this share of the run's highest throughput did not strain the workers.
const LIGHT_FOR_WORKERS: f64 = 0.5;

/// The capacity with the trial in which it held, or why there is none to size from.
pub fn capacity<'a>(
    report: &Report,
    study: &Study,
    line: &'a Line,
    endpoint: EndpointId,
) -> Result<(Capacity, &'a Trial), String> {
    let with_reason = |words: String, trial: &Trial| {
        let group = study.step(trial.step).map(|step| &step.by_endpoint.0[endpoint.index()].1);
        match group.and_then(|group| group.result.as_ref()?.reason.as_ref()) {
            Some(reason) => format!("{words} At {}: {reason}.", study.describe(trial.level)),
            None => words,
        }
    };
    let lightest_unmet = line.first_unmet_above(endpoint, 0.0);
    let Some((capacity, held)) = line.capacity(endpoint).zip(line.examined(endpoint)) else {
        let words = "No load met the SLO, so no number of replicas is known to.".to_owned();
        return Err(lightest_unmet.map_or(words.clone(), |trial| with_reason(words, trial)));
    };
    let missed_below = |it: &&Trial| it.level < capacity.level && it.grade == Some(Grade::TooHeavy);
    if let Some(trial) = lightest_unmet.filter(missed_below) {
        let words = format!(
            "It met the SLO at {} but missed it at a lighter load, so it may not hold either. Run \
             it again with a warm-up, or run a search.",
            study.describe(capacity.level)
        );
        return Err(with_reason(words, trial));
    }
    let Some(next) = line.first_unmet_above(endpoint, capacity.level) else {
        return Ok((capacity, held));
    };
    let words = if met_a_rate_limit(next) {
        "Its capacity is that of a rate limit, which more replicas may not raise. Lift the limit, \
         and run it again."
    } else if only_skipped(next) {
        "Its capacity is that of the profile's `max_in_flight`. Raise that, and run it again."
    } else if (next.grade == Some(Grade::Disturbed) && capacity.next_level.is_none())
        || strained_the_workers(report, study, next)
    {
        "Its capacity may be that of the load generator. Run it again with more workers."
    } else {
        return Ok((capacity, held));
    };
    Err(with_reason(words.into(), next))
}

fn missed(trial: &Trial) -> impl Iterator<Item = Objective> {
    let checks = trial.assessment.checks.iter();
    checks.filter(|check| check.standing == Standing::Missed).map(|check| check.objective)
}

fn met_a_rate_limit(trial: &Trial) -> bool {
    let tally = &trial.assessment.tally;
    let refused =
        tally.counts[Count::RateLimitedAttempts].max(tally.errors_of(ErrorKind::RateLimited));
    let is_commonest =
        tally.commonest_error().is_some_and(|(kind, _)| kind == ErrorKind::RateLimited);
    refused as f64 > RATE_LIMITED * tally.sent() as f64
        || (is_commonest && missed(trial).any(|objective| objective == Objective::ErrorRate))
}

/// Skipped arrivals count against goodput and the floors, so those misses may be ours too.
fn only_skipped(trial: &Trial) -> bool {
    use Objective::{ErrorRate, Latency, PerUserTokensPerS};
    trial.assessment.tally.counts[Count::SkippedAtLimit] > 0
        && !missed(trial).any(|it| matches!(it, Latency(..) | PerUserTokensPerS | ErrorRate))
}

/// Workers' health is known for the whole run, not for each step.
fn strained_the_workers(report: &Report, study: &Study, trial: &Trial) -> bool {
    let rate = |step: &StudyStep| {
        step.by_endpoint.values().filter_map(|group| group.throughput()).sum::<f64>()
    };
    let highest = || study.steps.iter().map(rate).fold(0.0, f64::max);
    report.summary.findings.iter().any(|finding| finding.kind == "generator_limited")
        && study.step(trial.step).is_some_and(|step| rate(step) >= LIGHT_FOR_WORKERS * highest())
}
