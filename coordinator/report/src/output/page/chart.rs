//! A chart as data, which `chart.js` draws.

use common::assessment::Outcome;
use serde::{Serialize, Serializer};

use crate::text::{plain, shorten};

const MAX_NAME: usize = 48;
const MAX_NOTE: usize = 300;
/// Any further series start hidden, and a click on the legend shows them.
pub const MAX_SHOWN: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    Number,
    Milliseconds,
    Dollars,
    Share,
    /// Milliseconds of run time. Charts along it zoom together.
    RunTime,
    /// A percentile as its number of nines: 1 is p90, and 2 is p99.
    Nines,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Style {
    Line,
    Dashed,
    Dotted,
    /// A line through a few marked points.
    Steps,
    /// A few marked points.
    Marks,
    /// A cloud of many points.
    Dots,
    /// Part of a stacked bar for each of the chart's categories.
    Bar,
    /// A broad, pale line behind the others.
    Highlight,
    /// The area under a line, tinted.
    Region,
    /// The cells of a heat map.
    Cells,
}

#[derive(Clone, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Color {
    /// That of the thing with this name, which is the same on every chart of a page. A run's only
    /// endpoint has the empty name.
    Of(String),
    /// A place on a scale from 0 to 1, for things that have an order, such as a sweep's steps.
    Ranked(f32),
    Good,
    Doubt,
    Bad,
    Neutral,
}

/// Single precision halves the page's size, and is more than a chart can show.
#[derive(Clone, Default, PartialEq, Serialize)]
pub struct Point {
    x: f32,
    y: Option<f32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<f32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    outcome: Option<Outcome>,
    #[serde(skip_serializing_if = "Option::is_none")]
    label: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    notes: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    range: Option<[f32; 2]>,
}

impl From<(f64, Option<f64>)> for Point {
    fn from((x, y): (f64, Option<f64>)) -> Self {
        Self::new(x, y)
    }
}

impl Point {
    pub fn new(x: f64, y: Option<f64>) -> Self {
        Self { x: x as f32, y: y.filter(|y| y.is_finite()).map(|y| y as f32), ..Self::default() }
    }

    /// A cell of a heat map. One with no value is drawn empty.
    pub fn cell(column: usize, row: usize, value: Option<f64>) -> Self {
        Self { value: value.map(|it| it as f32), ..Self::new(column as f64, Some(row as f64)) }
    }

    /// A miss is drawn as a cross, and a point in doubt is hollow.
    pub fn judged(self, outcome: Option<Outcome>) -> Self {
        Self { outcome, ..self }
    }

    /// A few words that are always shown: beside a point, or in place of a cell's value.
    pub fn labelled(self, label: &str) -> Self {
        Self { label: Some(name(label)).filter(|it| !it.is_empty()), ..self }
    }

    /// Adds a line that is shown under the pointer.
    pub fn noted(mut self, text: &str) -> Self {
        self.notes.extend((!text.is_empty()).then(|| note(text)));
        self
    }

    /// The interval of `y`.
    pub fn within(self, range: [f64; 2]) -> Self {
        let is_finite = range.iter().all(|end| end.is_finite());
        Self { range: is_finite.then(|| range.map(|end| end as f32)), ..self }
    }
}

/// Most points are only a place, and a pair is the shortest way to write one.
fn compact<S: Serializer>(points: &[Point], serializer: S) -> Result<S::Ok, S::Error> {
    #[derive(Serialize)]
    #[serde(untagged)]
    enum Written<'a> {
        Pair(f32, Option<f32>),
        Whole(&'a Point),
    }
    serializer.collect_seq(points.iter().map(|point| {
        let Point { x, y, .. } = *point;
        let is_bare = *point == Point { x, y, ..Point::default() };
        if is_bare { Written::Pair(x, y) } else { Written::Whole(point) }
    }))
}

#[derive(Serialize)]
pub struct Series {
    name: String,
    style: Style,
    color: Color,
    is_hidden: bool,
    #[serde(serialize_with = "compact")]
    points: Vec<Point>,
}

