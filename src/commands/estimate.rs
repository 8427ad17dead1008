//! `estimate`.

use std::sync::Arc;

use anyhow::Result;
use clap::Args;
use common::Study;
use common::plan::Plan;
use workload::Workload;

use crate::flags::{self, Expected, ProfileFlags};
use crate::terminal::{print, say};

#[derive(Args)]
pub struct Estimate {
    #[command(flatten)]
    profile: ProfileFlags,
    /// The workers that the run will have, as in eu=2,us=1; their regions matter to the cost
    #[arg(long, value_name = "N", value_parser = flags::expected, alias = "workers")]
    expect: Option<Expected>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// Reads the plan's files, and passes on what the user should know about them.
pub fn open_workload(plan: &Plan) -> Result<Arc<Workload>> {
    let workload = Workload::open(Arc::new(plan.clone()))?;
    workload.notes().iter().for_each(|note| say(format_args!("note: {note}")));
    Ok(Arc::new(workload))
}

pub fn estimate(
    plan: &Plan,
    _study: Option<&Study>,
    workload: &Workload,
    workers: &[(Option<String>, u32)],
) -> workload::Estimate {
    let mut regions: Vec<String> =
        workers.iter().filter_map(|(region, _)| region.clone()).collect();
    if regions.is_empty() {
        let named = plan.endpoints.iter().flat_map(|endpoint| endpoint.regional_targets.keys());
        regions = named.chain(plan.load.region_weights.keys()).cloned().collect();
    }
    regions.sort();
    regions.dedup();
    workload.estimate(&regions, std::slice::from_ref(&plan.load.shape))
}

impl Estimate {
    pub fn execute(self) -> Result<()> {
        let plan = self.profile.load()?.plan;
        let workers = self.expect.map(|expected| expected.0).unwrap_or_default();
        let estimate = estimate(&plan, None, &*open_workload(&plan)?, &workers);
        print(if self.json {
            serde_json::to_string_pretty(&estimate)?
        } else {
            estimate.to_string()
        });
        Ok(())
    }
}
