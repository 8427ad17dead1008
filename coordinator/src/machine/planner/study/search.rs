//! Where a search looks next: it climbs to a bracket, narrows it, and confirms its lower end.

use common::assessment::{Doubt, Outcome};
use common::study::{Bracket, Grade, Pace, SEARCH_REACH, SEARCH_STRIDES, Trial};
use common::{Axis, EndpointId, Metric, Micros, Purpose, RunView, Sizing, Tally};

/// Chance blurs loads that are closer together than this, where a result is within the noise.
const NOISY_RATIO: f64 = 1.15;
/// How much lighter the next confirmation is, after one that was within the noise.
const BACK_OFF: f64 = 1.06;
const RANDOM_MARGIN: f64 = 1.11;
/// A range wider than this is worth another step.
const WIDE_RANGE: f64 = 1.4;
/// A result this many standard errors inside its limits leaves room for more load.
const ROOM_TO_SPARE: f64 = 1.5;
/// With replies this long, overshooting leaves a queue that takes minutes to drain.
const SLOW_REPLY: Micros = Micros::from_secs(4);
/// With fewer requests than this in flight, a lighter load could hardly be faster.
const NEARLY_IDLE: f64 = 0.1;

/// The search of one endpoint.
pub struct Search<'a> {
    pub run: RunView<'a>,
    pub axis: Axis,
    pub precision: f64,
    pub max_steps: usize,
    pub endpoint: EndpointId,
    pub trials: Vec<Trial>,
}

type Next = Option<(f64, Sizing)>;

