//! Every figure of each run against the base, in the shape of the JSON output.

use serde::Serialize;

use crate::config::{self, Difference};
use crate::estimate::Change;
use crate::figure::Figure;
use crate::gate::{GateResult, Limit, Verdict};
use crate::run::{Pair, Run, RunInfo};

const FORMAT: u32 = 1;
/// The significance level of each interval, and of the gate as a whole (Bonferroni).
const ALPHA: f64 = 0.05;

#[derive(Serialize)]
pub struct Comparison {
    format: u32,
    pub verdict: Verdict,
    pub(crate) base: RunInfo,
    pub(crate) others: Vec<RunComparison>,
}

/// One run against the base.
#[derive(Serialize)]
pub struct RunComparison {
    #[serde(flatten)]
    pub(crate) info: RunInfo,
    pub(crate) contract_differences: Vec<Difference>,
    pub(crate) loads: Vec<Load>,
    /// Endpoints and steps that only one of the two has.
    pub(crate) unmatched: Vec<String>,
    pub(crate) gate: Vec<GateResult>,
}

/// One endpoint, at one step if the runs are studies.
#[derive(Serialize)]
pub struct Load {
    pub(crate) name: String,
    pub(crate) figures: Vec<Row>,
}

#[derive(Serialize)]
pub struct Row {
    pub(crate) figure: Figure,
    pub(crate) unit: &'static str,
    pub(crate) base: Option<f64>,
    pub(crate) value: Option<f64>,
    pub(crate) change: Option<Change>,
}

impl Comparison {
    pub(crate) fn new(base: &Run, others: &[Run], figures: &[Figure], limits: &[Limit]) -> Self {
        let limits = Limit::with_error_rate(limits);
        let pairs: usize = others.iter().map(|other| base.matches(other).0.len()).sum();
        let alpha_of_each = ALPHA / (pairs * limits.len()).max(1) as f64;
        let compare_run = |other: &Run| {
            let (pairs, unmatched) = base.matches(other);
            let load = |pair: &Pair| {
                let row = |&figure: &Figure| {
                    let [base, value] = pair.estimates(figure).map(|it| it.map(|it| it.value));
                    let change = pair.change(figure, ALPHA);
                    Row { figure, unit: figure.unit(), base, value, change }
                };
                let rows = figures.iter().map(row).filter(|row| row.base.or(row.value).is_some());
                Load { name: pair.name.clone(), figures: rows.collect() }
            };
            let evaluate = |limit: &Limit| limit.evaluate([base, other], &pairs, alpha_of_each);
            RunComparison {
                info: other.info.clone(),
                contract_differences: config::differences(&base.config, &other.config),
                loads: pairs.iter().map(load).collect(),
                unmatched,
                gate: limits.iter().flat_map(evaluate).collect(),
            }
        };
        let others: Vec<_> = others.iter().map(compare_run).collect();
        let results = others.iter().flat_map(|other| &other.gate);
        let verdict = results.map(|result| result.verdict).max().unwrap_or(Verdict::NoGate);
        Self { format: FORMAT, verdict, base: base.info.clone(), others }
    }
}
