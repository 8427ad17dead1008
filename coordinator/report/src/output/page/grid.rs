//! A grid's section of the page: heat maps, small multiples and tables.

use common::assessment::Outcome;
use common::plan::Setting;
use common::{Metric, Share};
use maud::{Markup, html};

use super::chart::{Chart, Point, Style, Unit};
use super::layout::{self, charts, folded, remark, tables};
use super::limits::Limits;
use crate::Report;
use crate::figures::{Group, percentile_ms};
use crate::line::Line;
use crate::output::grid::{Cell, Grid, keys, values};
use crate::study::{StudyKind, round_level};

/// More panels than this are slow to draw and to read, and the heat maps hold the same figures.
const MAX_PANELS: usize = 12;
/// Taller heat maps fill the page, so only the first two are shown unasked.
const MAX_ROWS_OF_ALL_MAPS: usize = 12;
/// With more columns than this, a heat map takes the page's whole width.
const NARROW_COLUMNS: usize = 7;

type Reading = dyn Fn(&Group) -> Option<f64>;

struct Figure {
    title: String,
    unit: Unit,
    of: Box<Reading>,
    /// The latency and percentile that it is, for the SLO's line.
    latency: Option<(Metric, Share)>,
}

impl Figure {
    fn new(title: &str, unit: Unit, of: impl Fn(&Group) -> Option<f64> + 'static) -> Self {
        Self { title: title.into(), unit, of: Box::new(of), latency: None }
    }

    fn latency(grid: Grid, (name, metric): (&str, Metric)) -> Self {
        let share = Limits::of_plans(grid.report.plan().variants()).main_percentile(metric);
        let title = format!("{name}, p{}", share.as_percent());
        let of = move |group: &Group| percentile_ms(&group.tally, metric, share);
        Self { latency: Some((metric, share)), ..Self::new(&title, Unit::Milliseconds, of) }
    }

    fn value(&self, cell: Cell) -> Option<f64> {
        cell.group().filter(|group| group.requests.succeeded > 0).and_then(&self.of)
    }
}

/// Throughput and the first latency come first. A figure that no cell has is left out.
fn figures(grid: Grid) -> Vec<Figure> {
    let ((name, rate), first) = (grid.throughput(), grid.first_latency());
    let mut all = vec![Figure::new(name, Unit::Number, rate), Figure::latency(grid, first)];
    all.push(Figure::new("Tokens a second for each user", Unit::Number, |it| {
        it.per_user_tokens_per_s
    }));
    all.extend(
        (first.1 != Metric::E2e).then(|| Figure::latency(grid, ("Whole reply", Metric::E2e))),
    );
    let cost = |it: &Group| it.cost_per_million_tokens_usd.output;
    all.push(Figure::new("Cost of a million output tokens", Unit::Dollars, cost));
    let groups =
        || grid.study.steps.iter().map(|step| &step.by_endpoint.0[grid.endpoint.index()].1);
    all.retain(|figure| groups().any(|group| (figure.of)(group).is_some()));
    all
}

fn heat_cell(column: usize, row: usize, cell: Cell, value: Option<f64>) -> Point {
    let label = if value.is_some() { "" } else { cell.absence() };
    let point = Point::cell(column, row, value).judged(cell.outcome()).labelled(label);
    point.noted(cell.reason().unwrap_or_default())
}

fn sized(chart: Chart, columns: usize) -> Chart {
    if columns > NARROW_COLUMNS { chart.wide() } else { chart }
}

/// Each variant is a row, and each load a column.
fn by_load(grid: Grid, figure: &Figure) -> Chart {
    let (lines, levels) = (&grid.study.lines, &grid.study.levels);
    let columns = levels.iter().map(|&level| round_level(level).to_string()).collect();
    let rows = lines.iter().map(|line| values(grid.settings(line))).collect();
    let (title, row_name) = (grid.titled(&figure.title), keys(grid.settings(&lines[0])));
    let mut chart =
        Chart::heat_map(&title, (&grid.unit(), columns), (&row_name, rows), figure.unit);
    for (row, line) in lines.iter().enumerate() {
        for (column, &level) in levels.iter().enumerate() {
            let cell = grid.cell(line, level);
            chart.cell(heat_cell(column, row, cell, figure.value(cell)));
        }
    }
    sized(chart, levels.len())
}

fn split(settings: &[Setting]) -> (&[Setting], &[Setting]) {
    settings.split_at(settings.len() - 1)
}

/// The variants that differ only in their last setting.
fn families<'a>(grid: Grid<'a>) -> Vec<&'a [Line]> {
    let rest = |line: &Line| split(grid.settings(line)).0;
    grid.study.lines.chunk_by(|one, next| rest(one) == rest(next)).collect()
}

