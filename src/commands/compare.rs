//! `compare`.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use compare::{Limit, Verdict};

use crate::exit::Exit;
use crate::terminal::{print, say};

#[derive(Args)]
pub struct Compare {
    /// The directory of the run that the others are measured against
    base: PathBuf,
    /// The directories of the other runs. With none, the base's own endpoints and variants are
    /// compared
    #[arg(value_name = "DIR")]
    others: Vec<PathBuf>,
    /// Exit with 1 if a figure is worse by more than this, as in ttft.p95=10% or capacity=10%, and
    /// with 3 if the runs cannot rule that out; repeatable. NAME is a request type, region or
    /// endpoint. For error_rate and goodput it is in percentage points
    #[arg(long, value_name = "[NAME.]FIGURE=PERCENT", value_delimiter = ',', requires = "others")]
    max_regression: Vec<Limit>,
    /// The form of the comparison [default: by the extension of --out, or else text]
    #[arg(long)]
    format: Option<Format>,
    /// Write the comparison to this file, and print its short form
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Markdown,
    Json,
    Html,
}

impl Format {
    fn of_file(path: &Path) -> Option<Self> {
        match path.extension()?.to_str()?.to_lowercase().as_str() {
            "html" | "htm" => Some(Self::Html),
            "md" => Some(Self::Markdown),
            "json" => Some(Self::Json),
            _ => None,
        }
    }
}

/// A slip of the hand must not replace a run's own results.
fn check_destination(path: &Path) -> Result<()> {
    ensure!(!path.is_dir(), "--out takes a file, but {} is a directory", path.display());
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_a_result = name.starts_with("journal.") || report::file_names().any(|it| it == name);
    ensure!(
        !(is_a_result && path.parent().is_some_and(journal::exists)),
        "{} is one of a run's own files: give --out another name",
        path.display()
    );
    Ok(())
}

impl Compare {
    pub fn execute(self) -> Result<Exit> {
        self.out.as_deref().map(check_destination).transpose()?;
        let comparison = compare::compare(&self.base, &self.others, &self.max_regression)?;
        let format = self.format.or_else(|| Format::of_file(self.out.as_deref()?));
        let output = match format.unwrap_or(Format::Text) {
            Format::Text => comparison.text(),
            Format::Markdown => comparison.markdown(),
            Format::Json => comparison.json(),
            Format::Html => comparison.html(),
        };
        match &self.out {
            Some(path) => {
                report::write_file(path, &output)?;
                print(comparison.text());
                say(format_args!("\nWrote {}.", path.display()));
            }
            None => print(output),
        }
        Ok(match comparison.verdict {
            Verdict::NoGate | Verdict::Pass => Exit::Done,
            Verdict::Regression => Exit::Missed,
            Verdict::Undecided => Exit::NoVerdict,
        })
    }
}
