//! A journal as a terminal report, JSON, CSV and HTML. Every output is a function of the journal.

mod atomic_file;
mod class;
mod error;
mod figures;
mod findings;
mod format_1;
mod line;
mod load_curve;
mod misses;
mod output;
mod records;
mod report;
mod run;
mod size;
mod slo;
mod steps;
mod study;
mod summary;
#[cfg(test)]
mod tests;
pub mod text;
mod verdict;
mod vllm;
mod workload;

use std::io::{self, Write};
use std::path::Path;

use journal::{Contents, Reader};

use self::atomic_file::AtomicFile;
pub use self::error::Error;
pub use self::figures::{Capacity, Group};
pub use self::line::Line;
pub use self::load_curve::{LoadCurve, OperatingPoint};
use self::output::RequestRows;
pub use self::output::page::{by_load, chart, frontier, layout};
pub use self::output::{Table, escape_markdown, screen};
use self::records::RecordScan;
pub use self::report::Report;
use self::run::Run;
pub use self::run::Scope;
use self::size::TokenBills;
pub use self::size::{Question, SizeError, Sizing};
pub use self::slo::Verdict;
pub use self::summary::Summary;

type Render = fn(&Report, &mut dyn Write) -> io::Result<()>;

const REQUESTS: &str = "requests.jsonl";
const GRID: (&str, Render) = ("grid.csv", output::grid_csv);
const SUMMARIES: [(&str, Render); 7] = [
    ("summary.json", |report, out| out.write_all(report.json().as_bytes())),
    ("summary.csv", output::summary_csv),
    ("timeline.csv", output::timeline_csv),
    ("summary.md", |report, out| out.write_all(report.markdown().as_bytes())),
    ("junit.xml", |report, out| out.write_all(output::junit(report).as_bytes())),
    ("report.html", |report, out| out.write_all(report.html().as_bytes())),
    ("latency.hlog", output::interval_log),
];

/// The files that [`write_all`] replaces.
pub fn file_names() -> impl Iterator<Item = &'static str> {
    SUMMARIES.into_iter().map(|(name, _)| name).chain([GRID.0, REQUESTS])
}

/// Replaces a file so that no reader sees a part of it.
pub fn write_file(path: &Path, text: &str) -> Result<(), Error> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let mut file = AtomicFile::create(path.parent().unwrap_or(path), &name)?;
    let written = file.out.write_all(text.as_bytes());
    file.publish(written)
}

/// Reads the run in `dir`, which may still be going on, and writes nothing.
pub fn read(dir: &Path) -> Result<Report, Error> {
    read_with(dir, |_| (), |(), _| {}).map(|(report, ())| report)
}

/// Like [`read`], but also shows each record to `visit`, which saves the caller a second pass.
pub fn read_with<T>(
    dir: &Path,
    start: impl FnOnce(&Contents) -> T,
    mut visit: impl FnMut(&mut T, &proto::Record),
) -> Result<(Report, T), Error> {
    let reader = Reader::open(dir)?;
    let run = Run::new(reader.contents()?);
    let (mut scan, mut gathered) = (RecordScan::default(), start(&run.contents));
    reader.for_each_record(|worker, record| {
        scan.add(&run, worker, record);
        visit(&mut gathered, record);
        Ok(())
    })?;
    Ok((Report::new(run, scan), gathered))
}

/// Like [`read`], with the run's results as `vllm bench serve` would have written them.
pub fn read_as_vllm(dir: &Path) -> Result<(Report, Vec<serde_json::Value>), Error> {
    let (report, scan) = read_with(dir, vllm::Scan::new, vllm::Scan::add)?;
    let results = vllm::results(&report, &scan);
    Ok((report, results))
}

/// Works out the replicas that a load needs, from the sweep or search in `dir`.
pub fn size(dir: &Path, question: &Question) -> Result<Sizing, SizeError> {
    let start = |_: &Contents| TokenBills::new(question.token_price.as_ref());
    let (report, bills) = read_with(dir, start, TokenBills::add)?;
    Sizing::new(&report, question, &bills)
}

/// Reads the run in `dir`, and writes every output beside its journal.
pub fn write_all(dir: &Path) -> Result<Report, Error> {
    let reader = Reader::open(dir)?;
    let run = Run::new(reader.contents()?);
    let mut scan = RecordScan::default();
    // The summary is still worth writing when the disk has no room for the largest file.
    let mut requests = AtomicFile::create(dir, REQUESTS)?;
    let mut rows = RequestRows::new(&run);
    let mut written = Ok(());
    reader.for_each_record(|worker, record| {
        scan.add(&run, worker, record);
        if written.is_ok() {
            written = rows.write(&mut requests.out, worker, record);
        }
        Ok(())
    })?;
    let requests = requests.publish(written);
    let report = Report::new(run, scan);
    report.write_summaries(dir)?;
    requests.map(|()| report)
}

impl Report {
    /// At most 80 columns wide.
    pub fn terminal(&self, color: bool) -> String {
        output::terminal(self, color)
    }

    pub fn json(&self) -> String {
        serde_json::to_string_pretty(&self.summary).expect("every key is a string") + "\n"
    }

    pub fn markdown(&self) -> String {
        output::markdown(self)
    }

    /// What was tested, as labelled lines.
    pub fn tested(&self) -> Vec<(&'static str, String)> {
        output::tested(self)
    }

    /// One page that needs no network.
    pub fn html(&self) -> String {
        output::html(self)
    }

    fn write_summaries(&self, dir: &Path) -> Result<(), Error> {
        let grid = self.summary.is_grid().then_some(GRID);
        SUMMARIES.into_iter().chain(grid).try_for_each(|(name, render)| {
            let mut file = AtomicFile::create(dir, name)?;
            let written = render(self, &mut file.out);
            file.publish(written)
        })
    }
}
