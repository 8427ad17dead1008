//! One load's measured time, cut into equal slices.

use std::collections::BTreeMap;
use std::rc::Rc;

use common::{Count, Metric, Micros, Span, StageId, StepLog, Tally};
use journal::Interval;
use proto::Record;
use proto::record::Outcome;

pub const SLICES: usize = 40;
/// A steady time shorter than this means that all the requests were sent at once.
const MIN_STEADY: Micros = Micros::from_millis(100);

#[derive(Clone, Default)]
pub struct Slice {
    /// The requests that were due in it.
    pub tally: Tally,
    pub seconds: f64,
    // What was served in it, whenever it was due.
    pub requests_served: f64,
    pub tokens_served: f64,
}

impl Slice {
    pub fn joined(parts: &[Self]) -> Self {
        Self {
            tally: parts.iter().map(|part| &part.tally).sum(),
            seconds: parts.iter().map(|part| part.seconds).sum(),
            requests_served: parts.iter().map(|part| part.requests_served).sum(),
            tokens_served: parts.iter().map(|part| part.tokens_served).sum(),
        }
    }
}

/// The measured time of one step.
pub struct Window {
    logged: StepLog,
    /// In offsets of the step's schedule, which leave out its pauses.
    measured: Span,
    /// In run time.
    end: Micros,
}

impl Window {
    /// `now` is the end of a step that has none yet.
    pub fn new(logged: &StepLog, now: Micros) -> Self {
        let StepLog { step: common::Step { shape, .. }, clock, .. } = logged;
        let warmups = shape.stages.iter().take_while(|stage| stage.warmup).count();
        let from = shape.stage_spans().nth(warmups).unwrap_or_default().from;
        let end = logged.ended.unwrap_or(now);
        let offered_until =
            clock.steady_until.into_iter().chain(clock.stopped_at).fold(end, Ord::min);
        let mut measured = Span { from, until: clock.offset(offered_until).min(shape.duration()) };
        if measured.length() < MIN_STEADY {
            measured.until = clock.offset(end).max(from + MIN_STEADY);
        }
        Self { logged: logged.clone(), measured, end }
    }

    /// An instant of run time, in slices from the first one's start.
    fn position(&self, time: Micros) -> f64 {
        let since = self.logged.clock.offset(time).0 as f64 - self.measured.from.0 as f64;
        since / self.measured.length().0 as f64 * SLICES as f64
    }

    fn empty_slice(&self) -> Slice {
        Slice { seconds: self.measured.length().as_secs_f64() / SLICES as f64, ..Slice::default() }
    }
}

/// Sorts some of a step's requests into slices.
pub struct Slicer {
    window: Rc<Window>,
    /// Only those with something in them, since a run can have thousands of rare request types.
    slices: BTreeMap<usize, Slice>,
}

impl Slicer {
    pub fn new(window: Rc<Window>) -> Self {
        Self { window, slices: BTreeMap::new() }
    }

    pub fn finish(mut self) -> Vec<Slice> {
        let slice = |index| self.slices.remove(&index).unwrap_or_else(|| self.window.empty_slice());
        (0..SLICES).map(slice).collect()
    }

    fn slice(&mut self, index: usize) -> &mut Slice {
        self.slices.entry(index).or_insert_with(|| self.window.empty_slice())
    }

    fn tally_at(&mut self, time: Micros) -> &mut Tally {
        &mut self.slice((self.window.position(time) as usize).min(SLICES - 1)).tally
    }

    /// Shares `amount` evenly over `span`.
    fn spread(&mut self, span: Span, amount: f64, total: fn(&mut Slice) -> &mut f64) {
        let from = self.window.position(span.from);
        let until = self.window.position(span.until).max(from + 1e-6);
        for place in from as usize..(until.ceil() as usize).min(SLICES) {
            let shared = until.min(place as f64 + 1.0) - from.max(place as f64);
            *total(self.slice(place)) += amount * shared / (until - from);
        }
    }

    pub fn add_record(&mut self, stage: StageId, record: &Record) {
        let weight = u64::from(record.weight.max(1));
        let (due, outcome) = (Micros(record.due_us), record.outcome());
        if let (Outcome::Succeeded, Some(e2e_us)) = (outcome, record.e2e_us) {
            let sent = due + Micros(record.send_lag_us);
            // Spread over its whole duration, or users that finish together would look like noise.
            let life = Span { from: sent, until: sent + Micros(e2e_us) };
            let tokens = record.output_tokens as f64;
            self.spread(life, weight as f64, |slice| &mut slice.requests_served);
            self.spread(life, weight as f64 * tokens, |slice| &mut slice.tokens_served);
        }
        if !self.window.logged.step.is_measured(stage) {
            return;
        }
        let tally = self.tally_at(due);
        let mut add = |count, amount: u64| tally.add(count, amount.saturating_mul(weight));
        add(Count::CostPicodollars, record.cost_picodollars.unwrap_or(0));
        add(Count::Good, record.good.into());
        match outcome {
            Outcome::Cancelled => {}
            Outcome::Skipped => add(Count::SkippedAtLimit, 1),
            Outcome::Failed => add(Count::Failed, 1),
            Outcome::Succeeded => {
                add(Count::Succeeded, 1);
                add(Count::OutputTokens, record.output_tokens);
                for (metric, value) in [
                    (Metric::Ttft, record.ttft_us),
                    (Metric::FirstAnswer, record.first_answer_us),
                    (Metric::Tpot, record.tpot_us),
                    (Metric::E2e, record.e2e_us),
                ] {
                    let Some(value) = value else { continue };
                    tally.latencies[metric].record_many(Micros(value), weight);
                }
            }
        }
    }

    /// Records hold no gaps between tokens, so those come from the timeline.
    pub fn add_interval(&mut self, interval: &Interval) {
        let Window { logged, measured, end } = &*self.window;
        let measured = Span { from: logged.clock.run_time(measured.from), until: *end };
        let shared = interval.span.overlap(measured);
        if shared.length() > Micros::ZERO {
            let tally = self.tally_at(shared.from + Micros(shared.length().0 / 2));
            tally.latencies[Metric::Itl].merge(&interval.tally.latencies[Metric::Itl]);
        }
    }
}
