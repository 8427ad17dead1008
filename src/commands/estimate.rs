//! `estimate`.

use std::ops::Add;
use std::sync::Arc;

use anyhow::Result;
use clap::Args;
use common::assessment::AMPLE;
use common::plan::Plan;
use common::study::Pace;
use common::{Axis, Micros, Sizing, SkipRule, Study};
use profile::Loaded;
use workload::Workload;

use crate::flags::{self, Expected, ProfileFlags};
use crate::sweep_flags::SweepFlags;
use crate::terminal::{print, say};

#[derive(Args)]
pub struct Estimate {
    #[command(flatten)]
    profile: ProfileFlags,
    /// The workers that the run will have, as in eu=2,us=1; their regions matter to the cost
    #[arg(long, value_name = "N", value_parser = flags::expected, alias = "workers")]
    expect: Option<Expected>,
    #[command(flatten)]
    sweep: SweepFlags,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// Reads the plan's files, and passes on what the user should know about them.
pub fn open_workload(plan: &mut Plan) -> Result<Arc<Workload>> {
    let on_hub = plan.requests.iter().find_map(|request| request.dataset()?.hub.as_ref());
    if let Some(dataset) = on_hub {
        say(format_args!("Reading {} from Hugging Face, or from its cache.", dataset.name));
    }
    let workload = Workload::open(Arc::new(plan.clone()))?;
    plan.change_variants(|plan| workload.describe_sessions_in(plan));
    workload.notes().iter().for_each(|note| say(format_args!("note: {note}")));
    Ok(Arc::new(workload))
}

pub fn estimate(
    plan: &Plan,
    study: Option<&Study>,
    workload: &Workload,
    workers: &[(Option<String>, u32)],
) -> workload::Estimate {
    let mut regions: Vec<String> =
        workers.iter().filter_map(|(region, _)| region.clone()).collect();
    if regions.is_empty() {
        regions.extend(plan.named_regions().into_iter().cloned());
    }
    regions.sort();
    regions.dedup();
    let shape = &plan.load.shape;
    let Some(study) = study else {
        let mut estimate = workload.estimate(&regions, std::slice::from_ref(shape));
        let note = "This is an upper bound: the load ends as soon as the SLO is decided.";
        estimate.unknowns.extend(plan.load.auto_length.then(|| note.into()));
        return estimate;
    };
    let levels = study.highest_levels(shape.level());
    let mut estimate = if study.axis() == Axis::InputTokens {
        let lengths: Vec<_> = levels.iter().map(|&tokens| tokens as u32).collect();
        workload.estimate_lengths(&regions, &lengths)
    } else {
        let at_level = |own: &Plan, level: f64| match study {
            Study::Sweep { axis: Axis::None, .. } => own.load.shape.clone(),
            Study::Sweep { .. } => common::study::sweep_shape(own, level),
            Study::Search { .. } => {
                // Only a grid's first search is sure to start from the profile's load.
                let highest = levels.last().filter(|_| own.variant.id != plan.variant.id);
                Sizing::Fine.shape(own, highest.copied().unwrap_or(level), Pace::ASSUMED)
            }
        };
        workload.estimate_grid(&regions, |own| levels.iter().map(|&it| at_level(own, it)).collect())
    };
    if let (Study::Search { .. }, Some(highest)) = (study, levels.last()) {
        estimate.unknowns.push(format!(
            "This is an upper bound: every step, climbing to a {} of {highest}, with replies of \
             about a second. Most searches send far less.",
            study.axis()
        ));
    }
    estimate
}

/// A sweep's grid in words, with the time that its loads take if that is fixed.
pub fn describe_grid(plan: &Plan, study: Option<&Study>) -> Option<String> {
    let Some(Study::Sweep { levels, skip, .. }) = study.filter(|_| plan.is_in_a_grid()) else {
        return None;
    };
    let time = plan.variants().map(|it| it.load.shape.duration().times(levels.len() as u64));
    let time = Some(time.fold(Micros::ZERO, Add::add)).filter(|&time| time != Micros::NEVER);
    let time = time.map_or(String::new(), |time| format!(", with up to {time} of load in all"));
    let skipped = match skip {
        SkipRule::Never => "",
        _ if levels.len() == 1 && plan.variant.settings.iter().all(|it| it.tokens.is_none()) => "",
        _ => " Heavier cells may be skipped once one is overloaded; --skip never runs them all.",
    };
    Some(format!("The grid has {} cells{time}.{skipped}", levels.len() * plan.variants().count()))
}

/// How long a run that chooses its own length may take.
pub fn describe_length(plan: &Plan, study: Option<&Study>) -> Option<String> {
    let longest = plan.load.shape.duration();
    match study {
        Some(Study::Search { max_steps, .. }) => {
            let step = Sizing::Confirm.shape(plan, 1.0, Pace::ASSUMED).duration();
            let searches = plan.endpoints.len() * plan.variants().count();
            let steps = u64::from(*max_steps) * searches as u64;
            let each = if plan.is_in_a_grid() { "endpoint and cell" } else { "endpoint" };
            Some(format!(
                "The search chooses the length of each step. With replies of about a second it usually \
                 takes 5 to 20 minutes for each {each}, and at most {} ({steps} steps of up to {step}). \
                 Longer replies and rate limits take longer.",
                step.times(steps)
            ))
        }
        _ => plan.load.auto_length.then(|| {
            format!(
                "With no length given, {} goes on until the SLO is decided: for at least {} requests, \
                 three times the samples that it needs, and at most {longest}.",
                if study.is_some() { "each step" } else { "the load" },
                AMPLE * plan.requests_needed(),
            )
        }),
    }
}

impl Estimate {
    pub fn execute(mut self) -> Result<()> {
        let (Loaded { mut plan, .. }, study) = self.sweep.load(&mut self.profile)?;
        let workers = self.expect.map(|expected| expected.0).unwrap_or_default();
        let workload = open_workload(&mut plan)?;
        let estimate = estimate(&plan, study.as_ref(), &workload, &workers);
        describe_grid(&plan, study.as_ref()).into_iter().for_each(say);
        print(if self.json {
            serde_json::to_string_pretty(&estimate)?
        } else {
            estimate.to_string()
        });
        Ok(())
    }
}