/// One cell for each variant. The last setting goes across, and the others down.
fn by_variant(grid: Grid, title: &str, unit: Unit, value: impl Fn(&Line) -> Option<f64>) -> Chart {
    let (families, title) = (families(grid), grid.titled(title));
    let (down, across) = split(grid.settings(&grid.study.lines[0]));
    let parts = |line: &Line| split(grid.settings(line));
    let columns = Vec::from_iter(families[0].iter().map(|line| values(parts(line).1)));
    if down.is_empty() {
        let mut chart = Chart::new(&title, (Unit::Number, &keys(across)), unit);
        columns.iter().for_each(|name| chart.add_category(name));
        let bars = families[0].iter().zip(0..).map(|(line, place)| {
            let (cell, value) = (grid.best(line), value(line));
            // A bar has no marker, so its label says what one would.
            let label = match cell.outcome() {
                Some(Outcome::Missed) => "✕ missed the SLO",
                _ if value.is_none() => cell.absence(),
                Some(Outcome::Undecided) => "in doubt",
                _ => "",
            };
            let point = Point::new(f64::from(place), value.or(Some(0.0))).labelled(label);
            point.noted(cell.reason().unwrap_or_default())
        });
        chart.add(&title, Style::Bar, bars).of(&grid.label());
        return chart;
    }
    let rows = families.iter().map(|family| values(parts(&family[0]).0)).collect();
    let mut chart = Chart::heat_map(&title, (&keys(across), columns), (&keys(down), rows), unit);
    for (row, family) in families.iter().enumerate() {
        for (column, line) in family.iter().enumerate() {
            chart.cell(heat_cell(column, row, grid.best(line), value(line)));
        }
    }
    sized(chart, families[0].len())
}

fn overview(grid: Grid, figures: &[Figure]) -> Vec<Chart> {
    if grid.has_columns() {
        return figures.iter().map(|figure| by_load(grid, figure)).collect();
    }
    let capacity = (grid.study.kind == StudyKind::Search).then(|| {
        let of = |line: &Line| Some(line.capacity(grid.endpoint)?.level);
        by_variant(grid, &format!("Capacity, in {}", grid.unit()), Unit::Number, of)
    });
    let of_figure = |figure: &Figure| {
        let title = figure.title.clone() + &grid.best_in_words().replace("its ", "");
        by_variant(grid, &title, figure.unit, |line| figure.value(grid.best(line)))
    };
    capacity.into_iter().chain(figures.iter().map(of_figure)).collect()
}

/// A figure against the load, with a line for each value of the last setting.
fn panel(grid: Grid, figure: &Figure, family: &[Line], is_small: bool) -> Chart {
    let named = |it: &Setting| format!("{}={}", it.key, it.value);
    let shared = Vec::from_iter(split(grid.settings(&family[0])).0.iter().map(named)).join(", ");
    let title = if shared.is_empty() { grid.titled(&figure.title) } else { shared };
    let mut chart = Chart::new(&title, (Unit::Number, &grid.unit()), figure.unit).log_x();
    for line in family {
        let mut cells = Vec::from_iter(grid.measured_cells(line));
        cells.sort_by(|(one, _), (other, _)| one.total_cmp(other));
        let points = cells.into_iter().map(|(level, cell)| {
            let point = Point::new(level, figure.value(cell)).judged(cell.outcome());
            point.noted(cell.reason().unwrap_or_default())
        });
        chart.add(&named(&split(grid.settings(line)).1[0]), Style::Steps, points);
    }
    if let Some((metric, share)) = figure.latency {
        let plans = family.iter().map(|line| grid.report.run.variant(line.id));
        chart = chart.log_y();
        Limits::of_plans(plans).draw(&mut chart, metric, Some(share));
    }
    if is_small { chart.small() } else { chart }
}

fn curves(grid: Grid, figures: &[Figure]) -> Markup {
    let families = families(grid);
    if grid.study.kind == StudyKind::Sweep && !grid.has_columns() {
        return html! {};
    }
    if let [only] = families[..] {
        return charts(figures.iter().take(2).map(|figure| panel(grid, figure, only, false)));
    }
    let shown = &families[..families.len().min(MAX_PANELS)];
    let rest = (families.len() > MAX_PANELS).then(|| {
        format!(
            "These are the first {MAX_PANELS} of {} panels. grid.csv has every cell.",
            families.len()
        )
    });
    html! {
        @for figure in figures.iter().take(2) {
            h3.endpoint { (grid.titled(&figure.title)) }
            (charts(Chart::on_one_scale(shown.iter().map(|it| panel(grid, figure, it, true)).collect())))
        }
        (remark(&rest.unwrap_or_default()))
    }
}

pub fn section(report: &Report) -> Markup {
    let of_endpoint = |grid: Grid| {
        let figures = figures(grid);
        let mut maps = overview(grid, &figures);
        let is_tall = grid.has_columns() && grid.study.lines.len() > MAX_ROWS_OF_ALL_MAPS;
        let others = if is_tall { maps.split_off(maps.len().min(2)) } else { Vec::new() };
        html! {
            (tables(grid.variants()))
            (charts(maps))
            (folded(&grid.titled("More heat maps"), charts(others)))
            (curves(grid, &figures))
            (tables(grid.skips()))
            (folded(&grid.titled("The cells as tables"), tables(grid.matrices())))
        }
    };
    layout::section("Grid", &Vec::from_iter(Grid::all(report).map(of_endpoint)))
}
