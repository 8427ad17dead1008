//! Every figure of each run against the base, in the shape of the JSON output.

use common::Axis;
use serde::Serialize;

use crate::conclusion::Conclusion;
use crate::config::{self, Difference};
use crate::decision::Verdict;
use crate::estimate::Change;
use crate::figure::Figure;
use crate::gate::{ALPHA, Gate, GateResult};
use crate::limit::Limit;
use crate::load::MeasuredLoad;
use crate::part::Part;
use crate::run::{Matched, Pair, Run, RunInfo};
use crate::setup::Setup;

const FORMAT: u32 = 1;

#[derive(Serialize)]
pub struct Comparison {
    format: u32,
    pub verdict: Verdict,
    pub(crate) conclusion: Conclusion,
    pub(crate) base: RunInfo,
    pub(crate) others: Vec<RunComparison>,
    /// The base, and then the others.
    #[serde(skip)]
    pub(crate) runs: Vec<Run>,
}

/// One run against the base.
#[derive(Serialize)]
pub struct RunComparison {
    #[serde(flatten)]
    pub(crate) info: RunInfo,
    pub(crate) contract_differences: Vec<Difference>,
    pub(crate) loads: Vec<Load>,
    pub(crate) capacities: Vec<CapacityRow>,
    /// The loads that only one of the two has.
    pub(crate) unmatched: Vec<String>,
    pub(crate) gate: Vec<GateResult>,
}

/// One endpoint, at one step if the runs are studies.
#[derive(Serialize)]
pub struct Load {
    pub(crate) name: String,
    pub(crate) figures: Vec<Row>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) note: Option<String>,
    /// Its request types and regions, where it has several.
    pub(crate) parts: Vec<LoadPart>,
}

#[derive(Serialize)]
pub struct LoadPart {
    #[serde(flatten)]
    pub(crate) part: Part,
    pub(crate) figures: Vec<Row>,
}

#[derive(Serialize)]
pub struct Row {
    pub(crate) figure: Figure,
    pub(crate) unit: &'static str,
    pub(crate) base: Option<f64>,
    pub(crate) value: Option<f64>,
    pub(crate) change: Option<Change>,
    /// The change is more than noise explains, even among so many parts and figures.
    #[serde(skip)]
    pub(crate) stands_out: bool,
}

#[derive(Serialize)]
pub struct CapacityRow {
    pub(crate) endpoint: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) variant: Option<String>,
    #[serde(flatten)]
    pub(crate) row: Row,
}

fn rows(pair: &Pair, figures: &[Figure], among: usize) -> Vec<Row> {
    let row = |&figure: &Figure| {
        let [base, value] = pair.estimates(figure).map(|it| it.map(|it| it.value));
        let change = pair.change(figure, ALPHA);
        let stands_out = change.is_some_and(|change| change.is_significant())
            && pair.change(figure, ALPHA / among as f64).is_some_and(|it| it.is_significant());
        Row { figure, unit: figure.unit(), base, value, change, stands_out }
    };
    figures.iter().map(row).filter(|row| row.base.or(row.value).is_some()).collect()
}

fn loads(runs: &Matched, figures: &[Figure]) -> Vec<Load> {
    let load = |pairs: &[Pair]| {
        let parts = Vec::from_iter(pairs[1..].iter().filter(|pair| !pair.repeats_the_whole()));
        let part = |pair: &&Pair| LoadPart {
            part: pair.name().part.clone(),
            figures: rows(pair, figures, parts.len() * figures.len()),
        };
        let whole = &pairs[0];
        Load {
            name: whole.name().to_string(),
            figures: rows(whole, figures, 1),
            note: whole.base.conditions.note_on_itl(whole.other.conditions),
            parts: parts.iter().map(part).collect(),
        }
    };
    runs.pairs.chunk_by(|_, next| !next.is_whole()).map(load).collect()
}

fn capacities(runs: &Matched) -> Vec<CapacityRow> {
    let rows = runs.capacities().map(|(base, other)| CapacityRow {
        endpoint: base.endpoint.clone(),
        variant: base.variant.clone(),
        row: Row {
            figure: Figure::Capacity,
            unit: match base.axis {
                Axis::Rate => "requests/s",
                Axis::Concurrency => "users",
                Axis::InputTokens => "tokens",
                Axis::None => "",
            },
            base: Some(base.level),
            value: other.map(|other| other.level),
            change: other.and_then(|other| base.change_to(other)),
            stands_out: false,
        },
    });
    rows.collect()
}

/// A request type or region is listed only if the rest of its load is in both runs.
fn unmatched(runs: &Matched) -> Vec<String> {
    let listed = [&runs.only_in_base, &runs.only_in_other].into_iter().flat_map(|loads| {
        let is_same_load = |one: &&MeasuredLoad, next: &&MeasuredLoad| {
            (&one.name.endpoint, &one.name.step) == (&next.name.endpoint, &next.name.step)
        };
        let of_loads = loads.chunk_by(is_same_load);
        of_loads
            .flat_map(|parts| if parts[0].name.part == Part::Whole { &parts[..1] } else { parts })
    });
    listed.filter(|load| !load.repeats_the_whole).map(|load| load.name.to_string()).collect()
}

impl Comparison {
    /// The first run is the base.
    pub(crate) fn new(runs: Vec<Run>, figures: &[Figure], limits: &[Limit]) -> Self {
        let (base, others) = (&runs[0], &runs[1..]);
        let matched = Vec::from_iter(others.iter().map(|other| Matched::new(base, other)));
        let gate = Gate::new(limits, &matched);
        let compare_run = |runs: &Matched| RunComparison {
            info: runs.other.info.clone(),
            contract_differences: config::differences(&base.config, &runs.other.config),
            loads: loads(runs, figures),
            capacities: capacities(runs),
            unmatched: unmatched(runs),
            gate: gate.evaluate(runs),
        };
        let others: Vec<_> = matched.iter().map(compare_run).collect();
        let results = others.iter().flat_map(|other| &other.gate);
        let verdict = results.map(|result| result.verdict).max().unwrap_or(Verdict::NoGate);
        let conclusion = Conclusion::new(&Setup::all(&runs));
        Self { format: FORMAT, verdict, conclusion, base: base.info.clone(), others, runs }
    }
}
