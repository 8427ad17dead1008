//! The time in which the full load was offered, less any outage, and the tokens of that time.

use std::collections::BTreeMap;

use common::{Count, Lane, Micros, Span, StageId, StepId, StepLog};

use super::per;
use crate::run::{Part, Phase, Run, Scope};

/// A rate over less time than this is noise.
const MIN_WINDOW: Micros = Micros::from_millis(500);

/// The steady part of one stage.
pub struct Window {
    pub step: StepId,
    pub stage: StageId,
    pub span: Span,
    /// The span less its pauses and outages.
    pub length: Micros,
    /// For each lane that an outage touched: its steady tokens, and those of them left out.
    tokens: BTreeMap<Lane, (f64, f64)>,
}

pub struct Steady {
    pub windows: Vec<Window>,
}

pub fn overlaps(span: Span, others: &[Span]) -> bool {
    others.iter().any(|other| other.overlap(span).length() > Micros::ZERO)
}

/// The time of a step's schedule that lies both in `span` and in one of `others`.
pub fn time_within(step: &StepLog, span: Span, others: &[Span]) -> Micros {
    Micros(others.iter().map(|other| step.clock.unpaused(other.overlap(span)).0).sum())
}

impl Steady {
    pub fn new(run: &Run) -> Self {
        let outages = &run.log().outages;
        // Tokens are known only by interval, so any interval that an outage touches is left out.
        let touched: Vec<_> =
            run.contents.timeline.iter().filter(|each| overlaps(each.span, outages)).collect();
        let dropped =
            Span::union(touched.iter().map(|each| each.span).chain(outages.iter().copied()));
        let mut windows = Vec::new();
        for log in run.load_steps() {
            for (stage, span) in log.clock.steady_spans(&log.step.shape) {
                let span = Span { until: span.until.min(run.end_of(log)), ..span };
                let length = log.clock.unpaused(span) - time_within(log, span, &dropped);
                let step = log.step.id;
                windows.push(Window { step, stage, span, length, tokens: BTreeMap::new() });
            }
        }
        for interval in touched {
            let shared = |window: &Window| window.span.overlap(interval.span).length().0 as f64;
            let steady_time = windows.iter().map(shared).sum();
            for window in &mut windows {
                let share = per(shared(window), steady_time).unwrap_or(0.0);
                window.tokens.entry(interval.lane).or_default().1 +=
                    interval.flow.steady_tokens as f64 * share;
            }
        }
        for (cell, totals) in run.cells(Phase::Measured, Scope::default()) {
            let window =
                windows.iter_mut().find(|each| (each.step, each.stage) == (cell.step, cell.stage));
            if let Some((all, _)) = window.and_then(|window| window.tokens.get_mut(&cell.lane)) {
                *all += totals.tally.counts[Count::SteadyTokens] as f64;
            }
        }
        Self { windows }
    }

    /// `None` when it is too short to give a rate.
    pub fn seconds(&self, scope: Scope) -> Option<f64> {
        let length = self.length(scope);
        (length >= MIN_WINDOW).then(|| length.as_secs_f64())
    }

    pub fn length(&self, scope: Scope) -> Micros {
        Micros(self.windows_in(scope).map(|window| window.length.0).sum())
    }

    pub fn windows_in(&self, scope: Scope) -> impl Iterator<Item = &Window> {
        self.windows.iter().filter(move |window| scope.has_stage(window.step, window.stage))
    }

    /// A part's steady tokens, less its share of those that an outage left out.
    pub fn tokens(&self, part: &Part) -> f64 {
        let stage = part.cell.map(|cell| cell.stage);
        let (all, dropped) = self
            .windows_in(Scope { step: Some(part.step), stage, ..Scope::default() })
            .filter_map(|window| window.tokens.get(&part.lane))
            .fold((0.0, 0.0), |sum, tokens| (sum.0 + tokens.0, sum.1 + tokens.1));
        let kept = 1.0 - per(dropped, all).unwrap_or(0.0).min(1.0);
        part.totals.tally.counts[Count::SteadyTokens] as f64 * kept
    }
}
