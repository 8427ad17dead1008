//! The axes of a sweep or a search, as flags give them.

use anyhow::{Result, anyhow, bail, ensure};
use clap::{Args, ValueEnum};
use common::plan::{Input, Pacing, Plan};
use common::{Axis, SkipRule, Study};
use profile::{Dimension, Loaded, Quick};

use crate::flags::ProfileFlags;

pub const MAX_STEPS: usize = 200;
const MAX_CELLS: usize = 1000;
pub const STUDY: &str = "Study";

/// What changes from one line of a grid to the next.
#[derive(Args)]
pub struct GridFlags {
    /// Tokens in each prompt: 512,4k; or 1k..16k, which doubles; or 1k..4k+1k. A k is 1,024
    #[arg(long, value_name = "TOKENS", alias = "input-lengths", help_heading = STUDY)]
    lengths: Option<String>,
    /// The limit on each reply, written as for --lengths
    #[arg(long, value_name = "TOKENS", help_heading = STUDY)]
    output_lengths: Option<String>,
    /// A profile key and its values, such as request.body.reasoning_effort=low,high; repeatable.
    /// Keys that change together go in one, with a semicolon between them
    #[arg(long, value_name = "KEY=A,B", help_heading = STUDY)]
    vary: Vec<String>,
}

#[derive(Args)]
pub struct SweepFlags {
    /// Requests a second at each step: 10,20,40; or 10..80, which doubles; or 10..50+10
    #[arg(long, value_name = "LEVELS", conflicts_with = "concurrencies", help_heading = STUDY)]
    rates: Option<String>,
    /// Users at each step, written as for --rates
    #[arg(long, value_name = "LEVELS", help_heading = STUDY)]
    concurrencies: Option<String>,
    #[command(flatten)]
    pub grid: GridFlags,
    /// When to leave out heavier steps [default: overloaded in a grid, and otherwise never]
    #[arg(long, value_name = "WHEN", help_heading = STUDY)]
    skip: Option<When>,
}

#[derive(Clone, Copy, ValueEnum)]
enum When {
    /// Run every step
    Never,
    /// Past a step that is clearly overloaded
    Overloaded,
    /// Also past one that clearly misses the SLO
    Missed,
}