impl Series {
    /// Takes the colour of `thing`, in place of one of its own.
    pub fn of(&mut self, thing: &str) -> &mut Self {
        self.colored(Color::Of(note(thing)))
    }

    pub fn colored(&mut self, color: Color) -> &mut Self {
        self.color = color;
        self
    }

    /// It is shown on request.
    pub fn hidden(&mut self) -> &mut Self {
        self.is_hidden = true;
        self
    }

    pub fn shown_if(&mut self, is_shown: bool) -> &mut Self {
        if is_shown { self } else { self.hidden() }
    }
}

#[derive(Serialize)]
struct Axis {
    unit: Unit,
    name: String,
    is_log: bool,
    /// With any, a value along the axis is an index into them.
    categories: Vec<String>,
    /// Values that it spans besides those of its own chart.
    reaches: Vec<f32>,
}

impl Axis {
    fn new(unit: Unit, title: &str) -> Self {
        Self { unit, name: name(title), is_log: false, categories: Vec::new(), reaches: Vec::new() }
    }

    fn of_categories((title, categories): (&str, Vec<String>)) -> Self {
        let categories = categories.iter().map(|it| name(it)).collect();
        Self { categories, ..Self::new(Unit::Number, title) }
    }
}

#[derive(Clone, Copy, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Size {
    Small,
    Usual,
    Wide,
}

/// Why a span of the x axis is shaded.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Shade {
    /// A step or a stage, which is named above the chart.
    Step,
    Unmeasured,
    Trouble,
}

#[derive(Serialize)]
pub struct Chart {
    pub title: String,
    pub caption: String,
    pub size: Size,
    x: Axis,
    y: Axis,
    /// The categories of `x` run down the page.
    is_flipped: bool,
    has_legend: bool,
    /// A heat map's unit, and the ends of its scale if they are not its own least and most.
    heat: Option<(Unit, Option<[f64; 2]>)>,
    series: Vec<Series>,
    /// Lines across the x axis.
    marks: Vec<(f64, String)>,
    x_limits: Vec<(f64, String)>,
    y_limits: Vec<(f64, String)>,
    shaded: Vec<(f64, f64, String, Shade)>,
}

fn name(text: &str) -> String {
    shorten(&plain(text), MAX_NAME)
}

fn note(text: &str) -> String {
    shorten(&plain(text), MAX_NOTE)
}

impl Chart {
    pub fn new(title: &str, (x, x_name): (Unit, &str), y: Unit) -> Self {
        Self {
            title: note(title),
            caption: String::new(),
            size: Size::Usual,
            x: Axis::new(x, x_name),
            y: Axis::new(y, ""),
            is_flipped: false,
            has_legend: true,
            heat: None,
            series: Vec::new(),
            marks: Vec::new(),
            x_limits: Vec::new(),
            y_limits: Vec::new(),
            shaded: Vec::new(),
        }
    }

    /// Each axis is its name and its categories. The first row is at the top.
    pub fn heat_map(
        title: &str,
        columns: (&str, Vec<String>),
        rows: (&str, Vec<String>),
        unit: Unit,
    ) -> Self {
        let (x, y) = (Axis::of_categories(columns), Axis::of_categories(rows));
        let mut chart =
            Self { x, y, heat: Some((unit, None)), ..Self::new(title, (unit, ""), unit) };
        chart.add(title, Style::Cells, [] as [Point; 0]).colored(Color::Neutral);
        chart
    }

    pub fn cell(&mut self, cell: Point) {
        self.series[0].points.push(cell);
    }

    /// Fixes a heat map's scale, so that several can share one.
    pub fn scaled_to(self, least: f64, most: f64) -> Self {
        Self { heat: self.heat.map(|(unit, _)| (unit, Some([least, most]))), ..self }
    }

    /// Adds a sentence under the chart.
    pub fn explained(mut self, sentence: &str) -> Self {
        self.caption = format!("{} {}", self.caption, plain(sentence)).trim().into();
        self
    }

    pub fn y_named(mut self, title: &str) -> Self {
        self.y.name = name(title);
        self
    }

