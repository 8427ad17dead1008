//! What is kept of one run, and which of its loads match another's.

use std::collections::BTreeMap;
use std::path::Path;

use common::judge::was_repeated;
use common::{Purpose, StepLog};
use journal::{Contents, Reader};
use serde_json::Value;

use crate::estimate::{Batches, Change, Estimate};
use crate::figure::Figure;
use crate::slices::Slicer;
use crate::{Outline, terms};

pub struct Run {
    pub outline: Outline,
    pub terms: BTreeMap<String, Value>,
    pub loads: Vec<MeasuredLoad>,
}

/// One endpoint in one step.
pub struct MeasuredLoad {
    pub endpoint: String,
    /// A study's name for the step, such as `rate=10`.
    pub step: Option<String>,
    pub estimates: Vec<(Figure, Estimate)>,
}

/// A load of the base, and its like in another run.
pub struct Pair<'a> {
    pub name: String,
    loads: [&'a MeasuredLoad; 2],
}

impl Pair<'_> {
    pub fn estimates(&self, figure: Figure) -> [Option<Estimate>; 2] {
        self.loads.map(|load| load.estimates.iter().find(|it| it.0 == figure).map(|it| it.1))
    }

    pub fn change(&self, figure: Figure, doubt: f64) -> Option<Change> {
        let [base, other] = self.estimates(figure);
        Change::new(figure, base?, other?, doubt)
    }
}

fn why_unfinished(summary: &Value) -> Option<String> {
    // A load that runs until its budget is used ends at the cap, and still has a verdict.
    let has_verdict = summary["verdict"] != "inconclusive";
    match summary["stop_reason"].as_str().unwrap_or_default() {
        _ if summary["finished"] != true => Some("has not finished".into()),
        _ if summary["partial"] == true => Some("lacks the results of a lost worker".into()),
        "completed" => None,
        "spend_cap" if has_verdict => None,
        reason => Some(format!("ended early ({reason})")),
    }
}

/// A step's name if it is a study's, and its groups by endpoint.
fn reported<'a>(summary: &'a Value, logged: &StepLog) -> (Option<String>, &'a Value) {
    let Purpose::Load { level: Some(level) } = logged.step.purpose else {
        return (None, &summary["by_endpoint"]);
    };
    let mut steps = summary["study"]["steps"].as_array().into_iter().flatten();
    let step = steps.find(|step| step["level"] == level).unwrap_or(&Value::Null);
    (step["name"].as_str().map(String::from), &step["by_endpoint"])
}

impl Run {
    pub fn read(dir: &Path, figures: &[Figure]) -> Result<Self, report::Error> {
        let summary = report::read(dir)?.json();
        let summary: Value = serde_json::from_str(&summary).expect("a summary is JSON");
        let reader = Reader::open(dir)?;
        let Contents { state, timeline, .. } = reader.contents()?;
        let (endpoints, log) = (&state.spec.plan.endpoints, &state.log);
        let mut slicers = BTreeMap::new();
        for logged in log.steps.iter().filter(|it| it.step.is_load() && !was_repeated(log, it)) {
            for endpoint in 0..endpoints.len() as u32 {
                let mut slicer = Slicer::new(logged, log.now);
                let its_own = timeline.iter().filter(|it| it.lane.endpoint == endpoint);
                its_own.for_each(|interval| slicer.add_interval(interval));
                slicers.insert((logged.step.id, endpoint), slicer);
            }
        }
        drop(timeline);
        reader.for_each_record(|_, record| {
            let cell = record.cell.unwrap_or_default();
            if let Some(slicer) = slicers.get_mut(&(cell.step, cell.endpoint)) {
                slicer.add_record(cell.stage, record);
            }
            Ok(())
        })?;
        let loads = slicers.into_iter().map(|((step, endpoint), slicer)| {
            let (step, groups) = reported(&summary, &log.steps[step as usize]);
            let endpoint = endpoints[endpoint as usize].name.clone();
            let batches = Batches::new(slicer.slices);
            let estimates = figures.iter().filter_map(|&figure| {
                let value = figure.reported(&groups[&endpoint])?;
                Some((figure, Estimate { value, error: batches.error(figure) }))
            });
            MeasuredLoad { estimates: estimates.collect(), endpoint, step }
        });
        let outline = Outline {
            dir: dir.display().to_string(),
            run: state.spec.name(),
            unfinished: why_unfinished(&summary),
            capacity: summary["capacity"].clone(),
        };
        Ok(Self {
            outline,
            terms: terms::of(&summary["contract"], &state.spec.plan),
            loads: loads.collect(),
        })
    }

    fn has_one_endpoint(&self) -> bool {
        self.loads.iter().all(|load| load.endpoint == self.loads[0].endpoint)
    }

    /// The loads that both have, and the names of the rest. Endpoints match by name, unless each
    /// run has only one.
    pub fn matches<'a>(&'a self, other: &'a Self) -> (Vec<Pair<'a>>, Vec<String>) {
        let any_name = self.has_one_endpoint() && other.has_one_endpoint();
        let like = |load: &MeasuredLoad, run: &'a Self| {
            let mut loads = run.loads.iter();
            loads.find(|it| it.step == load.step && (any_name || it.endpoint == load.endpoint))
        };
        let name = |load: &MeasuredLoad| match &load.step {
            Some(step) => format!("{} at {step}", load.endpoint),
            None => load.endpoint.clone(),
        };
        let pairs = self.loads.iter().filter_map(|base| {
            like(base, other).map(|load| Pair { name: name(load), loads: [base, load] })
        });
        let unmatched = [(self, other), (other, self)].into_iter().flat_map(|(run, another)| {
            run.loads.iter().filter(move |load| like(load, another).is_none()).map(name)
        });
        (pairs.collect(), unmatched.collect())
    }
}
