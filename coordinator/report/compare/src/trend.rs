//! Runs of one profile over time, and the runs at which a figure changed.

use serde::Serialize;

use crate::change_point::{self, Sample};
use crate::claim::{self, MAIN_FIGURES};
use crate::figure::Figure;
use crate::load::MeasuredLoad;
use crate::part::Part;
use crate::setup::Setup;

/// Fewer runs show too little of how they vary from day to day.
pub const MIN_RUNS: usize = 5;
/// The chance of any false change, over all of a comparison's figures, types and regions.
pub const ALPHA: f64 = 0.01;

/// One figure of an endpoint, a request type or a region, in each run.
#[derive(Serialize)]
pub struct Series {
    pub figure: Figure,
    /// Empty for the whole endpoint.
    pub part: String,
    /// The load that it was taken at. A capacity has none.
    pub load: Option<String>,
    /// In the order of the trend's runs.
    pub values: Vec<Option<Value>>,
    pub changes: Vec<Shift>,
    /// For each run, the median of the level stretch that it is in.
    #[serde(skip)]
    pub levels: Vec<Option<f64>>,
}

#[derive(Clone, Serialize)]
pub struct Value {
    pub value: f64,
    pub interval: Option<[f64; 2]>,
    #[serde(skip)]
    pub error: Option<f64>,
    /// Why it takes no part in the search for a change.
    pub doubt: Option<String>,
}

#[derive(Serialize)]
pub struct Shift {
    /// The first run at the new level.
    pub run: String,
    #[serde(skip)]
    pub place: usize,
    pub before: f64,
    pub after: f64,
    /// The runs at the new level.
    pub runs: usize,
}

#[derive(Serialize)]
pub struct Trend {
    /// Empty unless each run has several endpoints or variants.
    pub name: String,
    /// From the oldest.
    pub runs: Vec<String>,
    pub started: Vec<Option<String>>,
    /// Each run's, such as `commit=1a2b`.
    #[serde(skip)]
    pub labels: Vec<Vec<String>>,
    pub series: Vec<Series>,
}

impl Shift {
    /// As a fraction of the earlier level; for a share, as a plain difference.
    pub fn change(&self, figure: Figure) -> f64 {
        if figure.is_share() { self.after - self.before } else { self.after / self.before - 1.0 }
    }
}

impl Series {
    fn new(figure: Figure, part: String, load: Option<String>, values: Vec<Option<Value>>) -> Self {
        Self { figure, part, load, values, changes: Vec::new(), levels: Vec::new() }
    }

    /// The trusted values with their places, on the scale on which their errors are given.
    pub fn samples(&self) -> (Vec<usize>, Vec<Sample>) {
        let values = self.values.iter().enumerate().filter_map(|(place, value)| {
            let Value { value, error, .. } = value.as_ref().filter(|it| it.doubt.is_none())?;
            let value = if self.figure.is_share() { *value } else { value.ln() };
            value.is_finite().then_some((place, Sample { value, error: error.unwrap_or(0.0) }))
        });
        values.unzip()
    }

    fn find_changes(&mut self, runs: &[String], alpha: f64) {
        let ((places, samples), is_share) = (self.samples(), self.figure.is_share());
        let least = claim::least_change(self.figure);
        let stretches =
            change_point::levels(&samples, if is_share { least } else { least.ln_1p() }, alpha);
        self.levels = vec![None; runs.len()];
        let mut earlier = None;
        for stretch in stretches {
            let median = change_point::median(&samples[stretch.clone()]);
            let (after, place) =
                (if is_share { median } else { median.exp() }, places[stretch.start]);
            self.levels[place..=places[stretch.end - 1]].fill(Some(after));
            if let Some(before) = earlier.replace(after) {
                let (run, runs) = (runs[place].clone(), stretch.len());
                self.changes.push(Shift { run, place, before, after, runs });
            }
        }
    }
}

fn capacities(setups: &[Setup]) -> Series {
    let value = |setup: &Setup| {
        let capacity = setup.curve.capacity?;
        // Chance can move a result across its whole range.
        let error = capacity.range.1.map(|top| (top / capacity.range.0).ln() / 4.0);
        let doubt = setup.run.info.unfinished.as_ref().map(|why| format!("the run {why}"));
        let no_top = || error.is_none().then(|| "no heavier load missed the SLO".into());
        let interval = capacity.range.1.map(|top| [capacity.range.0, top]);
        Some(Value { value: capacity.level, interval, error, doubt: doubt.or_else(no_top) })
    };
    Series::new(Figure::Capacity, String::new(), None, setups.iter().map(value).collect())
}

