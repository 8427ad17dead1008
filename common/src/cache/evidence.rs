//! Whether a backend's misses show a lifetime, a size, both or neither.
//!
//! Idle time and pressure grow together, so each can pass for the other. A limit on one is believed
//! only if it explains misses that no limit on the other can.

use enum_map::{Enum, EnumMap};

use crate::Micros;

/// No cache's lifetime is shorter.
const SHORTEST_LIFETIME: Micros = Micros::from_millis(100);
/// A lifetime is sharp, so one hit past it outweighs this many misses.
const WEIGHT_OF_A_LATE_HIT: i64 = 20;
/// Idle times closer than this are not told apart.
const IDLE_MARGIN: f64 = 1.05;
/// We see the pressure only roughly, so a miss is clear of it only if it had this much less.
const PRESSURE_MARGIN: f64 = 1.15;
/// The most that luck may have to do with the misses that show a lifetime.
const MAX_CHANCE: f64 = 0.01;
/// A size must explain this many more trials than any lifetime does.
const MIN_GAIN: usize = 3;

/// What a server takes for a prefix's last use. It may differ for its lifetime and for eviction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enum)]
pub enum LastUse {
    CallStart,
    CallEnd,
}

impl LastUse {
    const BOTH: [Self; 2] = [Self::CallEnd, Self::CallStart];
}

/// A prefix came back to a backend that had been sent it.
#[derive(Clone, Copy, Debug)]
pub struct Trial {
    pub idle: EnumMap<LastUse, Micros>,
    /// The tokens that the backend used meanwhile, the prefix's own included.
    pub pressure: EnumMap<LastUse, u64>,
    /// The backend had no other call meanwhile, and yet most of the prefix was gone.
    pub was_undisturbed: bool,
    pub is_lost: bool,
}

/// A lifetime that lies between two idle times.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lifetime {
    /// The longest after which a prefix was still there.
    pub kept: Micros,
    /// The shortest after which one was gone, with no pressure to account for it.
    pub lost: Micros,
    pub(super) from: LastUse,
}

/// The pressure above which prefixes are lost.
#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    pub tokens: u64,
    pub from: LastUse,
}

impl Lifetime {
    pub(super) fn find(trials: &[Trial]) -> Option<Self> {
        let found = LastUse::BOTH.into_iter().filter_map(|from| Self::counted_from(from, trials));
        found.min_by_key(|&(_, unexplained)| unexplained).map(|(lifetime, _)| lifetime)
    }

    /// With the number of misses that come too soon for it.
    fn counted_from(from: LastUse, trials: &[Trial]) -> Option<(Self, usize)> {
        let kept = longest_kept(from, trials)?;
        let (early, late): (Vec<_>, Vec<_>) = trials.iter().partition(|it| it.idle[from] <= kept);
        let (blur, harmless) = Capacity::best(&early);
        let is_calm_loss = |it: &&Trial| {
            let pressure = it.pressure[harmless.from] as f64 * PRESSURE_MARGIN;
            it.is_lost && (it.was_undisturbed || pressure <= harmless.tokens as f64)
        };
        // Misses slow replies down, and so lengthen the time since a call's start by themselves.
        let mut pauses: Vec<_> = early.iter().map(|it| it.idle[LastUse::CallEnd]).collect();
        let usual_pause = *pauses.select_nth_unstable(early.len() / 2).1;
        let is_past = |idle: Micros, limit: Micros| idle.0 as f64 > limit.0 as f64 * IDLE_MARGIN;
        let is_clearly_late = |it: &&Trial| {
            is_past(it.idle[from], kept.max(SHORTEST_LIFETIME))
                && is_past(it.idle[LastUse::CallEnd], usual_pause)
        };
        let witnesses = late.iter().filter(is_calm_loss).filter(is_clearly_late);
        let witnesses: Vec<_> = witnesses.map(|it| it.idle[from]).collect();
        // The worse the pressure accounts for the other trials, the more such losses it may hide.
        let against = 2 * early.iter().filter(is_calm_loss).count() + blur / 2;
        let missed_early = early.iter().filter(|it| it.is_lost).count();
        // That misses which fall at random would all be the longest idle.
        let hits = (early.len() - missed_early) as f64;
        let chance: f64 = (1..=witnesses.len()).map(|n| n as f64 / (hits + n as f64)).product();
        let lost = *witnesses.iter().min()?;
        (witnesses.len() >= 2 + against && chance <= MAX_CHANCE)
            .then_some((Self { kept, lost, from }, missed_early))
    }

    pub(super) fn may_explain(&self, trial: &Trial) -> bool {
        trial.idle[self.from] > self.kept
    }

    pub(super) fn explains(&self, trial: &Trial) -> bool {
        let idle = trial.idle[self.from].0 as f64;
        self.may_explain(trial) && idle * IDLE_MARGIN.powi(2) >= self.lost.0 as f64
    }
}

/// No lifetime is shorter than this, whether or not the trials show one.
pub fn longest_kept(from: LastUse, trials: &[Trial]) -> Option<Micros> {
    Cut::best(trials, |it| it.idle[from].0, WEIGHT_OF_A_LATE_HIT).limit.map(Micros)
}

impl Capacity {
    /// Only if it is a far better rule than any idle time.
    pub fn find(trials: &[Trial]) -> Option<Self> {
        let (errors, capacity) = Self::best(trials);
        let errors_by_time = LastUse::BOTH
            .map(|from| Cut::best(trials, |it| it.idle[from].max(SHORTEST_LIFETIME).0, 1).errors);
        let needed = (errors + MIN_GAIN).max(2 * errors);
        errors_by_time.iter().all(|&errors| errors >= needed).then_some(capacity)
    }

    /// With the number of trials that it gets wrong.
    fn best(trials: &[Trial]) -> (usize, Self) {
        let [one, other] = LastUse::BOTH.map(|from| {
            let Cut { limit, errors } = Cut::best(trials, |it| it.pressure[from], 1);
            (errors, Self { tokens: limit.unwrap_or(0), from })
        });
        if one.0 <= other.0 { one } else { other }
    }
}

/// The best rule of the form "a prefix is lost once this value passes a limit".
struct Cut {
    /// The value of a prefix that was kept. `None` if it is best to say that all are lost.
    limit: Option<u64>,
    /// The trials that it gets wrong.
    errors: usize,
}

impl Cut {
    /// A hit past the limit counts `weight` times as much as a miss within it.
    fn best(trials: &[Trial], value: impl Fn(&Trial) -> u64, weight: i64) -> Self {
        let mut sorted: Vec<_> = trials.iter().map(|it| (value(it), it.is_lost)).collect();
        sorted.sort_unstable();
        let mut errors = sorted.iter().filter(|(_, is_lost)| !is_lost).count();
        let (mut best, mut least_cost, mut cost) = (Self { limit: None, errors }, 0, 0);
        for equal in sorted.chunk_by(|one, next| one.0 == next.0) {
            let lost = equal.iter().filter(|(_, is_lost)| *is_lost).count();
            let kept = equal.len() - lost;
            errors = errors + lost - kept;
            cost += lost as i64 - weight * kept as i64;
            if cost <= least_cost {
                (least_cost, best) = (cost, Self { limit: Some(equal[0].0), errors });
            }
        }
        best
    }
}
