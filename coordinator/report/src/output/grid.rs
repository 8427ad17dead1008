//! A grid as rows and columns, and its tables. Each row is a variant, and each column a load.

use std::io::{self, Write};

use common::assessment::Outcome;
use common::plan::Setting;
use common::{Axis, EndpointId, Metric, Share};

use super::spreadsheet::{columns, escape_formula};
use super::table::Table;
use crate::figures::{Group, percentile_ms};
use crate::line::Line;
use crate::run::Scope;
use crate::study::{SkippedCell, Study, StudyKind, StudyStep, round_level};
use crate::text::{ABSENT, about, millis, number, or_absent, percent, some_of, usd};
use crate::{Report, Verdict};

/// One endpoint's part of a grid.
#[derive(Clone, Copy)]
pub struct Grid<'a> {
    pub report: &'a Report,
    pub study: &'a Study,
    pub endpoint: EndpointId,
}

#[derive(Clone, Copy)]
pub enum Cell<'a> {
    Measured(&'a StudyStep, &'a Group),
    Skipped(&'a SkippedCell),
    /// The run ended first, or has yet to get there.
    NotReached,
}

impl<'a> Cell<'a> {
    pub fn group(self) -> Option<&'a Group> {
        let Self::Measured(_, group) = self else { return None };
        Some(group)
    }

    pub fn outcome(self) -> Option<Outcome> {
        Some(self.group()?.result.as_ref()?.slo)
    }

    /// What stands in place of a figure that it lacks.
    pub fn absence(self) -> &'static str {
        match self {
            Self::Measured(_, group) if group.error_rate == Some(1.0) => "failed",
            Self::Measured(..) => ABSENT,
            Self::Skipped(_) => "skipped",
            Self::NotReached => "not run",
        }
    }

    /// Why it did not meet the SLO, or was skipped.
    pub fn reason(self) -> Option<&'a str> {
        match self {
            Self::Measured(_, group) => group.result.as_ref()?.reason.as_deref(),
            Self::Skipped(skipped) => Some(&skipped.reason),
            Self::NotReached => None,
        }
    }
}

/// The values of some settings, as a row or a series is named.
pub fn values(settings: &[Setting]) -> String {
    Vec::from_iter(settings.iter().map(|it| it.value.as_str())).join(" / ")
}

/// Their keys, in the same order.
pub fn keys(settings: &[Setting]) -> String {
    let is_brief = settings.len() > 1;
    let keys = settings.iter().map(|it| match it.key.strip_suffix("_tokens") {
        Some(side) if is_brief && it.tokens.is_some() => side,
        _ => &it.key,
    });
    Vec::from_iter(keys).join(" / ")
}

impl<'a> Grid<'a> {
    /// One for each endpoint. None outside a grid.
    pub fn all(report: &'a Report) -> impl Iterator<Item = Self> {
        let study = report.summary.study.iter().filter(|study| study.is_grid());
        study.flat_map(move |study| {
            report.run.endpoints().map(move |(endpoint, _)| Self { report, study, endpoint })
        })
    }

    /// The endpoint's name, if the run has several.
    pub fn label(self) -> String {
        self.report.run.label(Scope { endpoint: Some(self.endpoint), ..Scope::default() })
    }

    pub fn titled(self, title: &str) -> String {
        about(&self.label(), title)
    }

