//! The sets of requests that are compared, and their figures.

use std::collections::BTreeMap;
use std::rc::Rc;

use common::{Cell, EndpointId, Metric, StepId, StepLog};
use journal::Contents;

use crate::conditions::Conditions;
use crate::doubt::Distrust;
use crate::estimate::{Batches, Estimate};
use crate::figure::Figure;
use crate::limit::Limit;
use crate::part::{LoadName, Part, PartId};
use crate::slices::{Slicer, Window};

#[derive(Clone)]
pub struct MeasuredLoad {
    pub name: LoadName,
    /// It is the only request type or region, so its figures are those of the whole.
    pub repeats_the_whole: bool,
    pub conditions: Conditions,
    pub estimates: Vec<(Figure, Estimate)>,
    pub distrusted: Vec<(Limit, Distrust)>,
}

/// What a run's report says of one part.
pub struct Reported {
    pub name: LoadName,
    pub conditions: Conditions,
    /// In the order of the figures that were asked for.
    pub values: Vec<Option<f64>>,
    pub distrusted: Vec<(Limit, Distrust)>,
}

impl MeasuredLoad {
    pub fn distrust(&self, limit: &Limit) -> Option<&Distrust> {
        self.distrusted.iter().find(|(known, _)| known == limit).map(|(_, distrust)| distrust)
    }

    pub fn estimate(&self, figure: Figure) -> Option<Estimate> {
        self.estimates.iter().find(|(known, _)| *known == figure).map(|(_, estimate)| *estimate)
    }
}

/// The slices of one endpoint in one step: of all its requests, and of each type and region.
pub struct LoadSlicer {
    window: Rc<Window>,
    parts: BTreeMap<PartId, Slicer>,
    /// The run's number of each. A lone type or region is not sliced, as it repeats the whole.
    types: usize,
    regions: usize,
}

impl LoadSlicer {
    pub fn new(window: Rc<Window>, types: usize, regions: usize) -> Self {
        Self { parts: [(Part::Whole, Slicer::new(window.clone()))].into(), window, types, regions }
    }

    /// One for each endpoint in each of these steps, with the timeline already added.
    pub fn all<'a>(
        contents: &Contents,
        steps: impl Iterator<Item = &'a StepLog>,
    ) -> BTreeMap<(StepId, EndpointId), Self> {
        let (plan, log, mut slicers) =
            (&contents.state.spec.plan, &contents.state.log, BTreeMap::new());
        for logged in steps {
            let window = Rc::new(Window::new(logged, log.now));
            for endpoint in logged.step.endpoints() {
                let mut slicer = Self::new(window.clone(), plan.requests.len(), log.regions.len());
                for interval in contents.timeline.iter().filter(|it| it.lane.endpoint == endpoint) {
                    for part in [Part::Whole, Part::Region(interval.lane.region)] {
                        slicer.of(part).into_iter().for_each(|it| it.add_interval(interval));
                    }
                }
                slicers.insert((logged.step.id, endpoint), slicer);
            }
        }
        slicers
    }

    fn repeats_the_whole(&self, part: &PartId) -> bool {
        match part {
            Part::Whole => false,
            Part::Request(_) => self.types == 1,
            Part::Region(_) => self.regions == 1,
        }
    }

    /// Notes that the part has requests, and gives its slicer if it needs one.
    fn of(&mut self, part: PartId) -> Option<&mut Slicer> {
        let is_sliced = !self.repeats_the_whole(&part);
        let slicer = self.parts.entry(part).or_insert_with(|| Slicer::new(self.window.clone()));
        is_sliced.then_some(slicer)
    }

    pub fn add_record(&mut self, cell: Cell, record: &proto::Record) {
        for part in [Part::Whole, Part::Request(cell.request_type), Part::Region(cell.lane.region)]
        {
            self.of(part).into_iter().for_each(|it| it.add_record(cell.stage, record));
        }
    }

    /// Gives each part's figures.
    pub fn finish(
        mut self,
        figures: &[Figure],
        measure: impl Fn(&PartId, &Batches) -> Reported,
    ) -> Vec<MeasuredLoad> {
        let (mut loads, mut all_tokens) = (Vec::<MeasuredLoad>::new(), 0);
        // The whole comes first.
        for (part, slicer) in std::mem::take(&mut self.parts) {
            let batches = Batches::new(slicer.finish());
            let Reported { name, conditions, values, distrusted } = measure(&part, &batches);
            let (is_type, tokens) = (matches!(part, Part::Request(_)), batches.output_tokens());
            all_tokens = all_tokens.max(tokens);
            let repeats_the_whole = self.repeats_the_whole(&part);
            let error = |figure| match figure {
                _ if repeats_the_whole => loads[0].estimate(figure)?.error,
                // No record or interval has one type's gaps, so the whole's noise is scaled to it.
                Figure::Mean(Metric::Itl) | Figure::Percentile(Metric::Itl, _) if is_type => {
                    let share = common::ratio(tokens, all_tokens).filter(|share| *share > 0.0)?;
                    let scaled = loads[0].estimate(figure)?.error?.for_share(share);
                    let own = batches.error(Figure::Mean(Metric::Tpot))?;
                    Some(if own.size > scaled.size { own } else { scaled })
                }
                _ => batches.error(figure),
            };
            let estimates = figures.iter().zip(values).filter_map(|(&figure, value)| {
                Some((figure, Estimate { value: value?, error: error(figure) }))
            });
            let estimates = estimates.collect();
            loads.push(MeasuredLoad { name, repeats_the_whole, conditions, estimates, distrusted });
        }
        loads
    }
}
