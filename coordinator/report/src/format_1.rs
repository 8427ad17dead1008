//! Journals of format 1 have no series. Their steady work is read from the timeline instead.

use common::{Cell, Count, Micros, Totals, cells_of, ratio};
use journal::Contents;

pub fn add_steady_work(Contents { state, timeline, slices, .. }: &mut Contents) {
    if timeline.iter().all(|interval| interval.flow.steady_tokens == 0) {
        return;
    }
    for logged in state.log.steps.iter().filter(|logged| logged.step.is_load()) {
        let spans = logged.clock.steady_spans(&logged.step.shape);
        for steady in &spans {
            let is_of_stage =
                |cell: &Cell| (cell.step, cell.stage) == (logged.step.id, steady.stage);
            for &lane in &logged.step.lanes {
                let cells = state
                    .cells
                    .iter_mut()
                    .filter(|(cell, _)| is_of_stage(cell) && cell.lane == lane);
                let cells: Vec<_> = cells.map(|(_, totals)| totals).collect();
                let lane_tokens = cells.iter().map(|it| it.tally.counts[Count::SteadyTokens]).sum();
                for totals in cells {
                    let counts = totals.tally.counts;
                    let share = ratio(counts[Count::SteadyTokens], lane_tokens).unwrap_or(0.0);
                    let requests_per_token =
                        ratio(counts[Count::Succeeded], counts[Count::OutputTokens]);
                    for interval in timeline.iter().filter(|interval| interval.lane == lane) {
                        // Two stages that share an interval share its tokens by their time in it.
                        let own = interval.span.overlap(steady.span);
                        if own.length() == Micros::ZERO {
                            continue;
                        }
                        let steady_time =
                            spans.iter().map(|it| it.span.overlap(interval.span).length().0).sum();
                        let tokens = interval.flow.steady_tokens as f64 * share;
                        let work = [tokens * requests_per_token.unwrap_or(0.0), tokens];
                        let done_by =
                            |time: Micros| ratio((time - own.from).0, steady_time).unwrap_or(0.0);
                        totals.series.add_work(steady, own, work, done_by);
                    }
                }
            }
        }
    }
    for (key, slice) in slices {
        let cells = cells_of(&state.cells, key.step).filter(|(cell, _)| cell.lane == key.lane);
        let lane: Totals = cells.map(|(_, totals)| totals).sum();
        let tokens = |totals: &Totals| totals.tally.counts[Count::SteadyTokens];
        let Some(share) = ratio(tokens(slice), tokens(&lane)).filter(|_| slice.series.0.is_empty())
        else {
            continue;
        };
        for (key, bin) in lane.series.0 {
            slice.series.add(key, &bin.map(|_, amount| (amount as f64 * share) as u64));
        }
    }
}