    pub fn settings(self, line: &Line) -> &'a [Setting] {
        &self.report.run.variant(line.id).variant.settings
    }

    /// What a level counts.
    pub fn unit(self) -> String {
        match self.study.axis {
            Axis::Rate => format!("{}/s", self.report.plan().arrivals_name()),
            _ => "users".into(),
        }
    }

    /// Whether every variant was to have the same several loads.
    pub fn has_columns(self) -> bool {
        self.study.levels.len() > 1
    }

    fn measured(self, step: &'a StudyStep) -> Cell<'a> {
        Cell::Measured(step, &step.by_endpoint.0[self.endpoint.index()].1)
    }

    fn steps(self, line: &Line) -> impl DoubleEndedIterator<Item = &'a StudyStep> {
        let has_endpoint = move |step: &&StudyStep| {
            self.report
                .run
                .step(step.id)
                .is_some_and(|it| it.step.endpoints().contains(&self.endpoint))
        };
        self.study.steps_of(line.id).filter(has_endpoint)
    }

    /// Each level that a variant had, with its latest step.
    pub fn measured_cells(self, line: &Line) -> impl Iterator<Item = (f64, Cell<'a>)> {
        self.steps(line).filter(|it| !it.superseded).map(move |it| (it.level, self.measured(it)))
    }

    fn skipped(self, line: &Line, level: Option<f64>) -> Cell<'a> {
        let is_own = |it: &&SkippedCell| (it.line, it.endpoint_id) == (line.id, self.endpoint);
        let mut own = self.study.skipped.iter().filter(is_own);
        own.find(|it| level.is_none() || it.level == level).map_or(Cell::NotReached, Cell::Skipped)
    }

    pub fn cell(self, line: &Line, level: f64) -> Cell<'a> {
        let step = self.steps(line).rfind(|step| step.level == level);
        step.map_or_else(|| self.skipped(line, Some(level)), |step| self.measured(step))
    }

    /// The cell that stands for a variant: its capacity, or else its lightest miss. Without an SLO it
    /// is the knee, or else the most throughput.
    pub fn best(self, line: &Line) -> Cell<'a> {
        let rate = |step: &StudyStep| {
            self.measured(step).group().and_then(Group::request_rate).unwrap_or(0.0)
        };
        let step = match self.report.run.variant(line.id).has_objectives() {
            true => line.examined(self.endpoint).and_then(|it| self.study.step(it.step)),
            false => (self.steps(line).rfind(|step| Some(step.level) == line.knee(self.endpoint)))
                .or_else(|| self.steps(line).max_by(|one, it| rate(one).total_cmp(&rate(it)))),
        };
        let step = step.or_else(|| self.steps(line).next_back());
        step.map_or_else(|| self.skipped(line, None), |step| self.measured(step))
    }

    /// What [`Self::best`] picks, in words that follow a figure's name.
    pub fn best_in_words(self) -> &'static str {
        match self.study.kind {
            StudyKind::Sweep if !self.has_columns() => "",
            _ if self.report.run.has_objectives() => ", at its capacity",
            _ => ", at its knee or its most throughput",
        }
    }

    /// Embeddings have no output tokens.
    pub fn throughput(self) -> (&'static str, fn(&Group) -> Option<f64>) {
        match self.report.summary.overall.tokens.output {
            0 => ("Requests a second", Group::request_rate),
            _ => ("Output tokens a second", Group::throughput),
        }
    }

    /// The latency that most tells cells apart: TTFT, unless some are not streamed.
    pub fn first_latency(self) -> (&'static str, Metric) {
        let mut types = self.report.plan().variants().flat_map(|plan| &plan.requests);
        match types.all(|request| request.stream) {
            true => ("Time to first token", Metric::Ttft),
            false => ("Whole reply", Metric::E2e),
        }
    }

    fn row_heading(self) -> String {
        format!("<{}", keys(self.settings(&self.study.lines[0])))
    }

    fn matrix(self, title: &str, figure: impl Fn(&Group) -> Option<String>) -> Option<Table> {
        let levels = &self.study.levels;
        let headings = levels.iter().map(|&level| round_level(level).to_string());
        let headings = Vec::from_iter([self.row_heading()].into_iter().chain(headings));
        let mut table =
            Table::new(&self.titled(&format!("{title}, by {}", self.unit())), &headings);
        let mut outcomes = Vec::new();
        for line in &self.study.lines {
            let cells = levels.iter().map(|&level| self.cell(line, level)).map(|cell| {
                outcomes.extend(cell.outcome());
                let figure = cell.group().filter(|it| it.requests.succeeded > 0).and_then(&figure);
                match (cell.outcome(), figure) {
                    (_, None) => cell.absence().into(),
                    (Some(Outcome::Missed), Some(figure)) => format!("✕ {figure}"),
                    (Some(Outcome::Undecided), Some(figure)) => format!("? {figure}"),
                    (_, Some(figure)) => figure,
                }
            });
            table.add([values(self.settings(line))].into_iter().chain(cells));
        }
        let key = [(Outcome::Missed, "✕ missed the SLO."), (Outcome::Undecided, "? is in doubt.")];
        let key = key.into_iter().filter(|(outcome, _)| outcomes.contains(outcome));
        key.for_each(|(_, note)| table.add_note(note));
        table.finish()
    }

    pub fn matrices(self) -> Vec<Table> {
        let ((rate_name, rate), (name, metric)) = (self.throughput(), self.first_latency());
        let latency = |group: &Group| percentile_ms(&group.tally, metric, Share::P95).map(millis);
        let both = || {
            let rates = self.matrix(rate_name, |group| rate(group).map(number));
            [rates, self.matrix(&format!("{name}, p95"), latency)]
        };
        self.has_columns().then(both).into_iter().flatten().flatten().collect()
    }

    /// A row for each variant, with the figures of its best cell.
    pub fn variants(self) -> Option<Table> {
        let load = if self.study.axis == Axis::Rate { "offered" } else { "users" };
        let headings = [
            &self.row_heading(),
            load,
            "range",
            "knee",
            "tokens/s",
            "req/s",
            "TTFT p95",
            "E2E p95",
            "failed",
            "$/M out",
            "<SLO",
        ];
        let title = self.titled(&format!("Each variant{}", self.best_in_words()));
        let mut table = Table::new(&title, &headings);
        let is_search = self.study.kind == StudyKind::Search;
        for line in &self.study.lines {
            let (cell, result) = (self.best(line), line.of(self.endpoint));
            let level = match cell {
                Cell::Measured(step, _) if is_search || self.has_columns() => Some(step.level),
                _ => None,
            };
            let range = result.capacity.filter(|_| is_search).map(|it| match it.range {
                (low, Some(high)) => format!("{}-{}", round_level(low), round_level(high)),
                (low, None) => format!("{}+", round_level(low)),
            });
            let figure = |of: &dyn Fn(&Group) -> Option<String>| {
                cell.group().and_then(of).unwrap_or_else(|| ABSENT.into())
            };
            let p95 = |metric| figure(&|it| it.latency(metric).p95.map(millis));
            let slo = match result.verdict {
                Some(Verdict::Fail) => Some(Outcome::Missed),
                Some(Verdict::Inconclusive) => cell.group().map(|_| Outcome::Undecided),
                _ => cell.outcome(),
            };
            let absence = if cell.group().is_some() { ABSENT } else { cell.absence() };
            let row = [
                values(self.settings(line)),
                or_absent(level, |level| round_level(level).to_string()),
                or_absent(range, |range| range),
                or_absent(result.knee.filter(|_| !is_search), |it| round_level(it).to_string()),
                figure(&|it| it.throughput().filter(|&rate| rate > 0.0).map(number)),
                figure(&|it| it.request_rate().map(number)),
                p95(Metric::Ttft),
                p95(Metric::E2e),
                figure(&|it| it.error_rate.filter(|&rate| rate > 0.0).map(percent)),
                figure(&|it| it.cost_per_million_tokens_usd.output.map(usd)),
                slo.map_or(absence.into(), |outcome| outcome.to_string()),
            ];
            table.add_judged(slo, row);
        }
        table.finish()
    }

    /// The cells that were left out for one reason share a row.
    pub fn skips(self) -> Option<Table> {
        let headings = [&self.row_heading(), &format!("<{}", self.unit()), "<why"];
        let mut table = Table::new(&self.titled("Skipped"), &headings);
        let own =
            Vec::from_iter(self.study.skipped.iter().filter(|it| it.endpoint_id == self.endpoint));
        for cells in own.chunk_by(|one, next| (one.line, &one.reason) == (next.line, &next.reason))
        {
            let levels = cells.iter().filter_map(|it| Some(round_level(it.level?).to_string()));
            let levels = match cells.len() < self.study.levels.len() {
                true => some_of(&Vec::from_iter(levels)),
                false => "all".into(),
            };
            let line = &self.study.lines[cells[0].line.index()];
            table.add([values(self.settings(line)), levels, cells[0].reason.clone()]);
        }
        table.finish()
    }
}

