//! The commands.

mod compare;
mod demo;
mod estimate;
mod files;
mod remote;
mod report;
mod resume;
mod run;
mod size;
mod study;
mod worker;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use crate::exit::{self, Exit};
use crate::runtime::{block_on, cores};
use crate::terminal;

/// A distributed load tester for LLM endpoints
#[derive(Parser)]
#[command(name = "tokenstorm", version, after_help = exit::HELP, max_term_width = 100)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// See a whole run with no set-up: a simulated endpoint, and two workers in two regions
    Demo(demo::Demo),
    /// Write a commented starter profile
    Init(files::Init),
    /// Show a run's requests, tokens and cost, and send nothing
    Estimate(estimate::Estimate),
    /// Run a load test, from a profile or from flags alone
    #[command(after_help = exit::HELP)]
    Run(run::Run),
    /// Run the profile at several loads, lengths or values of its keys, or over a grid of them
    #[command(after_help = exit::HELP)]
    Sweep(study::Sweep),
    /// Find the highest rate or concurrency that meets the SLO, starting from the profile's load
    #[command(after_help = exit::HELP)]
    Search(study::Search),
    /// Carry on a run whose coordinator died, or that was stopped early
    #[command(after_help = exit::HELP)]
    Resume(resume::Resume),
    /// Rebuild a run's outputs from its journal, also while it goes on
    Report(report::Report),
    /// Set runs side by side, with confidence intervals and a regression gate
    #[command(after_help = exit::HELP)]
    Compare(compare::Compare),
    /// Work out the replicas, GPUs and dollars a month that a load needs, from a sweep or search
    #[command(after_help = size::HELP)]
    Size(size::Size),
    /// Serve a coordinator's runs, one after another, until stopped
    Worker(worker::Worker),
    /// Write the key file that a cluster's machines share
    Keygen(files::Keygen),
    /// Show how a run is going, from any machine with the key
    Status(remote::Status),
    /// End a run, from any machine with the key
    Stop(remote::Stop),
    /// Serve a simulated endpoint
    Sim(sim::Settings),
    /// Print the JSON Schema of a profile, for editors
    Schema,
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

impl Command {
    pub fn execute(self) -> Result<Exit> {
        match self {
            Self::Demo(demo) => return demo.execute(),
            Self::Run(run) => return run.execute(None),
            Self::Sweep(sweep) => return sweep.execute(),
            Self::Search(search) => return search.execute(),
            Self::Resume(resume) => return resume.execute(),
            Self::Report(report) => return report.execute(),
            Self::Compare(compare) => return compare.execute(),
            Self::Size(size) => return size.execute(),
            Self::Init(init) => init.execute()?,
            Self::Estimate(estimate) => estimate.execute()?,
            Self::Worker(worker) => block_on(0, worker.execute())?,
            Self::Keygen(keygen) => keygen.execute()?,
            Self::Status(status) => block_on(0, status.execute())?,
            Self::Stop(stop) => block_on(0, stop.execute())?,
            Self::Sim(settings) => block_on(cores(), async { Ok(sim::serve(settings).await?) })?,
            Self::Schema => terminal::print(profile::json_schema()),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "tokenstorm", &mut script);
                terminal::print(String::from_utf8_lossy(&script));
            }
        }
        Ok(Exit::Done)
    }
}
