//! The levels of a sweep's steps, as flags give them.

use anyhow::{Result, anyhow, bail, ensure};
use clap::Args;
use common::plan::{Input, Pacing, Plan};
use common::{Axis, Micros, Study};
use profile::{Loaded, Quick};

use crate::flags::ProfileFlags;

pub const MAX_STEPS: usize = 200;
pub const STUDY: &str = "Study";

#[derive(Args)]
#[group(multiple = false)]
pub struct SweepFlags {
    /// Requests a second at each step: 10,20,40; or 10..80, which doubles; or 10..50+10
    #[arg(long, value_name = "LEVELS", help_heading = STUDY)]
    rates: Option<String>,
    /// Users at each step, written as for --rates
    #[arg(long, value_name = "LEVELS", help_heading = STUDY)]
    concurrencies: Option<String>,
    /// Tokens in each prompt at each step, written as for --rates
    #[arg(long, value_name = "LEVELS", help_heading = STUDY)]
    lengths: Option<String>,
}

/// Reads `10,20,40`, `10..80` or `10..50+10`. A range includes both of its ends.
fn levels(axis: Axis, text: &str) -> Result<Vec<f64>> {
    let (least, most) = axis.levels().into_inner();
    let tidy = |level: f64| (level / least).round() / least.recip();
    let number = |text: &str| {
        let is_level = |level: &f64| axis.levels().contains(level) && tidy(*level) == *level;
        text.trim().parse().ok().filter(is_level).ok_or_else(|| {
            anyhow!("{text:?} is not a number from {least} to {most}, in steps of {least}")
        })
    };
    let mut levels = Vec::new();
    for part in text.split(',') {
        let (range, gap) = part.split_once('+').map_or((part, None), |(it, gap)| (it, Some(gap)));
        let (first, last) = range.split_once("..").unwrap_or((range, range));
        let (first, last, gap) = (number(first)?, number(last)?, gap.map(number).transpose()?);
        ensure!(first <= last, "{part:?} runs backward: put the lower end first");
        let next = |level: &f64| Some(tidy(level + gap.unwrap_or(*level)));
        let below_last = std::iter::successors(Some(first), next).take_while(|level| *level < last);
        levels.extend(below_last.take(MAX_STEPS).chain([last]));
        ensure!(levels.len() <= MAX_STEPS, "a sweep has at most {MAX_STEPS} steps");
    }
    if let Some(place) = (0..levels.len()).find(|&place| levels[..place].contains(&levels[place])) {
        bail!("{} is there twice: give each level once", levels[place]);
    }
    Ok(levels)
}

/// The kind of load that the profile has, if a study can vary it.
pub fn axis_of(plan: &Plan) -> Result<Axis> {
    let shape = &plan.load.shape;
    let axis = match shape.pacing {
        Pacing::Arrivals { .. } => Axis::Rate,
        Pacing::Users { .. } => Axis::Concurrency,
        Pacing::Trace { .. } => {
            bail!("a trace sets its own load: give [load] a `rate` or a `concurrency` in its place")
        }
    };
    let measured: Vec<_> = shape.stages.iter().filter(|stage| !stage.warmup).collect();
    ensure!(
        matches!(measured[..], [stage] if stage.from == stage.to),
        "each step is one level load: replace [[load.stage]] with a level and a `duration`"
    );
    Ok(axis)
}

impl SweepFlags {
    /// The sweep that the flags ask for, if they ask for one.
    fn study(&self) -> Result<Option<Study>> {
        let flags = [
            ("--rates", Axis::Rate, &self.rates),
            ("--concurrencies", Axis::Concurrency, &self.concurrencies),
            ("--lengths", Axis::InputTokens, &self.lengths),
        ];
        let study = flags.into_iter().find_map(|(flag, axis, text)| {
            let levels = levels(axis, text.as_ref()?).map_err(|error| anyhow!("{flag}: {error}"));
            Some(levels.map(|levels| Study::Sweep { axis, levels }))
        });
        study.transpose()
    }

    /// Insists on a sweep. Its levels may also be written in `--rate` or `--input-tokens`.
    pub fn require(&mut self, quick: &mut Quick) -> Result<()> {
        let has_levels = |text: &mut String| {
            !text.starts_with('{') && (text.contains(',') || text.contains(".."))
        };
        if self.study()?.is_none() {
            self.rates = quick.rate.take_if(has_levels);
        }
        if self.study()?.is_none() {
            self.lengths = quick.input_tokens.take_if(has_levels);
        }
        ensure!(
            self.study()?.is_some(),
            "give the steps with --rates, --concurrencies or --lengths, as in --rates 10,20,40"
        );
        Ok(())
    }

    /// Loads the profile, and checks it against the sweep that the flags ask for.
    pub fn load(&self, flags: &mut ProfileFlags) -> Result<(Loaded, Option<Study>)> {
        let Some(Study::Sweep { axis, levels }) = self.study()? else {
            return Ok((flags.load()?, None));
        };
        if axis != Axis::InputTokens {
            let is_given = flags.quick.rate.is_some() || flags.quick.concurrency.is_some();
            ensure!(!is_given, "the sweep sets the load: leave out --rate and --concurrency");
            // With no profile a step's length follows from this level, and must suit every step.
            let highest = levels.iter().copied().fold(0.0, f64::max);
            match axis {
                Axis::Rate => flags.quick.rate = Some(highest.to_string()),
                _ => flags.quick.concurrency = Some(highest as u32),
            }
            let has_length = flags.quick.requests.is_some() || flags.quick.duration.is_some();
            ensure!(
                has_length || flags.profile.is_some() || !flags.overrides.is_empty(),
                "each step needs a length: pass --duration (a time, or auto) or --requests"
            );
        }
        let loaded = flags.load()?;
        axis_of(&loaded.plan)?;
        let shape = &loaded.plan.load.shape;
        ensure!(
            shape.duration() != Micros::NEVER || shape.requests.is_some(),
            "each step needs a length: pass --duration (a time, or auto) or --requests, or set one under [load]"
        );
        let mut requests = loaded.plan.requests.iter();
        let own_text = requests.find(|request| !matches!(request.input, Input::Synthetic(_)));
        if let Some(request) = own_text.filter(|_| axis == Axis::InputTokens) {
            bail!(
                "--lengths needs generated prompts: give request {:?} `input_tokens` in place of \
                 its own text",
                request.name
            );
        }
        Ok((loaded, Some(Study::Sweep { axis, levels })))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn levels_are_lists_or_ranges() {
        let rates = |text| levels(Axis::Rate, text).unwrap();
        assert_eq!(rates("10, 20,0.5"), [10.0, 20.0, 0.5]);
        assert_eq!(rates("1..12,50"), [1.0, 2.0, 4.0, 8.0, 12.0, 50.0]);
        assert_eq!(rates("0.1..0.4+0.1"), [0.1, 0.2, 0.3, 0.4]);
    }

    #[test]
    fn levels_that_make_no_sense_are_refused() {
        for text in ["", "0", "1.5", "nan", "8..2", "1..4,4", "1..1000000+1", "1..4+0", "-1"] {
            assert!(levels(Axis::Concurrency, text).is_err(), "{text}");
        }
    }
}