/// The load that most runs were given and held; of several, the heaviest.
fn usual_load<'a>(setups: &[Setup<'a>]) -> Option<&'a str> {
    let count = |load: &str, is_counted: fn(&report::OperatingPoint) -> bool| {
        setups.iter().filter_map(|setup| setup.at(load)).filter(|it| is_counted(it)).count()
    };
    let loads = setups[0].curve.points.iter().map(|point| point.load.as_str());
    let loads = loads.filter(|load| 2 * count(load, |_| true) > setups.len());
    loads.max_by_key(|load| count(load, |point| point.flaw.is_none()))
}

fn at_usual_load(setups: &[Setup]) -> Vec<Series> {
    let Some(load) = usual_load(setups) else { return Vec::new() };
    let of_runs =
        setups.iter().map(|it| Vec::from_iter(it.at(load).into_iter().flat_map(|at| it.loads(at))));
    let of_runs = Vec::from_iter(of_runs);
    let parts = of_runs.iter().max_by_key(|loads| loads.len()).into_iter().flatten();
    let mut series = Vec::new();
    for (place, first) in parts.enumerate() {
        let (part, is_whole) = (&first.name.part, first.name.part == Part::Whole);
        let is_same = |it: &&&MeasuredLoad| it.name.part == *part;
        let figures =
            MAIN_FIGURES.map(|(figure, _)| figure).into_iter().chain([Figure::ReplyLength]);
        // An open loop's throughput is the rate that it was offered.
        let is_shown = |figure: &Figure| match figure {
            Figure::OutputTokensPerS => is_whole && first.conditions.is_closed_loop(),
            Figure::CostPerMillionOutputTokens | Figure::ReplyLength => is_whole,
            _ => true,
        };
        for figure in figures.filter(is_shown) {
            let values = setups.iter().zip(&of_runs).map(|(setup, loads)| {
                let load =
                    loads.get(place).filter(is_same).or_else(|| loads.iter().find(is_same))?;
                let estimate = load.estimate(figure)?;
                let unfinished =
                    setup.run.info.unfinished.as_ref().map(|why| format!("the run {why}"));
                let doubt = unfinished.or_else(|| claim::doubt(load, figure).map(Into::into));
                let (interval, error) =
                    (estimate.interval(figure), estimate.error.map(|it| it.size));
                Some(Value { value: estimate.value, interval, error, doubt })
            });
            series.push(Series::new(figure, part.label(), Some(load.into()), values.collect()));
        }
    }
    series
}

impl Trend {
    fn new(setups: &[Setup]) -> Self {
        let all = [capacities(setups)].into_iter().chain(at_usual_load(setups));
        let first = setups[0];
        Self {
            name: first
                .name()
                .strip_prefix(&first.run.name)
                .unwrap_or("")
                .trim_start_matches([':', ' '])
                .into(),
            runs: setups.iter().map(|setup| setup.run.name.clone()).collect(),
            started: setups.iter().map(|setup| setup.run.started.clone()).collect(),
            labels: setups.iter().map(|setup| setup.run.labels.clone()).collect(),
            series: all
                .filter(|series| series.values.iter().flatten().count() >= MIN_RUNS)
                .collect(),
        }
    }

    /// One for each setup that enough of the runs have, with the same settings but for their labels.
    pub fn all(setups: &[Setup]) -> Vec<Self> {
        let mut groups = Vec::<Vec<Setup>>::new();
        for setup in setups {
            let is_same = |first: &Setup| {
                first.corresponds_to(setup)
                    && !first.shares_a_run_with(setup)
                    && first.run.profile == setup.run.profile
                    && first.is_like(setup)
            };
            match groups.iter_mut().find(|group| is_same(&group[0])) {
                Some(group) => group.push(*setup),
                None => groups.push(vec![*setup]),
            }
        }
        groups.retain(|group| group.len() >= MIN_RUNS);
        groups.iter_mut().for_each(|group| group.sort_by_key(|setup| &setup.run.started));
        let mut trends = Vec::from_iter(groups.iter().map(|group| Self::new(group)));
        trends.retain(|trend| !trend.series.is_empty());
        let tests: usize = trends.iter().map(|trend| trend.series.len()).sum();
        for Trend { runs, series, .. } in &mut trends {
            series.iter_mut().for_each(|series| series.find_changes(runs, ALPHA / tests as f64));
        }
        trends
    }
}
