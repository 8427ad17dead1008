//! The live dashboard's layout.

use std::collections::VecDeque;

use common::assessment::Outcome;
use common::{EndpointStatus, Status};
use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect, Size};
use ratatui::style::{Color, Style, Stylize};
use ratatui::symbols::line;
use ratatui::text::{Line, Span};
use ratatui::widgets::{LineGauge, Sparkline, Widget};
use unicode_width::UnicodeWidthStr;

use super::words::{self, WorkerGroup, fit};

const LABEL_COLUMNS: usize = 12;
/// Where gauges and sparklines start.
const CHART_COLUMN: u16 = 44;
const SECONDS_KEPT: usize = 60;
/// The share of the cap from which the spend is a warning.
const NEAR_CAP: f64 = 0.9;

enum Chart {
    Gauge(f64, Color),
    Sparkline(Vec<u64>),
}

#[derive(Default)]
struct Row(Line<'static>, Option<Chart>);

fn row(label: &str, text: impl Into<Span<'static>>) -> Row {
    let label = fit(label, LABEL_COLUMNS - 1);
    let padding = " ".repeat(LABEL_COLUMNS.saturating_sub(label.width()));
    Row(Line::from_iter([label.bold(), padding.into(), text.into()]), None)
}

fn judged(outcome: Option<Outcome>, text: String) -> Span<'static> {
    match outcome {
        Some(Outcome::Met) => text.green(),
        Some(Outcome::Missed) => text.red(),
        _ => text.into(),
    }
}

impl Row {
    fn with(self, chart: Option<Chart>) -> Self {
        Self(self.0, chart)
    }

    fn render(self, area: Rect, buffer: &mut Buffer) {
        let text_columns = CHART_COLUMN.max(self.0.width().min(area.width.into()) as u16 + 1);
        let [_, beside] =
            Layout::horizontal([Constraint::Length(text_columns), Constraint::Fill(1)]).areas(area);
        self.0.render(area, buffer);
        match self.1 {
            Some(Chart::Gauge(share, color)) => LineGauge::default()
                .ratio(if share > 0.0 { share.min(1.0) } else { 0.0 })
                .filled_symbol(line::THICK_HORIZONTAL)
                .filled_style(color)
                .unfilled_style(Style::new().dim())
                .render(beside, buffer),
            Some(Chart::Sparkline(values)) => {
                let latest = &values[values.len().saturating_sub(beside.width.into())..];
                Sparkline::default().data(latest).cyan().render(beside, buffer);
            }
            None => {}
        }
    }
}

/// How much is shown of each part.
#[derive(Clone, Copy)]
struct Detail {
    percentiles: bool,
    regions: usize,
    events: usize,
    steps: usize,
}

/// The first that fits the window is used.
const DETAILS: [Detail; 4] = [
    Detail { percentiles: true, regions: 6, events: 4, steps: 8 },
    Detail { percentiles: true, regions: 2, events: 2, steps: 4 },
    Detail { percentiles: false, regions: 3, events: 2, steps: 3 },
    Detail { percentiles: false, regions: 1, events: 1, steps: 1 },
];

#[derive(Default)]
pub struct Dashboard {
    /// For each second, each endpoint's throughput in hundredths.
    history: VecDeque<Vec<u64>>,
    second: u64,
}

impl Dashboard {
    pub fn observe(&mut self, status: &Status) {
        // Embeddings have no output tokens.
        let throughput =
            |it: &EndpointStatus| (it.output_tokens_per_s.max(it.requests_per_s) * 100.0) as u64;
        let latest: Vec<_> = status.endpoints.iter().map(throughput).collect();
        let has_begun = !self.history.is_empty() || latest.iter().any(|&rate| rate > 0);
        // Rates move on a little after each second, so the middle of one is a calm time to look.
        let second = status.elapsed_s.round() as u64;
        if std::mem::replace(&mut self.second, second) != second && has_begun {
            self.history.push_back(latest);
            self.history.drain(..self.history.len().saturating_sub(SECONDS_KEPT));
        }
    }

