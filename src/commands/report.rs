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
    #[arg(long, visible_alias = "print")]
    format: Option<Format>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
    Markdown,
    Html,
    /// The result of `vllm bench serve`, with a line for each step and endpoint
    Vllm,
    /// The same results in one list, as the summary.json of `vllm bench sweep`
    VllmSweep,
}

impl Report {
    pub fn execute(self) -> Result<Exit> {
        if !journal::Reader::open(&self.dir)?.is_complete() {
            terminal::say(format_args!(
                "warning: {}",
                journal::Error::Incomplete(self.dir.clone())
            ));
        }
        let Some(format) = self.format else { return launch::publish(&self.dir) };
        let (report, results) = match format {
            Format::Vllm | Format::VllmSweep => report::read_as_vllm(&self.dir)?,
            _ => (report::read(&self.dir)?, Vec::new()),
        };
        let lines = Vec::from_iter(results.iter().map(ToString::to_string));
        terminal::print(match format {
            Format::Text => report.terminal(terminal::wants_color()),
            Format::Json => report.json(),
            Format::Markdown => report.markdown(),
            Format::Html => report.html(),
            _ if lines.is_empty() => {
                terminal::say("error: the run has no measured request, so it has no such result");
                return Ok(Exit::NoVerdict);
            }
            Format::Vllm => lines.join("\n"),
            Format::VllmSweep => format!("[\n{}\n]", lines.join(",\n")),
        });
        Ok(report.verdict().into())
    }
}
