//! What is kept of one run, and which of its loads match another's.

use std::collections::BTreeMap;
use std::path::Path;

use common::assessment::{Assessment, Outcome};
use common::plan::{Slo, TotalsSlo};
use common::{Axis, EndpointId, StopReason};
use journal::Contents;
use report::text::shorten;
use report::{Line, LoadCurve, Report, Verdict};
use serde::Serialize;
use serde_json::{Value, json};

use crate::capacity::Capacity;
use crate::conditions::Conditions;
use crate::config;
use crate::doubt::distrust;
use crate::estimate::{Change, Estimate};
use crate::figure::Figure;
use crate::limit::Limit;
use crate::load::{LoadSlicer, MeasuredLoad, Reported};
use crate::part::{LoadName, Part};

#[derive(Clone, Default, Serialize)]
pub struct RunInfo {
    pub dir: String,
    pub run: String,
    /// Why its figures are not those of a whole run.
    pub unfinished: Option<String>,
    pub capacity: Value,
}

#[derive(Default)]
pub struct Run {
    pub info: RunInfo,
    /// Short, and unlike that of any other run.
    pub name: String,
    pub started: Option<String>,
    pub labels: Vec<String>,
    /// What was tested, in its own report's words.
    pub tested: Vec<(&'static str, String)>,
    /// Each is named after the run.
    pub curves: Vec<LoadCurve>,
    /// The settings that runs of one profile share.
    pub profile: BTreeMap<String, Value>,
    pub config: BTreeMap<String, Value>,
    /// Each whole load, followed by its request types and regions.
    pub loads: Vec<MeasuredLoad>,
    pub capacities: Vec<Capacity>,
    /// What its capacities are the most load for: each request type's SLO, and the whole load's.
    pub objectives: (Vec<Slo>, Vec<TotalsSlo>),
}

/// A load of the base, and the matching one in another run.
#[derive(Clone, Copy)]
pub struct Pair<'a> {
    pub base: &'a MeasuredLoad,
    pub other: &'a MeasuredLoad,
}

impl Pair<'_> {
    pub fn name(&self) -> &LoadName {
        &self.base.name
    }

    pub fn is_whole(&self) -> bool {
        self.name().part == Part::Whole
    }

    pub fn repeats_the_whole(&self) -> bool {
        self.base.repeats_the_whole && self.other.repeats_the_whole
    }

    pub fn estimates(&self, figure: Figure) -> [Option<Estimate>; 2] {
        [self.base, self.other].map(|load| load.estimate(figure))
    }

    pub fn change(&self, figure: Figure, alpha: f64) -> Option<Change> {
        let [base, other] = self.estimates(figure);
        Change::new(figure, base?, other?, alpha)
    }
}

/// Two runs, with their loads paired.
pub struct Matched<'a> {
    pub base: &'a Run,
    pub other: &'a Run,
    pub pairs: Vec<Pair<'a>>,
    pub only_in_base: Vec<&'a MeasuredLoad>,
    pub only_in_other: Vec<&'a MeasuredLoad>,
    /// Each run has one endpoint, so its name does not matter.
    is_any_name: bool,
}

