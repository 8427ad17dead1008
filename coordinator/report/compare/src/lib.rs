//! Runs side by side, with confidence intervals and a regression gate.
//!
//! Each figure is the one in the run's own report. How sure it is comes from how it varied over
//! the run (`slices`, `estimate`).

mod estimate;
mod figure;
mod gate;
mod output;
mod run;
mod slices;
mod terms;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

use serde::Serialize;

pub use self::gate::{Limit, Verdict};
use self::{estimate::Change, figure::Figure, gate::Ruling, run::Run, terms::Difference};

const FORMAT: u32 = 1;
/// The chance that an interval misses, and that any limit at all finds a difference by luck.
const DOUBT: f64 = 0.05;

#[derive(Debug, thiserror::Error)]
#[error("cannot compare {}: {cause}", dir.display())]
pub struct Error {
    dir: PathBuf,
    cause: report::Error,
}

#[derive(Serialize)]
pub struct Comparison {
    format: u32,
    pub verdict: Verdict,
    base: Outline,
    others: Vec<Pairing>,
}

#[derive(Clone, Serialize)]
struct Outline {
    dir: String,
    run: String,
    /// Why its figures are not those of a whole run.
    unfinished: Option<String>,
    capacity: serde_json::Value,
}

/// One run against the base.
#[derive(Serialize)]
struct Pairing {
    #[serde(flatten)]
    outline: Outline,
    contract_differences: Vec<Difference>,
    loads: Vec<Load>,
    /// Endpoints and steps that only one of the two has.
    unmatched: Vec<String>,
    gate: Vec<Ruling>,
}

/// One endpoint, at one step if the runs are studies.
#[derive(Serialize)]
struct Load {
    name: String,
    figures: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    figure: Figure,
    unit: &'static str,
    base: Option<f64>,
    value: Option<f64>,
    change: Option<Change>,
}

/// Compares each of `others` with `base`.
pub fn compare(base: &Path, others: &[PathBuf], limits: &[Limit]) -> Result<Comparison, Error> {
    let mut figures = Figure::USUAL.to_vec();
    for limit in limits {
        if !figures.contains(&limit.figure) {
            figures.push(limit.figure);
        }
    }
    let read =
        |dir: &Path| Run::read(dir, &figures).map_err(|cause| Error { dir: dir.into(), cause });
    let dirs: Vec<_> = [base].into_iter().chain(others.iter().map(PathBuf::as_path)).collect();
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let runs = std::thread::scope(|scope| {
        let readers: Vec<_> = (dirs.chunks(dirs.len().div_ceil(cores.min(8))))
            .map(|dirs| scope.spawn(|| dirs.iter().copied().map(read).collect::<Vec<_>>()))
            .collect();
        let read = readers.into_iter().flat_map(|reader| reader.join().expect("a reader panicked"));
        read.collect::<Result<Vec<_>, _>>()
    })?;
    Ok(Comparison::new(&runs[0], &runs[1..], &figures, limits))
}

impl Comparison {
    fn new(base: &Run, others: &[Run], figures: &[Figure], limits: &[Limit]) -> Self {
        let limits = Limit::with_error_rate(limits);
        let pairs: usize = others.iter().map(|other| base.matches(other).0.len()).sum();
        let doubt_of_each = DOUBT / (pairs * limits.len()).max(1) as f64;
        let pairing = |other: &Run| {
            let (pairs, unmatched) = base.matches(other);
            let load = |pair: &run::Pair| {
                let row = |&figure: &Figure| {
                    let [base, value] = pair.estimates(figure).map(|it| it.map(|it| it.value));
                    let change = pair.change(figure, DOUBT);
                    Row { figure, unit: figure.unit(), base, value, change }
                };
                let rows = figures.iter().map(row).filter(|row| row.base.or(row.value).is_some());
                Load { name: pair.name.clone(), figures: rows.collect() }
            };
            let rule = |limit: &Limit| limit.rule([base, other], &pairs, doubt_of_each);
            Pairing {
                outline: other.outline.clone(),
                contract_differences: terms::differences(&base.terms, &other.terms),
                loads: pairs.iter().map(load).collect(),
                unmatched,
                gate: limits.iter().flat_map(rule).collect(),
            }
        };
        let others: Vec<_> = others.iter().map(pairing).collect();
        let rulings = others.iter().flat_map(|other| &other.gate);
        let verdict = rulings.map(|ruling| ruling.verdict).max().unwrap_or(Verdict::NoGate);
        Self { format: FORMAT, verdict, base: base.outline.clone(), others }
    }
}
