//! Runs side by side, with confidence intervals and a regression gate.
//!
//! Each figure is the one in the run's own report. How sure it is comes from how it varied over
//! the run (`slices`, `estimate`).

mod comparison;
mod config;
mod describe;
mod estimate;
mod figure;
mod gate;
mod output;
mod run;
mod slices;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

pub use self::comparison::Comparison;
use self::figure::Figure;
pub use self::gate::{Limit, LimitError, Verdict};
use self::run::Run;

#[derive(Debug, thiserror::Error)]
#[error("cannot compare {}: {cause}", dir.display())]
pub struct Error {
    dir: PathBuf,
    cause: report::Error,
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