/// Reads `10,20,40`, `10..80` or `10..50+10`. A range includes both of its ends.
fn levels(axis: Axis, text: &str) -> Result<Vec<f64>> {
    let (least, most) = axis.levels().into_inner();
    let tidy = |level: f64| (level / least).round() / least.recip();
    let number = |text: &str| {
        let is_level = |level: &f64| axis.levels().contains(level) && tidy(*level) == *level;
        let in_k = text.trim().strip_suffix(['k', 'K']).filter(|_| axis == Axis::InputTokens);
        let (digits, unit) = in_k.map_or((text.trim(), 1.0), |digits| (digits, 1024.0));
        digits.parse().ok().map(|number: f64| number * unit).filter(is_level).ok_or_else(|| {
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

fn lengths(flag: &str, text: &Option<String>) -> Result<Option<Vec<u32>>> {
    let read =
        |text: &String| levels(Axis::InputTokens, text).map_err(|it| anyhow!("{flag}: {it}"));
    let lengths = text.as_ref().map(read).transpose()?;
    Ok(lengths.map(|lengths| lengths.into_iter().map(|tokens| tokens as u32).collect()))
}

fn has_levels(text: &str) -> bool {
    !text.starts_with('{') && (text.contains(',') || text.contains(".."))
}

impl GridFlags {
    /// Lengths may also be written in `--input-tokens` and `--output-tokens`.
    pub fn take_lists(&mut self, quick: &mut Quick) {
        self.lengths =
            self.lengths.take().or_else(|| quick.input_tokens.take_if(|text| has_levels(text)));
        self.output_lengths = self
            .output_lengths
            .take()
            .or_else(|| quick.output_tokens.take_if(|text| has_levels(text)));
    }

    /// Varied keys come first, and so change least often: a server may be slow to change its model.
    fn dimensions(&self) -> Result<Vec<Dimension>> {
        let varied = self.vary.iter().map(|text| Dimension::parse(text));
        let mut all = varied.collect::<Result<Vec<_>, _>>()?;
        all.extend(lengths("--lengths", &self.lengths)?.as_deref().map(Dimension::input_tokens));
        let of_replies = lengths("--output-lengths", &self.output_lengths)?;
        all.extend(of_replies.as_deref().map(Dimension::output_tokens));
        Ok(all)
    }

    /// Asks the server for its model, unless a flag gives one or varies it.
    pub fn choose_model(&self, flags: &mut ProfileFlags) -> Result<()> {
        let given = flags.overrides.len();
        for dimension in self.dimensions()? {
            flags.overrides.extend(dimension.assignments(0));
        }
        let chosen = crate::models::choose(flags);
        flags.overrides.truncate(given);
        chosen
    }

    pub fn load(&self, flags: &ProfileFlags) -> Result<Loaded> {
        let (ProfileFlags { profile, quick, overrides, drawn_seed }, all) =
            (flags, self.dimensions()?);
        if all.is_empty() {
            return flags.load();
        }
        Ok(profile::load_grid(profile.as_deref(), quick, overrides, &all, *drawn_seed)?)
    }
}

impl SweepFlags {
    /// The loads that the flags ask for, if they ask for any.
    fn loads(&self) -> Result<Option<(Axis, Vec<f64>)>> {
        let flags = [
            ("--rates", Axis::Rate, &self.rates),
            ("--concurrencies", Axis::Concurrency, &self.concurrencies),
        ];
        let loads = flags.into_iter().find_map(|(flag, axis, text)| {
            let levels = levels(axis, text.as_ref()?).map_err(|error| anyhow!("{flag}: {error}"));
            Some(levels.map(|levels| (axis, levels)))
        });
        loads.transpose()
    }

    /// Insists on a sweep. Its rates may also be written in `--rate`.
    pub fn require(&mut self, quick: &mut Quick) -> Result<()> {
        if self.loads()?.is_none() {
            self.rates = quick.rate.take_if(|text| has_levels(text));
        }
        self.grid.take_lists(quick);
        ensure!(
            self.loads()?.is_some() || !self.grid.dimensions()?.is_empty(),
            "give the steps with --rates, --concurrencies, --lengths, --output-lengths or --vary, \
             as in --rates 10,20,40"
        );
        Ok(())
    }

    /// Loads the profile, and checks it against the sweep that the flags ask for.
    pub fn load(&self, flags: &mut ProfileFlags) -> Result<(Loaded, Option<Study>)> {
        let (loads, dimensions) = (self.loads()?, self.grid.dimensions()?);
        let prompts = lengths("--lengths", &self.grid.lengths)?;
        let (loaded, axis, levels) = match (loads, prompts) {
            (None, _) if dimensions.is_empty() => return Ok((flags.load()?, None)),
            (Some((axis, levels)), _) => {
                set_highest_level(flags, axis, &levels)?;
                let loaded = self.grid.load(flags)?;
                loaded.plan.variants().try_for_each(|plan| axis_of(plan).map(drop))?;
                (loaded, axis, levels)
            }
            (None, Some(prompts)) if dimensions.len() == 1 && self.skip.is_none() => {
                let loaded = flags.load()?;
                check_prompts_are_generated(&loaded.plan)?;
                (loaded, Axis::InputTokens, prompts.into_iter().map(f64::from).collect())
            }
            (None, _) => {
                let loaded = self.grid.load(flags)?;
                let axes: Result<Vec<_>> = loaded.plan.variants().map(axis_of).collect();
                let level = loaded.plan.load.shape.level();
                let (axis, level) = axes.map_or((Axis::None, 1.0), |axes| (axes[0], level));
                (loaded, axis, vec![level])
            }
        };
        let has_length = |plan: &Plan| plan.load.shape.has_length() || plan.load.has_a_recording();
        ensure!(
            loaded.plan.variants().all(has_length),
            "each step needs a length: pass --duration (a time, or auto) or --requests, or set one under [load]"
        );
        let cells = levels.len() * loaded.plan.variants().count();
        ensure!(cells <= MAX_CELLS, "this grid has {cells} cells, and the most is {MAX_CELLS}");
        let skip = match self.skip {
            _ if axis == Axis::None => SkipRule::Never,
            None if loaded.plan.is_in_a_grid() => SkipRule::Overloaded,
            None | Some(When::Never) => SkipRule::Never,
            Some(When::Overloaded) => SkipRule::Overloaded,
            Some(When::Missed) => SkipRule::Missed,
        };
        Ok((loaded, Some(Study::Sweep { axis, levels, skip })))
    }
}

/// With no profile a step's length follows from the load's level, and must suit every step.
fn set_highest_level(flags: &mut ProfileFlags, axis: Axis, levels: &[f64]) -> Result<()> {
    let is_given = flags.quick.rate.is_some() || flags.quick.concurrency.is_some();
    ensure!(!is_given, "the sweep sets the load: leave out --rate and --concurrency");
    let highest = levels.iter().copied().fold(0.0, f64::max);
    match axis {
        Axis::Rate => flags.quick.rate = Some(highest.to_string()),
        _ => flags.quick.concurrency = Some(highest as u32),
    }
    let Quick { requests, duration, sessions, .. } = &flags.quick;
    let has_length = requests.is_some() || duration.is_some() || sessions.is_some();
    ensure!(
        has_length || flags.profile.is_some() || !flags.overrides.is_empty(),
        "each step needs a length: pass --duration (a time, or auto) or --requests"
    );
    Ok(())
}

fn check_prompts_are_generated(plan: &Plan) -> Result<()> {
    axis_of(plan)?;
    ensure!(
        plan.load.sessions.is_none(),
        "--lengths cannot change recorded sessions: leave it out"
    );
    if let Some(request) = plan.requests.iter().find(|it| !matches!(it.input, Input::Synthetic(_)))
    {
        bail!(
            "--lengths needs generated prompts: give request {:?} `input_tokens` in place of its \
             own text",
            request.name
        );
    }
    Ok(())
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
        assert_eq!(
            levels(Axis::InputTokens, "0.5k,1k..4K").unwrap(),
            [512.0, 1024.0, 2048.0, 4096.0]
        );
    }

    #[test]
    fn levels_that_make_no_sense_are_refused() {
        for text in ["", "0", "1.5", "nan", "8..2", "1..4,4", "1..1000000+1", "1..4+0", "-1"] {
            assert!(levels(Axis::Concurrency, text).is_err(), "{text}");
        }
    }
}
