//! What a study's other steps show about a step that seemed to hold, or nearly so.

use super::sizing::{Pace, RATE_LIMIT_WINDOW};
use super::trial::{Grade, Trial};
use crate::assessment::{Doubt, Outcome};
use crate::{Count, EndpointId, Micros, RunView, Sizing};

/// A rate this close to the most that an endpoint served leaves its queue no room to shrink.
const NEAR_CEILING: f64 = 0.02;
/// An endpoint that served this many times what it could serve later had something saved up.
const BURST_RATIO: f64 = 1.5;
const MUCH_HEAVIER: f64 = 1.25;

impl Trial {
    /// One endpoint's, in the order they ran.
    pub fn all(run: RunView, endpoint: EndpointId) -> Vec<Self> {
        let steps = run.steps().filter(|it| it.step.endpoints().contains(&endpoint));
        let mut trials = Vec::from_iter(steps.filter_map(|it| Self::new(run, it, endpoint)));
        revise(run, &mut trials);
        trials
    }
}

/// Changes the grades that the other steps contradict or bear out.
fn revise(run: RunView, trials: &mut [Trial]) {
    let met_a_rate_limit = trials.iter().any(|it| it.grade > Some(Grade::TooLight) && refused(it));
    let ceiling = Trial::ceiling(run, trials);
    for place in 0..trials.len() {
        let (trial, later) = (&trials[place], &trials[place + 1..]);
        let is_light = trial.grade.is_some_and(|it| it <= Grade::TooLight);
        let is_short = is_light && trial.length < RATE_LIMIT_WINDOW;
        let is_repeated = later.iter().any(|it| it.level == trial.level && it.grade.is_some());
        // A step that drew few arrivals does not show that the endpoint can serve more.
        let is_lucky = ceiling.zip(trial.served(run)).is_some_and(|(ceiling, served)| {
            trial.level > ceiling * (1.0 - NEAR_CEILING) && served < ceiling * (1.0 + NEAR_CEILING)
        });
        let is_search = trial.sizing.is_search();
        trials[place].grade = if is_repeated || (is_search && is_short && met_a_rate_limit) {
            None
        } else if is_search && trial.was_down && place > 0 {
            Some(Grade::Disturbed)
        } else if is_search && is_outdone(trial, later) {
            None
        } else if is_short && is_burst(trials, place) {
            trials[place].assessment.cast_doubt(Doubt::Burst, "a later step was served far less");
            Some(Grade::Marginal)
        } else if is_search && is_light && is_lucky {
            Some(Grade::Marginal)
        } else if is_confirmed_twice(trials, trial) && !is_lucky {
            Some(Grade::Holds)
        } else {
            trial.grade
        };
    }
}

/// Whether a near miss was chance, as a much heavier load held afterwards.
fn is_outdone(trial: &Trial, later: &[Trial]) -> bool {
    let holds_more =
        |it: &Trial| it.grade == Some(Grade::Holds) && it.level > trial.level * MUCH_HEAVIER;
    trial.grade == Some(Grade::Marginal) && later.iter().any(holds_more)
}

fn refused(trial: &Trial) -> bool {
    Pace::of(&trial.assessment.tally).was_refused
}

/// Whether the step may have run on an allowance that a later one found used up.
fn is_burst(trials: &[Trial], place: usize) -> bool {
    let trial = &trials[place];
    let mut starved = (place + 1..trials.len()).filter(|&later| {
        trials[later].grade == Some(Grade::TooHeavy)
            && !trials[later].was_down
            && trials[later].requests_per_s * BURST_RATIO < trial.requests_per_s
    });
    if trial.sizing.is_search() {
        // Some servers just do less when overloaded. They pass again straight after an overload.
        let follows_an_overload = place > 0 && trials[place - 1].was_too_heavy;
        !follows_an_overload && starved.next().is_some()
    } else {
        // A sweep cannot look again, so it asks for a refusal, and keeps what a minute allowed.
        starved.any(|later| {
            refused(&trials[later]) && trial.requests_per_s > last_minute(&trials[..=later])
        })
    }
}

/// The successes a second over the last minute of these steps.
fn last_minute(trials: &[Trial]) -> f64 {
    let (mut left, mut successes) = (RATE_LIMIT_WINDOW, 0.0);
    for trial in trials.iter().rev() {
        let share = left.min(trial.length).0 as f64 / trial.length.max(Micros(1)).0 as f64;
        successes += trial.assessment.tally.counts[Count::Succeeded] as f64 * share;
        left = left - trial.length;
    }
    successes / RATE_LIMIT_WINDOW.as_secs_f64()
}

/// Two long steps that each met the SLO within the noise are enough for the lighter of them.
fn is_confirmed_twice(trials: &[Trial], trial: &Trial) -> bool {
    let met = |it: &Trial| {
        it.sizing == Sizing::Confirm
            && it.grade.is_some()
            && it.assessment.outcome() == Outcome::Met
    };
    met(trial) && trials.iter().any(|other| other.level > trial.level && met(other))
}
