//! Where the search in one cell of a grid starts.

use common::plan::Variant;
use common::study::{Capacity, Pace, Trial};
use common::{Axis, EndpointId, RunSpec, RunView};

/// A guess at one variant's capacity as a multiple of another's, if they differ in only one setting.
/// Prompts and replies each take a part of the work, so capacity falls more slowly than either grows.
fn ratio(own: &Variant, neighbour: &Variant) -> Option<f64> {
    let mut unlike = own.settings.iter().zip(&neighbour.settings).filter(|(own, it)| own != it);
    let (Some((own, other)), None) = (unlike.next(), unlike.next()) else { return None };
    let lengths = own.tokens.zip(other.tokens);
    Some(lengths.map_or(1.0, |(own, other)| (f64::from(other) / f64::from(own.max(1))).sqrt()))
}

/// Whether the last variant's last step used up a rate limit, which must then recover first.
pub fn was_refused(run: RunView, endpoint: EndpointId) -> bool {
    let mut steps = run.log.steps.iter().rev().map(|logged| &logged.step);
    let last = steps.find(|step| step.is_load() && step.endpoints().contains(&endpoint));
    last.is_some_and(|step| {
        Pace::of(&run.totals(step.id, |cell| cell.lane.endpoint == endpoint).tally).was_refused
    })
}

/// The geometric mean of what the latest neighbour in each direction suggests. `None` if none has
/// found a capacity.
pub fn first_level(spec: &RunSpec, run: RunView, axis: Axis, endpoint: EndpointId) -> Option<f64> {
    let own = &run.plan.variant;
    let earlier: Vec<_> = spec.plan.variants().take(own.id.index()).collect();
    let along = |dimension: usize| {
        let others = earlier.iter().rev();
        others.filter(|it| it.variant.settings[dimension] != own.settings[dimension]).find_map(
            |plan| {
                let ratio = ratio(own, &plan.variant)?;
                Some(Capacity::of(&Trial::all(RunView { plan, ..run }, endpoint))?.level * ratio)
            },
        )
    };
    let guesses: Vec<_> = (0..own.settings.len()).filter_map(along).map(f64::ln).collect();
    let guess = (guesses.iter().copied().reduce(|sum, it| sum + it)? / guesses.len() as f64).exp();
    let (least, most) = axis.levels().into_inner();
    // To two digits, and never a part of a user.
    let per_unit = 10_f64.powf(1.0 - guess.log10().floor()).min(1.0 / least);
    let highest = spec.study.as_ref()?.highest_levels(run.plan.load.shape.level()).pop()?;
    Some(((guess * per_unit).round() / per_unit).min(highest).clamp(least, most))
}