pub fn tables(report: &Report) -> Vec<Table> {
    let of_endpoint =
        |grid: Grid| grid.variants().into_iter().chain(grid.matrices()).chain(grid.skips());
    Grid::all(report).flat_map(of_endpoint).collect()
}

/// `grid.csv`: a row for each cell and endpoint, with a column for each coordinate. A search's cell is
/// the step that stands for its variant.
pub fn grid_csv(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let Some(study) = &report.summary.study else { return Ok(()) };
    let mut csv = csv::Writer::from_writer(out);
    let figures =
        Vec::from_iter(columns(&report.summary.overall)?.into_iter().map(|(name, _)| name));
    let keys = report.plan().variant.settings.iter().map(|it| escape_formula(&it.key));
    let level = if study.axis == Axis::None { "level".into() } else { study.axis.to_string() };
    let own = [
        "endpoint",
        "status",
        "slo",
        "reason",
        "capacity",
        "capacity_low",
        "capacity_high",
        "knee",
    ];
    csv.write_record(keys.chain([level]).chain(own.map(String::from)).chain(figures.clone()))?;
    let field = |level: Option<f64>| level.map_or(String::new(), |it| round_level(it).to_string());
    for (line, grid) in
        study.lines.iter().flat_map(|line| Grid::all(report).map(move |it| (line, it)))
    {
        let cells = match study.kind {
            StudyKind::Sweep => {
                study.levels.iter().map(|&it| (Some(it), grid.cell(line, it))).collect()
            }
            StudyKind::Search => vec![(None, grid.best(line))],
        };
        let result = line.of(grid.endpoint);
        for (level, cell) in cells {
            let (level, status) = match cell {
                Cell::Measured(step, _) => (Some(step.level), "measured"),
                _ => (level, cell.absence()),
            };
            let place = grid.settings(line).iter().map(|it| match it.value.parse::<f64>() {
                Ok(number) if number.is_finite() => it.value.clone(),
                _ => escape_formula(&it.value),
            });
            let own = [
                field(level.filter(|_| study.axis != Axis::None)),
                escape_formula(report.run.endpoint_name(grid.endpoint)),
                status.into(),
                cell.outcome().map_or(String::new(), |it| it.to_string()),
                escape_formula(cell.reason().unwrap_or_default()),
                field(result.capacity.map(|it| it.level)),
                field(result.capacity.map(|it| it.range.0)),
                field(result.capacity.and_then(|it| it.range.1)),
                field(result.knee),
            ];
            let known = cell.group().map(columns).transpose()?.unwrap_or_default();
            let known: std::collections::BTreeMap<_, _> = known.into_iter().collect();
            let figures = figures.iter().map(|name| known.get(name).cloned().unwrap_or_default());
            csv.write_record(place.chain(own).chain(figures))?;
        }
    }
    csv.flush()
}
