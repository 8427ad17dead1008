//! One seeded schedule of jobs for each step.

mod arrivals;
mod mix;
mod sources;

use std::sync::Arc;

use common::plan::{Distribution, Pacing};
use common::random::{Key, Stream};
use common::{BASELINE_REQUESTS, Micros, PROBE_TOKENS, Purpose, RequestTypeId, Step};
use proto::{Job, Synthetic, Turn, turn};

use self::arrivals::DueTimes;
pub use self::arrivals::{RateCurve, gap_shape};
pub use self::sources::{Order, Sources};
use crate::Error;
use crate::sampler::{Sampler, Sampling};
use crate::trace::Replay;
use crate::turn::turn_of;

/// The length of a probe whose step names none.
const DEFAULT_PROBE_INPUT_TOKENS: u32 = 32;

/// The jobs of one step, in order. Nothing follows an error.
pub struct Jobs {
    sources: Arc<Sources>,
    key: Key,
    input_tokens: Option<u32>,
    next_index: u64,
    walk: Walk,
    pub(crate) sampling: Sampling,
}

enum Walk {
    Probe(Vec<RequestTypeId>),
    Baseline,
    Arrivals(DueTimes),
    Users { think_time: Distribution },
    Trace(TraceWalk),
    Ended,
}

struct TraceWalk {
    replay: Replay,
    speed: f64,
    until: Micros,
    rows_read: u64,
    /// By request type: the rows so far that name it.
    named: Vec<u64>,
}

impl TraceWalk {
    /// Reads up to row `order.index`, and fills the order in from it.
    fn advance(&mut self, order: &mut Order) -> Result<Option<Micros>, Error> {
        while let Some(row) = self.replay.next_row()? {
            let named = row.request_type.map(|request_type| {
                self.named[request_type.index()] += 1;
                (request_type, self.named[request_type.index()] - 1)
            });
            self.rows_read += 1;
            if self.rows_read > order.index {
                if let Some(named) = named {
                    (order.request_type, order.ordinal) = named;
                }
                let due = Micros((row.time_us as f64 / self.speed).round() as u64);
                order.trace_row = Some(row);
                return Ok((due < self.until).then_some(due));
            }
        }
        Ok(None)
    }
}

impl Jobs {
    pub(crate) fn new(sources: Arc<Sources>, step: &Step, from_index: u64) -> Self {
        let key = Key::of_step(&sources.plan, step.id);
        let walk = match (&step.purpose, &step.shape.pacing) {
            (Purpose::Probe { request_types }, _) => Walk::Probe(request_types.clone()),
            (Purpose::Baseline, _) => Walk::Baseline,
            (_, Pacing::Arrivals { process, .. }) => {
                Walk::Arrivals(DueTimes::new(&step.shape, *process, key.stream(Stream::Arrivals)))
            }
            (_, Pacing::Users { think_time, .. }) => Walk::Users { think_time: *think_time },
            (_, Pacing::Trace { trace, .. }) => {
                sources.trace.as_ref().map_or(Walk::Ended, |rows| {
                    Walk::Trace(TraceWalk {
                        replay: rows.replay(),
                        speed: trace.speed,
                        until: step.shape.duration(),
                        rows_read: 0,
                        named: vec![0; sources.plan.requests.len()],
                    })
                })
            }
        };
        Self {
            sources,
            key,
            input_tokens: step.input_tokens,
            next_index: from_index,
            walk,
            sampling: Sampling::Random,
        }
    }

    fn job(&mut self, index: u64) -> Result<Option<Job>, Error> {
        let (request_type, ordinal) = self.sources.mix.choose(self.key.stream(Stream::Mix), index);
        let mut order = Order {
            index,
            request_type,
            ordinal,
            input_tokens: self.input_tokens,
            trace_row: None,
        };
        let mut sampler = Sampler::new(self.key.stream(Stream::Job).with(index), self.sampling);
        let mut job = Job { index, ..Job::default() };
        match &mut self.walk {
            Walk::Ended => return Ok(None),
            Walk::Probe(request_types) => {
                let turns = vec![probe_turn(self.input_tokens)];
                let request_type = request_types.get(index as usize);
                return Ok(request_type.map(|&request_type| Job {
                    request_type: request_type.0,
                    turns,
                    ..job
                }));
            }
            Walk::Baseline => {
                let types = self.sources.plan.requests.len() as u64;
                (order.request_type, order.ordinal) =
                    (RequestTypeId::from_index((index % types) as usize), index / types);
                if order.ordinal >= BASELINE_REQUESTS {
                    return Ok(None);
                }
                // Five random lengths would put their own spread into every slowdown.
                if self.sampling == Sampling::Random {
                    sampler =
                        Sampler::new(self.key.stream(Stream::Job).with(index), Sampling::Mean);
                }
                let trace = self.sources.trace.as_ref();
                order.trace_row =
                    trace.and_then(|trace| trace.sample(order.request_type, order.ordinal));
            }
            Walk::Users { think_time } => job.think_us = sampler.draw(*think_time),
            Walk::Arrivals(due_times) => {
                let Some(due) = due_times.of(index) else { return Ok(None) };
                job.due_us = Some(due.0);
            }
            Walk::Trace(walk) => {
                let Some(due) = walk.advance(&mut order)? else { return Ok(None) };
                job.due_us = Some(due.0);
            }
        }
        job.request_type = order.request_type.0;
        job.turns = self.sources.turns(order, self.key, &mut sampler)?;
        if matches!(self.walk, Walk::Baseline) {
            job.turns.truncate(1);
            job.turns[0].cancels = false;
        }
        Ok(Some(job))
    }
}

pub fn probe_turn(input_tokens: Option<u32>) -> Turn {
    let tokens = input_tokens.unwrap_or(DEFAULT_PROBE_INPUT_TOKENS);
    let input = turn::Input::Synthetic(Synthetic { tokens, ..Synthetic::default() });
    Turn { output_tokens: PROBE_TOKENS, ..turn_of(input) }
}

impl Iterator for Jobs {
    type Item = Result<Job, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        let job = self.job(self.next_index).transpose();
        match job {
            Some(Ok(_)) => self.next_index += 1,
            _ => self.walk = Walk::Ended,
        }
        job
    }
}
