//! Runs side by side, with confidence intervals and a regression gate.
//!
//! Each figure is the one in the run's own report. How sure it is comes from how it varied over
//! the run (`slices`, `estimate`). The `gate` applies each `limit` to the endpoints, request types
//! and regions (`part`, `load`), and `decision` says what the evidence earns. `doubt` asks the SLO's own
//! assessment whether a figure can be trusted.
//!
//! The `conclusion` is drawn from a `finding` for each pair of like `setup`s, or from a `trend`.

mod capacity;
mod change_point;
mod claim;
mod comparison;
mod conclusion;
mod conditions;
mod config;
mod decision;
mod describe;
mod doubt;
mod estimate;
mod figure;
mod finding;
mod gate;
mod limit;
mod load;
mod output;
mod overview;
mod page;
mod part;
mod run;
mod setup;
mod slices;
#[cfg(test)]
mod tests;
mod trend;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

pub use self::comparison::Comparison;
pub use self::decision::Verdict;
use self::figure::Figure;
pub use self::limit::{Limit, LimitError};
use self::part::Part;
use self::run::Run;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot compare {}: {cause}", dir.display())]
    Read { dir: PathBuf, cause: report::Error },
    #[error("the base has no endpoint, request type or region named {name:?}; it has {known}")]
    UnknownName { name: String, known: String },
}

/// A misspelt name must not pass for a limit that holds.
fn check_names(base: &Run, limits: &[Limit]) -> Result<(), Error> {
    let loads = || base.loads.iter().map(|load| &load.name);
    // A base that sent no load has no names, and leaves the gate undecided.
    let is_unknown = |limit: &&Limit| !base.loads.is_empty() && !loads().any(|it| limit.names(it));
    let Some(name) = limits.iter().filter(is_unknown).find_map(|limit| limit.name.clone()) else {
        return Ok(());
    };
    let known = BTreeSet::from_iter(loads().map(|load| match &load.part {
        Part::Whole => load.endpoint.as_str(),
        Part::Request(name) | Part::Region(name) => name,
    }));
    Err(Error::UnknownName { name, known: Vec::from_iter(known).join(", ") })
}

/// Compares each of `others` with `base`. With no others, it compares the base's own endpoints and
/// variants.
pub fn compare(base: &Path, others: &[PathBuf], limits: &[Limit]) -> Result<Comparison, Error> {
    let mut figures = Figure::USUAL.to_vec();
    for figure in
        limits.iter().flat_map(|limit| [Some(limit.figure), limit.figure.mean()]).flatten()
    {
        if !figures.contains(&figure) {
            figures.push(figure);
        }
    }
    let all_limits = Vec::from_iter(Limit::with_implied(limits).into_iter().chain(claim::limits()));
    let read = |dir: &Path| {
        Run::read(dir, &figures, &all_limits)
            .map_err(|cause| Error::Read { dir: dir.into(), cause })
    };
    let dirs: Vec<_> = [base].into_iter().chain(others.iter().map(PathBuf::as_path)).collect();
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let mut runs = std::thread::scope(|scope| {
        let readers: Vec<_> = (dirs.chunks(dirs.len().div_ceil(cores.min(8))))
            .map(|dirs| scope.spawn(|| dirs.iter().copied().map(read).collect::<Vec<_>>()))
            .collect();
        let read = readers.into_iter().flat_map(|reader| reader.join().expect("a reader panicked"));
        read.collect::<Result<Vec<_>, _>>()
    })?;
    check_names(&runs[0], limits)?;
    runs.iter_mut().zip(setup::short_names(&dirs)).for_each(|(run, name)| run.call(name));
    Ok(Comparison::new(runs, &figures, limits))
}
