//! What is kept of one run, and which of its loads match another's.

use std::collections::BTreeMap;
use std::path::Path;

use common::judge::was_repeated;
use common::{EndpointId, StepId, StopReason};
use journal::Contents;
use report::{Report, Verdict};
use serde::Serialize;
use serde_json::{Value, json};

use crate::config;
use crate::estimate::{Batches, Change, Estimate};
use crate::figure::Figure;
use crate::slices::Slicer;

#[derive(Clone, Serialize)]
pub struct RunInfo {
    pub dir: String,
    pub run: String,
    /// Why its figures are not those of a whole run.
    pub unfinished: Option<String>,
    pub capacity: Value,
}

pub struct Run {
    pub info: RunInfo,
    pub config: BTreeMap<String, Value>,
    pub loads: Vec<MeasuredLoad>,
}

/// One endpoint in one step.
pub struct MeasuredLoad {
    pub endpoint: String,
    /// A study's name for the step, such as `rate=10`.
    pub step: Option<String>,
    pub estimates: Vec<(Figure, Estimate)>,
}

/// A load of the base, and the matching one in another run.
pub struct Pair<'a> {
    pub name: String,
    loads: [&'a MeasuredLoad; 2],
}

impl Pair<'_> {
    pub fn estimates(&self, figure: Figure) -> [Option<Estimate>; 2] {
        self.loads.map(|load| load.estimates.iter().find(|it| it.0 == figure).map(|it| it.1))
    }

    pub fn change(&self, figure: Figure, alpha: f64) -> Option<Change> {
        let [base, other] = self.estimates(figure);
        Change::new(figure, base?, other?, alpha)
    }
}

fn why_unfinished(report: &Report) -> Option<String> {
    match report.stop_reason() {
        None => Some("has not finished".into()),
        _ if report.summary().partial => Some("lacks the results of a lost worker".into()),
        Some(StopReason::Completed) => None,
        // A load that runs until its budget is used ends at the cap, and still has a verdict.
        Some(StopReason::SpendCap) if report.verdict() != Verdict::Inconclusive => None,
        Some(reason) => Some(format!("ended early ({reason})")),
    }
}

/// One for each load step and endpoint.
fn slicers(Contents { state, timeline, .. }: &Contents) -> BTreeMap<(StepId, EndpointId), Slicer> {
    let (log, mut slicers) = (&state.log, BTreeMap::new());
    for logged in log.steps.iter().filter(|it| it.step.is_load() && !was_repeated(log, it)) {
        for endpoint in EndpointId::of(&state.spec.plan.endpoints) {
            let mut slicer = Slicer::new(logged, log.now);
            let its_own = timeline.iter().filter(|it| it.lane.endpoint == endpoint);
            its_own.for_each(|interval| slicer.add_interval(interval));
            slicers.insert((logged.step.id, endpoint), slicer);
        }
    }
    slicers
}

impl Run {
    pub fn read(dir: &Path, figures: &[Figure]) -> Result<Self, report::Error> {
        let (report, slicers) = report::read_with(dir, slicers, |slicers, record| {
            let cell = common::Cell::from(record.cell.unwrap_or_default());
            if let Some(slicer) = slicers.get_mut(&(cell.step, cell.lane.endpoint)) {
                slicer.add_record(cell.stage, record);
            }
        })?;
        let summary = report.summary();
        let loads = slicers.into_iter().map(|((id, endpoint), slicer)| {
            let step = summary.study.iter().flat_map(|it| &it.steps).find(|step| step.id == id);
            let groups = step.map_or(&summary.by_endpoint, |step| &step.by_endpoint);
            let (endpoint, group) = &groups.0[endpoint.index()];
            let batches = Batches::new(slicer.slices);
            let estimates = figures.iter().filter_map(|&figure| {
                let value = figure.reported(group)?;
                Some((figure, Estimate { value, error: batches.error(figure) }))
            });
            MeasuredLoad {
                endpoint: endpoint.clone(),
                step: step.map(|step| step.name.clone()),
                estimates: estimates.collect(),
            }
        });
        let info = RunInfo {
            dir: dir.display().to_string(),
            run: summary.run.clone(),
            unfinished: why_unfinished(&report),
            capacity: json!(summary.capacity),
        };
        let config = config::of(&json!(summary.config), report.plan());
        Ok(Self { info, config, loads: loads.collect() })
    }

    fn has_one_endpoint(&self) -> bool {
        self.loads.iter().all(|load| load.endpoint == self.loads[0].endpoint)
    }

    /// The loads that both have, and the names of the rest. Endpoints match by name, unless each
    /// run has only one.
    pub fn matches<'a>(&'a self, other: &'a Self) -> (Vec<Pair<'a>>, Vec<String>) {
        let any_name = self.has_one_endpoint() && other.has_one_endpoint();
        let counterpart = |load: &MeasuredLoad, run: &'a Self| {
            let mut loads = run.loads.iter();
            loads.find(|it| it.step == load.step && (any_name || it.endpoint == load.endpoint))
        };
        let name = |load: &MeasuredLoad| match &load.step {
            Some(step) => format!("{} at {step}", load.endpoint),
            None => load.endpoint.clone(),
        };
        let pairs = self.loads.iter().filter_map(|base| {
            counterpart(base, other).map(|load| Pair { name: name(load), loads: [base, load] })
        });
        let unmatched = [(self, other), (other, self)].into_iter().flat_map(|(run, another)| {
            run.loads.iter().filter(move |load| counterpart(load, another).is_none()).map(name)
        });
        (pairs.collect(), unmatched.collect())
    }
}
