//! `report`.

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, ValueEnum};

use crate::exit::Exit;
use crate::{launch, terminal};

#[derive(Args)]
pub struct Report {
    /// The run's directory
    dir: PathBuf,
    /// Print one output and write no file
    #[arg(long, value_name = "FORMAT")]
    print: Option<Format>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
    Markdown,
    Html,
}

impl Report {
    pub fn execute(self) -> Result<Exit> {
        if !journal::Reader::open(&self.dir)?.is_complete() {
            terminal::say(format_args!(
                "warning: {}",
                journal::Error::Incomplete(self.dir.clone())
            ));
        }
        let Some(format) = self.print else { return launch::publish(&self.dir) };
        let report = report::read(&self.dir)?;
        terminal::print(match format {
            Format::Text => report.terminal(terminal::wants_color()),
            Format::Json => report.json(),
            Format::Markdown => report.markdown(),
            Format::Html => report.html(),
        });
        Ok(report.verdict().into())
    }
}