    pub fn render(&self, status: &Status, room: Size) -> Buffer {
        let mut rows = Vec::new();
        for detail in DETAILS {
            rows = self.rows(status, detail, usize::from(room.width) - LABEL_COLUMNS);
            if rows.len() <= room.height.into() {
                break;
            }
        }
        let height = rows.len().min(room.height.into()) as u16;
        let mut buffer = Buffer::empty(Rect::new(0, 0, room.width, height));
        for (row, area) in rows.into_iter().zip(buffer.area.rows()) {
            row.render(area, &mut buffer);
        }
        buffer
    }

    fn rows(&self, status: &Status, detail: Detail, columns: usize) -> Vec<Row> {
        let progress = status.progress.map(|share| Chart::Gauge(share, Color::Green));
        let phase = fit(&status.phase, columns);
        let mut rows = vec![row(&words::clock(status.elapsed_s), phase.bold()).with(progress)];
        rows.extend(words::hint(status).map(|hint| row("", hint.yellow())));
        rows.extend(words::spend(status).map(|spend| {
            let share = status.spend_usd.zip(status.max_spend_usd).map(|(spent, cap)| spent / cap);
            let color = if share < Some(NEAR_CAP) { Color::Green } else { Color::Yellow };
            row("cost", spend).with(share.map(|share| Chart::Gauge(share, color)))
        }));
        let gap = || detail.percentiles.then(Row::default);
        for (place, endpoint) in status.endpoints.iter().enumerate() {
            rows.extend(gap());
            rows.push(row(
                "endpoint",
                format!("{}: {}", fit(&endpoint.name, columns / 2), words::outcomes(endpoint)),
            ));
            let error = endpoint.commonest_error.as_ref();
            rows.extend(error.map(|error| row("errors", fit(error, columns).red())));
            rows.extend(endpoint.slo.map(|slo| {
                row("slo", judged(Some(slo), fit(&words::slo(slo, endpoint), columns)))
            }));
            let history = self.history.iter().filter_map(|second| second.get(place).copied());
            let sparkline = Chart::Sparkline(history.collect());
            rows.push(row("throughput", words::throughput(endpoint)).with(Some(sparkline)));
            rows.extend(latencies(endpoint, detail));
        }
        rows.extend(gap());
        let label = |place, label| if place == 0 { label } else { "" };
        let steps = &status.finished_steps;
        for (place, step) in steps[steps.len().saturating_sub(detail.steps)..].iter().enumerate() {
            let text = fit(&words::finished(step, columns / 2), columns);
            rows.push(row(label(place, "steps done"), judged(step.slo, text)));
        }
        for (place, group) in WorkerGroup::by_region(status, detail.regions).iter().enumerate() {
            let text = Span::from(format!("{}: {}", fit(&group.name, 20), group.describe()));
            rows.push(row(
                label(place, "workers"),
                if group.has_lost_one() { text.red() } else { text },
            ));
        }
        let latest = &status.events[status.events.len().saturating_sub(detail.events)..];
        let events = latest.iter().enumerate();
        rows.extend(events.map(|(place, event)| row(label(place, "events"), fit(event, columns))));
        rows
    }
}

fn latencies(endpoint: &EndpointStatus, detail: Detail) -> Vec<Row> {
    let gaps = if endpoint.tokens_in_lumps { "event gap" } else { "itl" };
    let metrics = [("ttft", endpoint.ttft_ms), (gaps, endpoint.itl_ms), ("e2e", endpoint.e2e_ms)]
        .map(|(name, values)| {
            let times = values.map(|it| [it.p50, it.p95, it.p99].map(words::time));
            (name, times.unwrap_or(["-"; 3].map(String::from)))
        });
    if !detail.percentiles {
        return vec![row(
            "p95",
            metrics.map(|(name, [_, p95, _])| format!("{name} {p95}")).join(", "),
        )];
    }
    let columns = |[p50, p95, p99]: [String; 3]| format!("{p50:>8}{p95:>10}{p99:>10}");
    let titles = columns(["p50", "p95", "p99"].map(String::from)) + "    of the last few seconds";
    let values = metrics.map(|(name, times)| row(name, columns(times)));
    [row("", titles.dim())].into_iter().chain(values).collect()
}
