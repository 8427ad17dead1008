//! The time in which one endpoint served a step's measured requests.

use common::{Count, EndpointId, Micros, Span, StageId, StepLog, cells_of, ratio};

use crate::figures::cost::active_span;
use crate::run::{Part, Run, Scope};

pub struct Window<'a> {
    pub logged: &'a StepLog,
    pub endpoint: EndpointId,
    /// From the start of the first stage to the last reply, or to the start of a later stage.
    pub span: Span,
    /// `span`, widened by the time on either side in which none of our requests was in flight.
    pub quiet: Span,
    /// The part of `span` before the drain.
    pub loaded: Span,
    /// The load was the same throughout.
    pub is_level: bool,
    /// The mean time that a request was in flight.
    pub reply: Micros,
}

impl<'a> Window<'a> {
    /// `None` unless `parts` are all of one endpoint's requests in some stages of one step. A
    /// server's counters do not tell request types or regions apart.
    pub fn of(run: &'a Run, scope: Scope, parts: &[Part]) -> Option<Self> {
        let (step, endpoint) = parts.first().map(|part| (part.step, part.lane.endpoint))?;
        let is_whole = scope.is_whole_lanes()
            && scope.region.is_none()
            && parts.iter().all(|part| (part.step, part.lane.endpoint) == (step, endpoint));
        let logged = run.step(step).filter(|logged| is_whole && logged.step.is_load())?;
        let (shape, clock) = (&logged.step.shape, &logged.clock);
        let stages = || parts.iter().filter_map(|part| part.cell).map(|cell| cell.stage);
        let (first, last) = (stages().min()?, stages().max()?);
        let offsets = |stage: StageId| shape.stage_spans().nth(stage.index());
        let (from, scheduled_end) =
            (clock.run_time(offsets(first)?.from), clock.run_time(offsets(last)?.until));
        let last_reply = active_span(parts).until;
        let is_last = cells_of(&run.contents.state.cells, step).all(|(cell, _)| cell.stage <= last);
        let until = if is_last { last_reply } else { last_reply.min(scheduled_end) };

        let steps = &run.log().steps;
        let before = step.index().checked_sub(1).map_or(Micros::ZERO, |it| run.end_of(&steps[it]));
        let after = steps.get(step.index() + 1).map_or(Micros::NEVER, |next| next.clock.start);
        let quiet = Span {
            from: if first == StageId(0) { before.min(from) } else { from },
            until: if is_last { after.max(until) } else { until },
        };
        let stage = &shape.stages[first];
        let tallies = || parts.iter().map(|part| &part.totals.tally);
        let busy = tallies().map(|it| it.counts[Count::BusyMicros]).fold(0, u64::saturating_add);
        Some(Self {
            logged,
            endpoint,
            span: Span { from, until },
            quiet,
            loaded: Span { from, until: until.min(scheduled_end).min(clock.offered_until()) },
            is_level: first == last && stage.from == stage.to,
            reply: Micros(busy / tallies().map(|it| it.sent()).sum::<u64>().max(1)),
        })
    }

    pub fn seconds(&self, span: Span) -> f64 {
        self.logged.clock.unpaused(span).as_secs_f64()
    }

    /// About how many tokens we had the endpoint generate in `span`, measured or not.
    pub fn our_tokens(&self, run: &Run) -> f64 {
        let cells = cells_of(&run.contents.state.cells, self.logged.step.id);
        let own = cells.filter(|(cell, _)| cell.lane.endpoint == self.endpoint);
        let inside = own.filter_map(|(_, totals)| {
            let (active, counts) = (totals.active?, &totals.tally.counts);
            let share = ratio(active.overlap(self.span).length().0, active.length().0)?;
            Some(
                share
                    * (counts[Count::OutputTokens] as f64
                        + counts[Count::WastedOutputTokens] as f64),
            )
        });
        inside.sum()
    }
}
