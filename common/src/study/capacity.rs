//! The load that one endpoint holds, as its trials show it.

use super::trial::{Grade, Trial};
use crate::{Sizing, StepId};

/// The trials on either side of the capacity.
pub struct Bracket<'a> {
    /// The heaviest under `high` with nothing against more load.
    pub low: Option<&'a Trial>,
    /// The lightest that was, or may have been, too heavy.
    pub high: Option<&'a Trial>,
}

fn by_level(one: &&Trial, other: &&Trial) -> std::cmp::Ordering {
    one.level.total_cmp(&other.level)
}

fn graded<'a>(trials: &'a [Trial], grades: &'a [Grade]) -> impl Iterator<Item = &'a Trial> {
    trials.iter().filter(|trial| trial.grade.is_some_and(|grade| grades.contains(&grade)))
}

impl<'a> Bracket<'a> {
    pub fn of(trials: &'a [Trial]) -> Self {
        let high = graded(trials, &[Grade::Marginal, Grade::TooHeavy]).min_by(by_level);
        let light = graded(trials, &[Grade::Holds, Grade::TooLight]);
        let low = light.filter(|it| high.is_none_or(|high| it.level < high.level)).max_by(by_level);
        Self { low, high }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Capacity {
    /// A load that met the SLO, and the step in which it did.
    pub level: f64,
    pub step: StepId,
    /// It held in a search's long step.
    pub is_confirmed: bool,
    /// The lightest load above it that did not hold.
    pub next_level: Option<f64>,
    /// The true capacity is between `level` and the lightest load that missed beyond chance, each
    /// moved outward by as much as random arrivals may have made its step lighter or heavier.
    pub range: (f64, Option<f64>),
}

impl Capacity {
    pub fn of(trials: &[Trial]) -> Option<Self> {
        let high = Bracket::of(trials).high;
        // A sweep shows every level as it came out. A search takes a pass above a miss for luck.
        let counts =
            |it: &&Trial| !it.sizing.is_search() || high.is_none_or(|high| it.level < high.level);
        let is_confirmed = |trial: &Trial| trial.sizing == Sizing::Confirm;
        let best = graded(trials, &[Grade::Holds]).filter(counts).max_by(|one, other| {
            is_confirmed(one).cmp(&is_confirmed(other)).then(by_level(one, other))
        })?;
        let above =
            |grades| graded(trials, grades).filter(|it| it.level > best.level).min_by(by_level);
        let top = above(&[Grade::TooHeavy]).map(|high| high.level * (1.0 + high.load_error));
        Some(Self {
            level: best.level,
            step: best.step,
            is_confirmed: is_confirmed(best),
            next_level: above(&[Grade::Marginal, Grade::TooHeavy]).map(|next| next.level),
            range: (best.level / (1.0 + best.load_error), top),
        })
    }
}
