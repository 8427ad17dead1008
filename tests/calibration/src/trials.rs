//! What tokenstorm concludes about one model with one seed.

use common::assessment::{Assessment, Outcome};
use common::random::Key;
use common::study::{Capacity, Trial, knee};
use common::{Axis, EndpointId, Micros, Study};
use rand::RngExt;

use crate::cluster::{self, Stored};
use crate::models::Model;

/// The defaults of `search`.
const PRECISION: f64 = 0.05;
const MAX_STEPS: u32 = 20;
/// Shares of the capacity, none of which is near a knee.
const LIGHT_LOADS: [f64; 5] = [0.3, 0.4, 0.5, 0.6, 0.7];

pub struct Conclusions {
    /// As a share of the true capacity; 0 if the search found none.
    pub found: f64,
    pub range_holds_truth: bool,
    pub search_time: Micros,
    pub passes_overload: bool,
    pub passes_light_load: bool,
    pub false_knee: bool,
    pub false_queue: bool,
}

fn axis(model: &Model) -> Axis {
    if model.think_s.is_some() { Axis::Concurrency } else { Axis::Rate }
}

/// It starts anywhere from a sixteenth of the capacity to twice it.
pub fn search(model: &Model, seed: u64) -> Stored {
    let first = model.level(Key(seed).generator().random_range(-4.0_f64..1.0).exp2());
    let study = Study::Search { axis: axis(model), precision: PRECISION, max_steps: MAX_STEPS };
    cluster::run(model, &model.profile(first, "auto"), Some(study), seed)
}

/// A quick run, which chooses its own length. `None` if it sent no load.
pub fn run_at(model: &Model, share: f64, seed: u64) -> Option<Assessment> {
    let run = cluster::run(model, &model.profile(model.level(share), "auto"), None, seed);
    let load = run.view().log.steps.iter().find(|logged| logged.step.is_load())?;
    Some(Assessment::of_load(run.view(), load, EndpointId(0)))
}

impl Conclusions {
    pub fn of(model: &Model, seed: u64) -> Self {
        let search = search(model, seed);
        let capacity = Capacity::of(&Trial::all(search.view(), EndpointId(0)));
        let [light, overloaded] = [0.7, 1.25].map(|share| run_at(model, share, seed));
        let passes =
            |run: &Option<Assessment>| run.as_ref().is_some_and(|it| it.outcome() == Outcome::Met);

        let levels = LIGHT_LOADS.map(|share| model.level(share)).to_vec();
        let profile = model.profile(levels[0], "30s");
        let sweep = cluster::run(
            model,
            &profile,
            Some(Study::Sweep { axis: axis(model), levels, skip: Default::default() }),
            seed,
        );
        let steps = Trial::all(sweep.view(), EndpointId(0));
        Self {
            found: capacity.map_or(0.0, |found| found.level / model.capacity),
            range_holds_truth: capacity.is_some_and(|found| {
                found.range.0 <= model.capacity
                    && found.range.1.is_none_or(|top| model.capacity <= top)
            }),
            search_time: search.view().log.now,
            passes_overload: passes(&overloaded),
            passes_light_load: passes(&light),
            false_knee: knee(sweep.view().plan, &steps).is_some(),
            false_queue: steps
                .iter()
                .map(|step| &step.assessment)
                .chain(&light)
                .any(|it| it.growth.is_some()),
        }
    }
}
