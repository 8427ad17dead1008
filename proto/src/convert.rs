//! Results to and from their messages. Reading checks them, since they come from a wire or a disk.

use common::{
    BinKey, Count, EndpointId, Enum, Exact, Lane, MalformedHistogram, Metric, Micros, PieceKey,
    RegionId, RequestTypeId, Span, StageId, StepId,
};

use crate::generated::{Bin, Cell, Errors, Flow, Histogram, Piece, Results, Totals};

/// Far more requests than any run sends, and far from overflow when summed.
const MAX_REQUEST_COUNT: u64 = 1 << 44;

#[derive(Debug, thiserror::Error)]
pub enum Malformed {
    #[error(transparent)]
    Histogram(#[from] MalformedHistogram),
    #[error("malformed results: {0}")]
    Results(&'static str),
}

fn lane(endpoint: u32, region: u32) -> Lane {
    Lane { endpoint: EndpointId(endpoint), region: RegionId(region) }
}

impl From<common::Cell> for Cell {
    fn from(cell: common::Cell) -> Self {
        let common::Cell { step, stage, lane: Lane { endpoint, region }, request_type } = cell;
        Self {
            step: step.0,
            stage: stage.0,
            endpoint: endpoint.0,
            region: region.0,
            request_type: request_type.0,
        }
    }
}

impl From<Cell> for common::Cell {
    fn from(Cell { step, stage, endpoint, region, request_type }: Cell) -> Self {
        Self {
            step: StepId(step),
            stage: StageId(stage),
            lane: lane(endpoint, region),
            request_type: RequestTypeId(request_type),
        }
    }
}

impl From<&common::Totals> for Totals {
    fn from(common::Totals { tally, active, series }: &common::Totals) -> Self {
        let histograms = tally.latencies.iter().filter_map(|(metric, histogram)| {
            let Exact { sum, min, max } = histogram.exact()?;
            let metric = metric.into_usize() as u32;
            Some(Histogram {
                metric,
                v2: histogram.to_v2(),
                sum_us: sum.0,
                min_us: min.0,
                max_us: max.0,
            })
        });
        let errors = tally.errors.iter().map(|(kind, errors)| Errors {
            kind: kind.to_string(),
            count: errors.count,
            messages: errors.messages.clone().into_iter().collect(),
        });
        Self {
            counts: tally.counts.as_slice().to_vec(),
            histograms: histograms.collect(),
            errors: errors.collect(),
            price_error: tally.price_error.clone(),
            unknown_finish_reasons: tally.unknown_finish_reasons.iter().cloned().collect(),
            first_send_us: active.map(|span| span.from.0),
            last_reply_us: active.map_or(0, |span| span.until.0),
            series: (series.0.iter())
                .map(|(key, sums)| Bin {
                    stage: key.stage.0,
                    index: key.index,
                    sums: sums.as_slice().to_vec(),
                })
                .collect(),
        }
    }
}

impl TryFrom<&Totals> for common::Totals {
    type Error = Malformed;

    fn try_from(message: &Totals) -> Result<Self, Malformed> {
        let mut tally =
            common::Tally { price_error: message.price_error.clone(), ..Default::default() };
        for reason in &message.unknown_finish_reasons {
            tally.note_unknown_finish_reason(reason);
        }
        let counts = tally.counts.as_mut_slice().get_mut(..message.counts.len());
        counts.ok_or(Malformed::Results("an unknown count"))?.copy_from_slice(&message.counts);
        if tally.counts.as_slice()[..Count::InputTokens.into_usize()]
            .iter()
            .any(|&n| n > MAX_REQUEST_COUNT)
        {
            return Err(Malformed::Results("an impossible number of requests"));
        }
        for histogram in &message.histograms {
            if histogram.metric as usize >= Metric::LENGTH {
                return Err(Malformed::Results("an unknown metric"));
            }
            let [sum, min, max] =
                [histogram.sum_us, histogram.min_us, histogram.max_us].map(Micros);
            tally.latencies[Metric::from_usize(histogram.metric as usize)] =
                common::Histogram::from_v2(&histogram.v2, Exact { sum, min, max })?;
        }
        for Errors { kind, count, messages } in &message.errors {
            let kind = kind.parse().map_err(|_| Malformed::Results("an unknown kind of error"))?;
            let messages =
                messages.iter().map(|(text, &seen)| (text.clone(), seen.min(*count))).collect();
            tally.errors.insert(kind, common::Errors { count: *count, messages });
        }
        let listed =
            tally.errors.values().fold(0_u64, |sum, errors| sum.saturating_add(errors.count));
        if listed != tally.counts[Count::Failed] {
            return Err(Malformed::Results("the errors do not add up to the failures"));
        }
        let mut series = common::Series::default();
        for Bin { stage, index, sums } in &message.series {
            let mut bin = common::Bin::default();
            let known =
                bin.as_mut_slice().get_mut(..sums.len()).filter(|_| *index <= BinKey::MAX_INDEX);
            known.ok_or(Malformed::Results("an unknown bin of a series"))?.copy_from_slice(sums);
            series.add(BinKey { stage: StageId(*stage), index: *index }, &bin);
        }
        let until = Micros(message.last_reply_us);
        Ok(Self {
            tally,
            series,
            active: message.first_send_us.map(|from| Span { from: Micros(from), until }),
        })
    }
}

impl Flow {
    pub fn new(second: u64, Lane { endpoint, region }: Lane, flow: &common::Flow) -> Self {
        let &common::Flow { due, sent, output_tokens, steady_tokens, busy } = flow;
        Self {
            second,
            endpoint: endpoint.0,
            region: region.0,
            due,
            sent,
            output_tokens,
            steady_tokens,
            busy_us: busy.0,
        }
    }

    pub fn lane(&self) -> Lane {
        lane(self.endpoint, self.region)
    }
}

impl From<&Flow> for common::Flow {
    fn from(&Flow { due, sent, output_tokens, steady_tokens, busy_us, .. }: &Flow) -> Self {
        Self { due, sent, output_tokens, steady_tokens, busy: Micros(busy_us) }
    }
}

impl From<&common::Results> for Results {
    fn from(results: &common::Results) -> Self {
        let pieces = results.pieces.iter().map(|(key, totals)| Piece {
            second: key.second,
            cell: Some(key.cell.into()),
            turn: key.turn,
            context: key.context,
            backend: key.backend.clone(),
            totals: Some(totals.into()),
        });
        let flows =
            results.flows.iter().map(|(&(second, lane), flow)| Flow::new(second, lane, flow));
        Self { pieces: pieces.collect(), flows: flows.collect() }
    }
}

impl TryFrom<&Results> for common::Results {
    type Error = Malformed;

    fn try_from(message: &Results) -> Result<Self, Malformed> {
        let mut results = Self::default();
        for piece in &message.pieces {
            let (Some(cell), Some(totals)) = (piece.cell, &piece.totals) else {
                return Err(Malformed::Results("a piece without its cell or totals"));
            };
            let backend = piece.backend.clone();
            let key = PieceKey {
                second: piece.second,
                cell: cell.into(),
                turn: piece.turn,
                context: piece.context,
                backend,
            };
            if results.pieces.insert(key, totals.try_into()?).is_some() {
                return Err(Malformed::Results("the same piece twice"));
            }
        }
        for flow in &message.flows {
            results.flows.entry((flow.second, flow.lane())).or_default().merge(&flow.into());
        }
        Ok(results)
    }
}