    /// Gives small multiples the same y axis.
    pub fn on_one_scale(mut charts: Vec<Self>) -> Vec<Self> {
        let points = charts.iter().flat_map(|chart| &chart.series).flat_map(|it| &it.points);
        let values = points.filter_map(|point| point.y);
        let ends = values.clone().reduce(f32::min).into_iter().chain(values.reduce(f32::max));
        let ends = Vec::from_iter(ends);
        charts.iter_mut().for_each(|chart| chart.y.reaches.clone_from(&ends));
        charts
    }

    /// For small multiples.
    pub fn small(self) -> Self {
        Self { size: Size::Small, ..self }
    }

    /// For a chart whose rows already name its series.
    pub fn without_legend(self) -> Self {
        Self { has_legend: false, ..self }
    }

    pub fn wide(self) -> Self {
        Self { size: Size::Wide, ..self }
    }

    /// Makes the axis logarithmic, if its values span enough to need it.
    pub fn log_x(mut self) -> Self {
        self.x.is_log = true;
        self
    }

    /// As [`Self::log_x`].
    pub fn log_y(mut self) -> Self {
        self.y.is_log = true;
        self
    }

    /// Makes the x axis a row of names.
    pub fn along(mut self, categories: Vec<String>) -> Self {
        self.x.categories = Axis::of_categories(("", categories)).categories;
        self
    }

    /// Adds a row, whose points have its index as their `x`.
    pub fn add_category(&mut self, label: &str) {
        self.is_flipped = true;
        self.x.categories.push(name(label));
    }

    /// The series has the colour of the thing that `label` names. One with no value is left out.
    pub fn add(
        &mut self,
        label: &str,
        style: Style,
        points: impl IntoIterator<Item = impl Into<Point>>,
    ) -> &mut Series {
        let (color, points) =
            (Color::Of(note(label)), points.into_iter().map(Into::into).collect());
        self.series.push(Series { name: name(label), style, color, is_hidden: false, points });
        self.series.last_mut().expect("one was just added")
    }

    /// A series in a warning's colour, left out if it is zero throughout.
    pub fn add_errors(&mut self, label: &str, mut points: Vec<(f64, Option<f64>)>) -> &mut Series {
        if !points.iter().any(|(_, y)| y.is_some_and(|y| y > 0.0)) {
            points.clear();
        }
        self.add(label, Style::Line, points).colored(Color::Bad)
    }

    pub fn mark(&mut self, x: f64, text: &str) {
        self.marks.push((x, note(text)));
    }

    pub fn limit(&mut self, y: f64, label: &str) {
        self.y_limits.push((y, name(label)));
    }

    pub fn limit_x(&mut self, x: f64, label: &str) {
        self.x_limits.push((x, name(label)));
    }

    pub fn shade(&mut self, from: f64, until: f64, label: &str, shade: Shade) {
        self.shaded.push((from, until, name(label), shade));
    }

    /// `None` if there is nothing to draw.
    pub(super) fn finish(mut self) -> Option<Self> {
        let has_value = |series: &Series| match series.style {
            Style::Cells => series.points.iter().any(|it| it.value.is_some() || it.label.is_some()),
            _ => series.points.iter().any(|point| point.y.is_some()),
        };
        self.series.retain(has_value);
        // A stack needs all its parts, and a failure must not hide.
        let lines = self.series.iter_mut().filter(|it| {
            let is_line = !matches!(
                it.style,
                Style::Bar | Style::Marks | Style::Highlight | Style::Region | Style::Cells
            );
            is_line && !it.is_hidden && it.color != Color::Bad
        });
        lines.skip(MAX_SHOWN).for_each(|series| series.is_hidden = true);
        if self.series.iter().all(|series| series.is_hidden) {
            self.series.first_mut()?.is_hidden = false;
        }
        Some(self)
    }

    /// JSON that cannot end the `script` element that holds it.
    pub(super) fn json(&self) -> String {
        serde_json::to_string(self).expect("every key is a string").replace('<', "\\u003c")
    }
}
