//! `sweep` and `search`: the profile's load at one level after another.

use anyhow::{Result, anyhow, ensure};
use clap::Args;
use common::Study;
use common::plan::Plan;

use super::run::Run;
use crate::exit::Exit;
use crate::sweep_flags::{GridFlags, MAX_STEPS, STUDY, SweepFlags, axis_of};

#[derive(Args)]
pub struct Sweep {
    #[command(flatten)]
    sweep: SweepFlags,
    #[command(flatten)]
    run: Run,
}

#[derive(Args)]
pub struct Search {
    /// Stop once the lowest load that fails is this close to the highest that passes, or as
    /// close as chance allows
    #[arg(long, value_name = "PERCENT", default_value = "5%", value_parser = precision, help_heading = STUDY)]
    precision: f64,
    /// Stop after this many steps for each endpoint and cell; the last is the confirmation
    #[arg(long, value_name = "N", default_value = "20", value_parser = clap::value_parser!(u32).range(1..=MAX_STEPS as i64), help_heading = STUDY)]
    max_steps: u32,
    #[command(flatten)]
    grid: GridFlags,
    #[command(flatten)]
    run: Run,
}

fn precision(text: &str) -> Result<f64> {
    let percent = text.strip_suffix('%').and_then(|number| number.trim().parse::<f64>().ok());
    let percent = percent.filter(|percent| (0.1..=100.0).contains(percent));
    Ok(percent.ok_or_else(|| anyhow!("give a percentage from 0.1% to 100%, with its sign"))?
        / 100.0)
}

impl Sweep {
    pub fn execute(mut self) -> Result<Exit> {
        self.sweep.require(&mut self.run.profile.quick)?;
        self.sweep.grid.choose_model(&mut self.run.profile)?;
        let (loaded, study) = self.sweep.load(&mut self.run.profile)?;
        self.run.execute_loaded(loaded, study)
    }
}

impl Search {
    pub fn execute(mut self) -> Result<Exit> {
        self.grid.take_lists(&mut self.run.profile.quick);
        self.grid.choose_model(&mut self.run.profile)?;
        // A search sizes its own steps, so a profile that is refused only for having no length will do.
        let loaded = self.grid.load(&self.run.profile).or_else(|error| {
            self.run.profile.overrides.insert(0, "load.duration=auto".into());
            self.grid.load(&self.run.profile).map_err(|_| error)
        })?;
        let (plan, Self { precision, max_steps, .. }) = (&loaded.plan, &self);
        plan.variants().try_for_each(|plan| axis_of(plan).map(drop))?;
        let study =
            Study::Search { axis: axis_of(plan)?, precision: *precision, max_steps: *max_steps };
        ensure!(
            plan.variants().all(Plan::has_slo),
            "a search needs an SLO to meet: add [slo] to the profile, or pass --set slo.ttft.p95=1s"
        );
        self.run.execute_loaded(loaded, Some(study))
    }
}
