//! What is sent and when.
//!
//! The coordinator opens a [`Workload`], which reads every file and yields one seeded schedule of
//! jobs. Workers write the prompts.

mod dataset;
mod error;
mod estimate;
mod files;
mod prices;
mod sampler;
mod schedule;
mod tokenizer;
mod trace;
mod turn;

use std::sync::Arc;

use common::plan::{Pacing, Plan, Shape};
use common::{Lane, RequestTypeId, Step, Tally};

use self::dataset::Dataset;
pub use self::error::Error;
pub use self::estimate::{EndpointEstimate, Estimate, Figures, Range};
pub use self::schedule::Jobs;
use self::schedule::Sources;
use self::trace::Trace;

pub struct Workload {
    sources: Arc<Sources>,
    tokenizer_bundle: Vec<u8>,
    notes: Vec<String>,
}

impl Workload {
    /// Checks and indexes every file, and loads the tokenizer. This blocks.
    pub fn open(plan: Arc<Plan>) -> Result<Self, Error> {
        prices::check_dates(&plan)?;
        let mut notes = Vec::new();
        let trace = match &plan.load.shape.pacing {
            Pacing::Trace { trace, .. } => Some(Trace::open(trace, &plan, &mut notes)?),
            _ => None,
        };
        let datasets = Dataset::of_types(&plan, &mut notes)?;
        let tokenizer_bundle = match &plan.tokenizer {
            Some(source) => tokenizer::bundle(source, &mut notes)?,
            None => Vec::new(),
        };
        Ok(Self { sources: Arc::new(Sources::new(plan, datasets, trace)), tokenizer_bundle, notes })
    }

    /// What the user should know about the files, such as rows that are left out.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// The step's schedule from `from_index` on. The shape's `requests` is for the caller to count.
    pub fn jobs(&self, step: &Step, from_index: u64) -> Jobs {
        Jobs::new(self.sources.clone(), step, from_index)
    }

    /// The most requests in the baseline of one lane, in a run with this many regions.
    pub fn baseline_requests(&self, regions: usize) -> u64 {
        schedule::baseline_requests(&self.sources, regions)
    }

    /// What a worker needs to load the tokenizer; empty without one.
    pub fn tokenizer_bundle(&self) -> &[u8] {
        &self.tokenizer_bundle
    }

    /// A whole run of these loads, one after another. No regions means one, unnamed.
    pub fn estimate(&self, regions: &[String], loads: &[Shape]) -> Estimate {
        estimate::of_run(&self.sources, regions, loads.iter().map(|shape| (shape, None)))
    }

    /// A timed closed loop's total, given the baseline's results. `None` for any other load.
    pub fn estimate_after_baseline(
        &self,
        regions: &[String],
        baseline: impl Fn(Lane, RequestTypeId) -> Tally,
    ) -> Option<Range> {
        estimate::after_baseline(&self.sources, regions, baseline)
    }

    /// A whole sweep of the plan's load over these prompt lengths.
    pub fn estimate_lengths(&self, regions: &[String], input_tokens: &[u32]) -> Estimate {
        let shape = &self.sources.plan.load.shape;
        let loads = input_tokens.iter().map(|&tokens| (shape, Some(tokens)));
        estimate::of_run(&self.sources, regions, loads)
    }
}
