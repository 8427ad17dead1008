//! A chart as data, which `page.js` draws.

use serde::Serialize;

use crate::text::{plain, shorten};

const MAX_NAME: usize = 40;
const MAX_NOTE: usize = 120;

#[derive(Clone, Copy, PartialEq, Serialize)]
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
    /// A line through a few marked points.
    Steps,
    Dots,
    /// Part of a stacked bar for each of the chart's categories.
    Bar,
}

#[derive(Serialize)]
pub struct Chart {
    pub title: String,
    x: Unit,
    x_name: &'static str,
    y: Unit,
    categories: Vec<String>,
    series: Vec<Series>,
    /// Vertical lines.
    marks: Vec<(f64, String)>,
    /// Horizontal lines.
    limits: Vec<(f64, String)>,
    shaded: Vec<(f64, f64, &'static str)>,
}

#[derive(Serialize)]
struct Series {
    name: String,
    style: Style,
    is_error: bool,
    /// Single precision halves the page's size, and is more than a chart can show.
    points: Vec<(f32, Option<f32>)>,
}

fn name(text: &str) -> String {
    shorten(&plain(text), MAX_NAME)
}

impl Chart {
    pub fn new(title: &str, (x, x_name): (Unit, &'static str), y: Unit) -> Self {
        let (categories, series, marks, limits, shaded) = Default::default();
        Self { title: plain(title), x, x_name, y, categories, series, marks, limits, shaded }
    }

    /// Leaves out a series that has no value.
    pub fn add(
        &mut self,
        label: &str,
        style: Style,
        points: impl IntoIterator<Item = (f64, Option<f64>)>,
    ) {
        let points: Vec<_> =
            points.into_iter().map(|(x, y)| (x as f32, y.map(|y| y as f32))).collect();
        if points.iter().any(|(_, y)| y.is_some()) {
            self.series.push(Series { name: name(label), style, is_error: false, points });
        }
    }

    /// A series in a warning's colour, left out if it is zero throughout.
    pub fn add_errors(&mut self, label: &str, points: Vec<(f64, Option<f64>)>) {
        if points.iter().any(|(_, y)| y.is_some_and(|y| y > 0.0)) {
            self.add(label, Style::Line, points);
            self.series.last_mut().into_iter().for_each(|series| series.is_error = true);
        }
    }

    pub fn add_category(&mut self, label: &str) {
        self.categories.push(name(label));
    }

    pub fn mark(&mut self, x: f64, note: &str) {
        self.marks.push((x, shorten(&plain(note), MAX_NOTE)));
    }

    pub fn limit(&mut self, y: f64, label: &str) {
        self.limits.push((y, name(label)));
    }

    pub fn shade(&mut self, from: f64, until: f64, label: &'static str) {
        self.shaded.push((from, until, label));
    }

    /// `None` if there is nothing to draw.
    pub fn finish(self) -> Option<Self> {
        (!self.series.is_empty()).then_some(self)
    }

    /// JSON that cannot end the `script` element that holds it.
    pub fn json(&self) -> String {
        serde_json::to_string(self).expect("every key is a string").replace('<', "\\u003c")
    }
}
