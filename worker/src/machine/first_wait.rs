//! Users who think start at a random point of their cycle. Otherwise they would all send at once,
//! as no real crowd does.

use common::plan::{Distribution, Pacing, Plan};
use common::random::{Key, Stream};
use common::{Micros, Step};
use rand::RngExt;

#[derive(Clone, Copy)]
pub struct FirstWait {
    key: Key,
    /// The shortest and longest think time, in microseconds.
    range: [f64; 2],
}

impl FirstWait {
    /// `None` for users who never think, or whom the profile starts `at-once`.
    pub fn of(plan: &Plan, step: &Step) -> Option<Self> {
        let Pacing::Users { think_time, start_gap } = step.shape.pacing else { return None };
        let between_turns =
            plan.requests.iter().filter(|it| it.turns.is_some()).map(|it| it.think_time);
        let think = between_turns
            .chain([think_time])
            .max_by(|one, other| one.mean().total_cmp(&other.mean()))?;
        let range = match think {
            // The even spread with the same mean and variance.
            Distribution::Normal { mean, stddev, min, max } => [-1.0, 1.0]
                .map(|side| (mean + side * stddev * 3_f64.sqrt()).clamp(min as f64, max as f64)),
            _ => [2.0 * think.mean() - think.largest() as f64, think.largest() as f64],
        };
        let key = Key::of_step(plan, step.id).stream(Stream::FirstWait);
        (step.is_load() && start_gap > Micros::ZERO && range[1] > 0.0)
            .then_some(Self { key, range })
    }

    /// What is left of the pause that this user is in. A random moment more often falls in a long one.
    pub fn of_user(self, slot: u32) -> Micros {
        let mut generator = self.key.with(slot.into()).generator();
        let [shortest, longest] = self.range.map(|time| time * time);
        let pause = (shortest + generator.random::<f64>() * (longest - shortest)).sqrt();
        Micros((pause * generator.random::<f64>()) as u64)
    }
}
