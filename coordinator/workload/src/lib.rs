//! What is sent and when.
//!
//! The coordinator opens a [`Workload`], which reads every file and yields one seeded schedule of
//! jobs. Workers write the prompts.

mod chat;
mod dataset;
mod error;
mod estimate;
mod files;
mod hub;
mod prices;
mod sampler;
mod schedule;
mod sessions;
mod tokenizer;
mod trace;
mod turn;

use std::collections::BTreeSet;
use std::sync::Arc;

use common::plan::{self, Pacing, Plan, Shape};
use common::{Lane, RequestTypeId, Step, Tally, VariantId};

pub use self::error::Error;
pub use self::estimate::{EndpointEstimate, Estimate, Figures, Range};
pub use self::files::parquet_being_decoded;
pub use self::hub::pin_datasets;
pub use self::schedule::Jobs;
use self::schedule::Sources;
use self::sessions::Recordings;
pub use self::sessions::session_files;
use self::trace::Trace;

pub struct Workload {
    /// For each variant of the plan.
    variants: Vec<Arc<Sources>>,
    tokenizer_bundle: Vec<u8>,
    notes: Vec<String>,
}

/// A variant's files. It shares those that the `first` variant has read in the same way.
fn open_sources(
    plan: &Arc<Plan>,
    first: Option<&Sources>,
    notes: &mut Vec<String>,
) -> Result<Sources, Error> {
    prices::check_dates(plan)?;
    if first.is_none() {
        sessions::refuse_misplaced(plan)?;
    }
    let rows_of = |plan: &Plan| match &plan.load.shape.pacing {
        Pacing::Trace { trace, .. } => Some(plan::Trace { speed: 1.0, ..trace.clone() }),
        _ => None,
    };
    let trace = match (first, &plan.load.shape.pacing) {
        (Some(first), _) if rows_of(&first.plan) == rows_of(plan) => first.trace.clone(),
        (_, Pacing::Trace { trace, .. }) => Some(Arc::new(Trace::open(trace, plan, notes)?)),
        _ => None,
    };
    let datasets = match first.filter(|first| dataset::are_read_alike(&first.plan, plan)) {
        Some(first) => first.datasets.clone(),
        None => dataset::of_types(plan, notes)?,
    };
    let shared =
        first.and_then(|first| first.recordings.clone().filter(|it| it.suit(&first.plan, plan)));
    let recordings = match (shared, &plan.load.sessions) {
        (None, Some(settings)) => Some(Arc::new(Recordings::open(settings, plan, notes)?)),
        (shared, _) => shared,
    };
    let mut plan = plan.clone();
    if let Some(recordings) = &recordings {
        recordings.describe_in(Arc::make_mut(&mut plan));
    }
    Ok(Sources { recordings, ..Sources::new(plan, datasets, trace) })
}

impl Workload {
    /// Checks and indexes every file, and loads the tokenizer. This blocks.
    pub fn open(plan: Arc<Plan>) -> Result<Self, Error> {
        let (mut variants, mut notes) = (Vec::<Arc<Sources>>::new(), Vec::new());
        for variant in plan.shared_variants() {
            let sources = open_sources(variant, variants.first().map(Arc::as_ref), &mut notes)?;
            variants.push(Arc::new(sources));
        }
        let tokenizer_bundle = match &plan.tokenizer {
            Some(source) => tokenizer::bundle(source, &mut notes)?,
            None => Vec::new(),
        };
        let mut said = BTreeSet::new();
        notes.retain(|note| said.insert(note.clone()));
        Ok(Self { variants, tokenizer_bundle, notes })
    }

    fn sources(&self, variant: VariantId) -> &Arc<Sources> {
        &self.variants[variant.index()]
    }

    /// What the user should know about the files, such as rows that are left out.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// The step's schedule from `from_index` on. The shape's `requests` is for the caller to count.
    pub fn jobs(&self, step: &Step, from_index: u64) -> Jobs {
        Jobs::new(self.sources(step.variant).clone(), step, from_index)
    }

    /// How many jobs the step has, if it plays each recorded session once.
    pub fn job_count(&self, step: &Step) -> Option<u64> {
        let recordings = self.sources(step.variant).recordings.as_ref()?;
        (step.is_load() && !step.shape.has_length()).then(|| recordings.corpus().sessions)
    }

    /// Notes in one variant of the plan what its recorded sessions hold.
    pub fn describe_sessions_in(&self, plan: &mut Plan) {
        if let Some(recordings) = &self.sources(plan.variant.id).recordings {
            recordings.describe_in(plan);
        }
    }

    /// The most requests in the baseline of one lane, in a run with this many regions.
    pub fn baseline_requests(&self, variant: VariantId, regions: usize) -> u64 {
        schedule::baseline_requests(self.sources(variant), regions)
    }

    /// What a worker needs to load the tokenizer; empty without one.
    pub fn tokenizer_bundle(&self) -> &[u8] {
        &self.tokenizer_bundle
    }

    /// A whole run of these loads, one after another. No regions means one, unnamed.
    pub fn estimate(&self, regions: &[String], loads: &[Shape]) -> Estimate {
        estimate::of_run(&self.variants[0], regions, loads.iter().map(|shape| (shape, None)))
    }

    /// A whole grid. `loads` gives those of each variant.
    pub fn estimate_grid(
        &self,
        regions: &[String],
        loads: impl Fn(&Plan) -> Vec<Shape>,
    ) -> Estimate {
        let of_variant = |sources: &Arc<Sources>| {
            estimate::of_run(sources, regions, loads(&sources.plan).iter().map(|it| (it, None)))
        };
        estimate::sum::of(&self.variants.iter().map(of_variant).collect::<Vec<_>>())
    }

    /// A timed closed loop's total, given the baseline's results. `None` for any other load.
    pub fn estimate_after_baseline(
        &self,
        regions: &[String],
        baseline: impl Fn(Lane, RequestTypeId) -> Tally,
    ) -> Option<Range> {
        estimate::after_baseline(&self.variants[0], regions, baseline)
    }

    /// A whole sweep of the plan's load over these prompt lengths.
    pub fn estimate_lengths(&self, regions: &[String], input_tokens: &[u32]) -> Estimate {
        let shape = &self.variants[0].plan.load.shape;
        let loads = input_tokens.iter().map(|&tokens| (shape, Some(tokens)));
        estimate::of_run(&self.variants[0], regions, loads)
    }
}
