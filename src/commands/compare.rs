//! `compare`.

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, ValueEnum};
use compare::{Limit, Verdict};

use crate::exit::Exit;
use crate::terminal::print;

#[derive(Args)]
pub struct Compare {
    /// The directory of the run that the others are measured against
    base: PathBuf,
    /// The directories of the other runs
    #[arg(required = true, value_name = "DIR")]
    others: Vec<PathBuf>,
    /// Exit with 1 if a figure is worse by more than this, as in ttft.p95=10% or capacity=10%, and
    /// with 3 if the runs cannot rule that out; repeatable. NAME is a request type, region or
    /// endpoint. For error_rate and goodput it is in percentage points
    #[arg(long, value_name = "[NAME.]FIGURE=PERCENT", value_delimiter = ',')]
    max_regression: Vec<Limit>,
    /// How to print the comparison
    #[arg(long, default_value = "text")]
    format: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Markdown,
    Json,
}

impl Compare {
    pub fn execute(self) -> Result<Exit> {
        let comparison = compare::compare(&self.base, &self.others, &self.max_regression)?;
        print(match self.format {
            Format::Text => comparison.text(),
            Format::Markdown => comparison.markdown(),
            Format::Json => comparison.json(),
        });
        Ok(match comparison.verdict {
            Verdict::NoGate | Verdict::Pass => Exit::Done,
            Verdict::Regression => Exit::Missed,
            Verdict::Undecided => Exit::NoVerdict,
        })
    }
}