impl Search<'_> {
    /// `None` once it has its answer, or no other load could help.
    pub fn next(&self) -> Next {
        let steps_left = self.max_steps.checked_sub(self.trials.len()).filter(|&left| left > 0)?;
        let Some((last, earlier)) = self.trials.split_last() else {
            return Some((self.run.plan.load.shape.level(), Sizing::Coarse));
        };
        let is_repeat =
            earlier.last().is_some_and(|it| (it.level, it.sizing) == (last.level, last.sizing));
        if last.grade == Some(Grade::Disturbed) && (!is_repeat || last.was_down) {
            return Some((last.level, last.sizing));
        }
        let Bracket { low, high } = Bracket::of(&self.trials);
        let is_blind =
            |trial: &Trial| matches!(trial.grade, Some(Grade::Disturbed | Grade::Invalid));
        let must_conclude = steps_left == 1 || self.trials.iter().any(is_blind);
        match (low, high) {
            _ if is_blind(last) && last.sizing == Sizing::Confirm => None,
            (Some(low), _) if must_conclude => confirm(low).filter(|_| self.confirmed().is_none()),
            (None, _) if self.trials.iter().any(is_blind) => None,
            (_, Some(high)) if high.assessment.has_doubt(Doubt::Burst) => {
                Some((high.level, Sizing::Fine))
            }
            // Near misses alone may be the endpoint's own noise, at any load.
            (_, Some(high)) if self.only_climbed() && high.step == last.step => {
                self.climb(last).or_else(|| self.descend(high))
            }
            (Some(low), None) => self.climb(low).or(confirm(low)),
            (None, high) => self.descend(high?),
            (Some(low), Some(high)) => match self.confirmed() {
                Some(confirmed) if low.level <= confirmed.level * NOISY_RATIO => {
                    self.bound(confirmed, high)
                }
                // Confirming no more than is confirmed would show nothing new.
                Some(confirmed) => match self.narrow(low, high) {
                    Some((level, Sizing::Confirm)) if level <= confirmed.level => confirm(low),
                    next => next,
                },
                None => self.narrow(low, high),
            },
        }
    }

    /// Whether every step so far was a short one, and none was clearly too heavy.
    fn only_climbed(&self) -> bool {
        self.trials
            .iter()
            .all(|it| it.sizing == Sizing::Coarse && it.grade != Some(Grade::TooHeavy))
    }

    /// The heaviest confirmation that nothing has contradicted.
    fn confirmed(&self) -> Option<&Trial> {
        let low = Bracket::of(&self.trials).low?;
        let held = |it: &&Trial| {
            it.grade.is_some_and(|grade| grade <= Grade::TooLight) && it.level <= low.level
        };
        let confirmations =
            self.trials.iter().filter(|it| it.sizing == Sizing::Confirm).filter(held);
        confirmations.max_by(|one, other| one.level.total_cmp(&other.level))
    }

    fn climb(&self, low: &Trial) -> Next {
        let (first, reply) = (&self.trials[0], self.pace().reply);
        let has_slowed =
            reply.as_secs_f64() > Pace::of(&first.assessment.tally).reply.as_secs_f64() * 1.3;
        let is_gentle = self.trials.len() == 1 || has_slowed || reply > SLOW_REPLY;
        let level = (low.level * SEARCH_STRIDES[usize::from(!is_gentle)])
            .min(self.run.plan.load.shape.level() * SEARCH_REACH);
        Some((self.round(level, low.level, f64::INFINITY)?, Sizing::Coarse))
    }

    fn descend(&self, high: &Trial) -> Next {
        let is_marginal = high.grade == Some(Grade::Marginal);
        let in_flight = high.level * self.pace().reply.as_secs_f64();
        let stride = match is_marginal {
            true if high.sizing == Sizing::Confirm => return self.back_off(high),
            true => NOISY_RATIO * NOISY_RATIO,
            false
                if self.axis == Axis::Rate && in_flight < NEARLY_IDLE && self.trials.len() > 2 =>
            {
                return None;
            }
            false => {
                SEARCH_STRIDES[usize::from(self.trials.len() > 1 && high.sizing != Sizing::Confirm)]
            }
        };
        let level = self.under_ceiling(0.0, high.level).unwrap_or(high.level / stride);
        let lighter = self.round(level, 0.0, high.level).map(|level| (level, Sizing::Fine));
        lighter.or(confirm(high).filter(|_| is_marginal))
    }

    fn narrow(&self, low: &Trial, high: &Trial) -> Next {
        let is_marginal = high.grade == Some(Grade::Marginal);
        if is_marginal && high.sizing == Sizing::Confirm {
            return self.back_off(high);
        }
        let ceiling = Trial::ceiling(self.run, &self.trials).filter(|&it| it > low.level);
        let top = ceiling.map_or(high.level, |ceiling| ceiling.min(high.level));
        let is_close = low.certainty < ROOM_TO_SPARE && low.sizing != Sizing::Coarse;
        let is_near_miss =
            high.assessment.outcome() != Outcome::Met && high.certainty < ROOM_TO_SPARE;
        let is_noisy = is_close || (is_marginal && is_near_miss);
        let width =
            (1.0 + self.precision + 1e-9).max(if is_noisy { NOISY_RATIO } else { self.margin() });
        let wanted = self.under_ceiling(low.level, high.level).unwrap_or((low.level * top).sqrt());
        if let Some(level) =
            self.round(wanted, low.level, high.level).filter(|_| top > low.level * width)
        {
            return Some((
                level,
                if top > low.level * 2.5 { Sizing::Coarse } else { Sizing::Fine },
            ));
        }
        let is_near_the_top = is_close && low.grade == Some(Grade::Holds);
        let level =
            (top / self.margin()).min(low.level / if is_near_the_top { BACK_OFF } else { 1.0 });
        let lighter = self.round(level, 0.0, low.level).filter(|_| level < low.level);
        lighter.map(|level| (level, Sizing::Confirm)).or(confirm(low))
    }

    /// How far under a miss a load must be for a short step's pass to be more than a lull.
    fn margin(&self) -> f64 {
        if self.run.plan.load.shape.is_random() { RANDOM_MARGIN } else { 1.0 }
    }

    /// After a confirmation: looks again at a miss that chance may have decided, and then for a
    /// clear one nearby, which is the top of the range.
    fn bound(&self, confirmed: &Trial, high: &Trial) -> Next {
        let is_wide =
            high.level > confirmed.level * (1.0 + self.precision + 1e-9).max(self.margin().powi(2));
        let has_room =
            confirmed.certainty >= 2.0 * ROOM_TO_SPARE && confirmed.grade == Some(Grade::Holds);
        if is_wide
            && has_room
            && high.grade == Some(Grade::Marginal)
            && high.sizing != Sizing::Confirm
        {
            return confirm(high);
        }
        // A miss just above a load with so much room may have met a cold or paused server.
        let is_stale = high.step < confirmed.step && high.sizing != Sizing::Confirm;
        if has_room && is_stale && !self.pace().is_rate_limited {
            return Some((high.level, Sizing::Fine));
        }
        let above = self.trials.iter().filter(|it| it.level > confirmed.level);
        let (clear, unclear): (Vec<_>, Vec<_>) =
            above.partition(|it| it.grade == Some(Grade::TooHeavy));
        let top = clear.iter().map(|it| it.level).fold(f64::INFINITY, f64::min);
        let tried = unclear
            .iter()
            .map(|it| it.level)
            .filter(|&it| it < top)
            .fold(confirmed.level, f64::max);
        let level = (tried * NOISY_RATIO).max(confirmed.level * NOISY_RATIO * NOISY_RATIO);
        let is_worthwhile = top > confirmed.level * WIDE_RANGE
            && level * BACK_OFF < top
            && tried < confirmed.level * WIDE_RANGE;
        Some((self.round(level, tried, top).filter(|_| is_worthwhile)?, Sizing::Fine))
    }

    fn back_off(&self, from: &Trial) -> Next {
        // If confirmations keep failing, the bracket itself was too high.
        let has_failed =
            |it: &&Trial| it.sizing == Sizing::Confirm && it.grade > Some(Grade::TooLight);
        let stride = match from.assessment.outcome() {
            Outcome::Met => BACK_OFF,
            _ if self.trials.iter().filter(has_failed).count() > 3 => NOISY_RATIO,
            _ => RANDOM_MARGIN,
        };
        Some((self.round(from.level / stride, 0.0, from.level)?, Sizing::Confirm))
    }

    /// What an overloaded endpoint served is a good guess at its capacity: a load just under it.
    fn under_ceiling(&self, low: f64, high: f64) -> Option<f64> {
        let level = Trial::ceiling(self.run, &self.trials)?
            / if self.margin() > 1.0 { NOISY_RATIO } else { 1.0 + self.precision.min(0.1) * 0.9 };
        (low * BACK_OFF < level && level * BACK_OFF.sqrt() < high).then_some(level)
    }

    /// The roundest level near `wanted`, if one lies between `low` and `high`. It is never a part of
    /// a user.
    fn round(&self, wanted: f64, low: f64, high: f64) -> Option<f64> {
        let (least, most) = self.axis.levels().into_inner();
        let per_unit =
            10_f64.powf(-(wanted * self.precision.min(0.1) / 4.0).log10().floor()).min(1.0 / least);
        let units = (wanted * per_unit + 1e-6).floor();
        let levels = [units, units + 1.0].map(|units| (units / per_unit).clamp(least, most));
        levels.into_iter().find(|&level| low < level && level < high)
    }

    /// Reply times are those of the heaviest load that was not too heavy, or else of one user.
    pub fn pace(&self) -> Pace {
        let of_step = |id| self.run.totals(id, |cell| cell.lane.endpoint == self.endpoint).tally;
        let steps = self.run.steps().map(|logged| &logged.step);
        let alone =
            steps.filter(|step| step.purpose == Purpose::Baseline).map(|step| of_step(step.id));
        let alone: Tally = alone.collect::<Vec<_>>().iter().sum();
        let low = Bracket::of(&self.trials).low.map(|low| &low.assessment.tally);
        let mut known =
            low.into_iter().chain([&alone]).filter(|it| it.latencies[Metric::E2e].count() > 0);
        let quickest =
            || self.trials.last()?.assessment.tally.latencies[Metric::E2e].exact().map(|it| it.min);
        let reply = known.next().map(|tally| Pace::of(tally).reply).or_else(quickest);
        let reply = reply.unwrap_or(Pace::ASSUMED.reply);
        let latest = self.trials.last().map(|last| Pace::of(&of_step(last.step)));
        let is_rate_limited =
            self.trials.iter().any(|it| Pace::of(&it.assessment.tally).is_rate_limited);
        Pace {
            reply,
            is_rate_limited,
            ..latest.unwrap_or(Pace { priming: reply, ..Pace::ASSUMED })
        }
    }
}

/// `None` if that trial was itself a confirmation.
fn confirm(trial: &Trial) -> Next {
    (trial.sizing != Sizing::Confirm).then_some((trial.level, Sizing::Confirm))
}