impl<'a> Matched<'a> {
    pub fn new(base: &'a Run, other: &'a Run) -> Self {
        let is_any_name = base.has_one_endpoint() && other.has_one_endpoint();
        let key = |load: &'a MeasuredLoad| {
            ((!is_any_name).then_some(&load.name.endpoint), &load.name.step, &load.name.part)
        };
        let mut unpaired = BTreeMap::from_iter(other.loads.iter().map(|load| (key(load), load)));
        let (mut pairs, mut only_in_base) = (Vec::new(), Vec::new());
        for load in &base.loads {
            match unpaired.remove(&key(load)) {
                Some(other) => pairs.push(Pair { base: load, other }),
                None => only_in_base.push(load),
            }
        }
        let only_in_other = unpaired.into_values().collect();
        Self { base, other, pairs, only_in_base, only_in_other, is_any_name }
    }

    /// Each capacity of the base, with the other run's for the same endpoint, variant and axis.
    pub fn capacities(&self) -> impl Iterator<Item = (&'a Capacity, Option<&'a Capacity>)> {
        self.base.capacities.iter().map(|base| {
            let is_same = |other: &&Capacity| {
                (other.axis, &other.variant) == (base.axis, &base.variant)
                    && (self.is_any_name || other.endpoint == base.endpoint)
            };
            (base, self.other.capacities.iter().find(is_same))
        })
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

/// One for each endpoint, and in a grid, for each variant.
fn capacities(report: &Report, loads: &[MeasuredLoad]) -> Vec<Capacity> {
    let Some(study) = &report.summary().study else { return Vec::new() };
    let of_endpoint = |line: &Line, id: EndpointId, endpoint: &String| {
        let (level, next_level, upper_bound) = match line.capacity(id) {
            Some(found) => (found.level, found.next_level, found.range.1),
            None => {
                let missed = line.first_unmet_above(id, 0.0).filter(|_| study.axis != Axis::None);
                let missed = missed.filter(|it| it.assessment.outcome() == Outcome::Missed)?;
                (0.0, Some(missed.level), Some(missed.level))
            }
        };
        let step = line.examined(id).and_then(|trial| study.step(trial.step)).map(|it| &it.name);
        let is_examined =
            |it: &&MeasuredLoad| it.name.step.as_ref() == step && it.name.endpoint == *endpoint;
        let reply_length =
            loads.iter().find(is_examined).and_then(|it| it.estimate(Figure::ReplyLength));
        Some(Capacity {
            endpoint: endpoint.clone(),
            variant: Some(line.name.clone()).filter(|name| !name.is_empty()),
            axis: study.axis,
            level,
            next_level,
            upper_bound,
            reply_length,
        })
    };
    let of_line = |line| {
        let endpoints = EndpointId::zip(&report.plan().endpoints);
        endpoints.filter_map(move |(id, endpoint)| of_endpoint(line, id, &endpoint.name))
    };
    study.lines.iter().flat_map(of_line).collect()
}

impl Run {
    pub fn read(dir: &Path, figures: &[Figure], limits: &[Limit]) -> Result<Self, report::Error> {
        let start = |contents: &Contents| {
            let log = &contents.state.log;
            let steps =
                log.steps.iter().filter(|it| it.step.is_load() && !log.is_superseded(&it.step));
            LoadSlicer::all(contents, steps)
        };
        let (report, slicers) = report::read_with(dir, start, |slicers, record| {
            let cell = common::Cell::from(record.cell.unwrap_or_default());
            if let Some(slicer) = slicers.get_mut(&(cell.step, cell.lane.endpoint)) {
                slicer.add_record(cell, record);
            }
        })?;
        let (summary, view, group_of) = (report.summary(), report.view(), report.groups());
        let (plan, regions) = (view.plan, &view.log.regions);
        let loads = slicers.into_iter().flat_map(|((id, endpoint), slicer)| {
            let step = summary.study.as_ref().and_then(|study| study.step(id));
            let load_doubts = Assessment::of_load(view, &view.log.steps[id], endpoint).load_doubts;
            slicer.finish(figures, |part, _| {
                let name = LoadName {
                    endpoint: plan.endpoints[endpoint].name.clone(),
                    step: step.map(|step| step.name.clone()),
                    part: match *part {
                        Part::Whole => Part::Whole,
                        Part::Request(id) => Part::Request(plan.requests[id].name.clone()),
                        Part::Region(id) => Part::Region(regions[id].clone()),
                    },
                };
                let group = group_of(part.scope(id, endpoint));
                let distrusted = limits.iter().filter_map(|limit| {
                    Some((limit.clone(), distrust(limit, plan, &group.tally, &load_doubts)?))
                });
                let values = figures.iter().map(|figure| figure.reported(&group)).collect();
                let conditions = Conditions::of(&view.log.steps[id].step.shape, &group.tally);
                Reported { name, conditions, values, distrusted: distrusted.collect() }
            })
        });
        let loads = Vec::from_iter(loads);
        let info = RunInfo {
            dir: dir.display().to_string(),
            run: summary.run.clone(),
            unfinished: why_unfinished(&report),
            capacity: json!(summary.capacity),
        };
        let config = config::of(&json!(summary.config), plan);
        let slos = plan.variants().flat_map(|plan| &plan.requests).map(|it| it.slo.clone());
        let objectives = (slos.collect(), plan.variants().map(|it| it.totals_slo).collect());
        Ok(Self {
            name: info.dir.clone(),
            info,
            started: summary.started.clone(),
            labels: plan
                .labels
                .iter()
                .map(|(key, it)| shorten(&format!("{key}={it}"), 60))
                .collect(),
            tested: report.tested(),
            curves: report.load_curves(),
            profile: config::of_profile(&config),
            config,
            capacities: capacities(&report, &loads),
            objectives,
            loads,
        })
    }

    pub fn call(&mut self, name: String) {
        for own in self.curves.iter_mut().flat_map(|curve| [&mut curve.name, &mut curve.source]) {
            *own = if own.is_empty() { name.clone() } else { format!("{name}: {own}") };
        }
        self.name = name;
    }

    pub fn has_one_endpoint(&self) -> bool {
        self.loads.iter().all(|load| load.name.endpoint == self.loads[0].name.endpoint)
    }
}
