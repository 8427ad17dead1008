//! A journal as a terminal report, JSON, CSV and HTML. Every output is a function of the journal.

mod figures;
mod findings;
mod output;
mod records;
mod run;
mod summary;
#[cfg(test)]
mod tests;
mod text;
mod verdict;

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use common::plan::Plan;
use journal::{Contents, Reader};

pub use self::figures::Group;
use self::output::RequestRows;
pub use self::output::{Table, escape_markdown};
use self::records::{RecordScan, Records};
use self::run::Run;
pub use self::summary::Summary;
pub use self::verdict::Verdict;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Journal(#[from] journal::Error),
    #[error("cannot write {}: {cause}", path.display())]
    Write { path: PathBuf, cause: io::Error },
}

type Render = fn(&Report, &mut dyn Write) -> io::Result<()>;

const REQUESTS: &str = "requests.jsonl";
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
    SUMMARIES.into_iter().map(|(name, _)| name).chain([REQUESTS])
}

pub struct Report {
    run: Run,
    records: Records,
    summary: Summary,
}

/// Reads the run in `dir`, which may still be going on, and writes nothing.
pub fn read(dir: &Path) -> Result<Report, Error> {
    read_with(dir, |_| (), |(), _| {}).map(|(report, ())| report)
}

/// As [`read`], while the caller gathers something of its own from the same pass over the records.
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

/// Reads the run in `dir`, and writes every output beside its journal.
pub fn write_all(dir: &Path) -> Result<Report, Error> {
    let reader = Reader::open(dir)?;
    let run = Run::new(reader.contents()?);
    let mut scan = RecordScan::default();
    // The summary is still worth writing when the disk has no room for the largest file.
    let mut requests = Draft::create(dir, REQUESTS)?;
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
    fn new(run: Run, scan: RecordScan) -> Self {
        let records = scan.finish();
        let summary = Summary::new(&run, &records);
        Self { run, records, summary }
    }

    pub fn plan(&self) -> &Plan {
        self.run.plan()
    }

    pub fn summary(&self) -> &Summary {
        &self.summary
    }

    /// `None` until the run has ended.
    pub fn stop_reason(&self) -> Option<common::StopReason> {
        self.run.stop_reason()
    }

    pub fn verdict(&self) -> Verdict {
        self.summary.verdict
    }

    /// At most 100 columns wide.
    pub fn terminal(&self, color: bool) -> String {
        output::terminal(self, color)
    }

    pub fn json(&self) -> String {
        serde_json::to_string_pretty(&self.summary).expect("every key is a string") + "\n"
    }

    pub fn markdown(&self) -> String {
        output::markdown(self)
    }

    /// One page that needs no network.
    pub fn html(&self) -> String {
        output::html(self)
    }

    fn write_summaries(&self, dir: &Path) -> Result<(), Error> {
        SUMMARIES.into_iter().try_for_each(|(name, render)| {
            let mut draft = Draft::create(dir, name)?;
            let written = render(self, &mut draft.out);
            draft.publish(written)
        })
    }
}

/// A file that takes its name only once it is whole, so that no reader sees a part of it.
struct Draft {
    out: BufWriter<File>,
    temporary: PathBuf,
    path: PathBuf,
}

impl Draft {
    fn create(dir: &Path, name: &str) -> Result<Self, Error> {
        let temporary = dir.join(format!(".{name}.{}.tmp", std::process::id()));
        let path = dir.join(name);
        match File::create(&temporary) {
            Ok(file) => Ok(Self { out: BufWriter::with_capacity(1 << 16, file), temporary, path }),
            Err(cause) => Err(Error::Write { path, cause }),
        }
    }

    fn publish(mut self, written: io::Result<()>) -> Result<(), Error> {
        written
            .and_then(|()| self.out.flush())
            .and_then(|()| fs::rename(&self.temporary, &self.path))
            .map_err(|cause| Error::Write { path: self.path.clone(), cause })
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        // It is already gone if it was published.
        let _ = fs::remove_file(&self.temporary);
    }
}
