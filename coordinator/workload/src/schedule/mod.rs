//! One seeded schedule of jobs for each step.

mod agent;
mod arrivals;
mod midway;
mod mix;
mod probe;
mod sources;

use std::sync::Arc;

use common::plan::{Distribution, Pacing};
use common::random::{Key, Stream};
use common::{BASELINE_REQUESTS, Micros, Purpose, RequestTypeId, Sizing, Step, StepId};
use proto::Job;

use self::arrivals::DueTimes;
pub use self::arrivals::RateCurve;
pub use self::sources::{Order, Sources};
use crate::Error;
use crate::sampler::{Sampler, Sampling};
use crate::sessions::Playlist;
use crate::trace::Replay;

/// The jobs of one step, in order. Nothing follows an error.
pub struct Jobs {
    sources: Arc<Sources>,
    key: Key,
    input_tokens: Option<u32>,
    next_index: u64,
    /// The jobs before this one start midway.
    midway_jobs: u64,
    walk: Walk,
    /// For a load of recorded sessions.
    playlist: Option<Playlist>,
    pub(crate) sampling: Sampling,
}

enum Walk {
    Probe { request_types: Vec<RequestTypeId>, step: StepId, has_real_limit: bool },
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
            (Purpose::Probe { request_types, has_real_limit, .. }, _) => Walk::Probe {
                request_types: request_types.clone(),
                step: step.id,
                has_real_limit: *has_real_limit,
            },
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
        let recordings = sources.recordings.as_ref().filter(|_| step.is_load());
        let midway_jobs = if step.is_load() { sources.plan.midway_jobs(&step.shape) } else { 0 };
        Self {
            playlist: recordings.map(|it| it.playlist(&step.shape, sources.plan.seed, midway_jobs)),
            midway_jobs,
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
            ..Order::default()
        };
        let (mut key, is_midway) =
            (self.key.stream(Stream::Job).with(index), index < self.midway_jobs);
        let mut sampler = Sampler::new(key, self.sampling);
        let mut job = Job { index, ..Job::default() };
        match &mut self.walk {
            Walk::Ended => return Ok(None),
            Walk::Probe { request_types, step, .. } => {
                let Some(&request_type) = request_types.get(index as usize) else {
                    return Ok(None);
                };
                (order.request_type, order.ordinal) =
                    (request_type, probe::row(&self.sources, request_type, *step)?);
            }
            Walk::Baseline => {
                let types = self.sources.plan.requests.len() as u64;
                (order.request_type, order.ordinal) =
                    (RequestTypeId::from_index((index % types) as usize), index / types);
                if order.ordinal >= BASELINE_REQUESTS {
                    return Ok(None);
                }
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
        let is_typical = matches!(self.walk, Walk::Baseline | Walk::Probe { .. });
        if is_typical {
            // A few random lengths would put their own spread into every slowdown.
            if self.sampling == Sampling::Random {
                sampler = Sampler::new(self.key.stream(Stream::Job).with(index), Sampling::Mean);
            }
            let trace = self.sources.trace.as_ref();
            order.trace_row =
                trace.and_then(|trace| trace.sample(order.request_type, order.ordinal));
        }
        if let Some(recordings) = &self.sources.recordings {
            match self.playlist.as_ref().map(|playlist| playlist.get(index)) {
                None => order.recorded = vec![recordings.typical(order.ordinal)],
                Some(None) => return Ok(None),
                Some(Some(play)) => {
                    Job { name: job.name, turns: order.recorded, .. } = recordings.session(play)?;
                }
            }
        }
        if let Some(agent) = self.sources.plan.requests[request_type].agent.filter(|_| is_midway) {
            key = midway::key_of_session(&agent, key);
            sampler = Sampler::new(key, self.sampling);
        }
        job.request_type = order.request_type.0;
        job.turns = self.sources.turns(order, self.key, &mut sampler)?;
        if is_midway {
            midway::start(&self.sources.plan, &mut job, key.stream(Stream::Midway));
        }
        if is_typical {
            job.turns.truncate(1);
            job.turns[0].cancels = false;
        }
        if let Walk::Probe { has_real_limit, .. } = self.walk {
            let (plan, request_type, turn) =
                (&self.sources.plan, job.request_type_id(), &mut job.turns[0]);
            if !has_real_limit {
                turn.output_tokens =
                    probe::short_limit(plan, request_type, turn, self.input_tokens.is_some());
            }
            if let Some(tokens) = self.input_tokens {
                let blocks = self.sources.recordings.as_ref().and_then(|it| it.block_tokens());
                *turn = probe::synthetic_turn(tokens, blocks, turn.output_tokens);
            }
        }
        Ok(Some(job))
    }
}

/// A baseline that is only for reference has at most a tenth of the load's requests.
pub fn baseline_requests(sources: &Arc<Sources>, regions: usize) -> u64 {
    let plan = &sources.plan;
    let whole = BASELINE_REQUESTS * plan.requests.len() as u64;
    if !plan.reference_baseline {
        return if plan.baseline { whole } else { 0 };
    }
    let (shape, purpose) = (plan.load.shape.clone(), Purpose::Load { level: None });
    let for_each = 10 * if plan.load.replicate { 1 } else { regions.max(1) as u64 };
    let enough = (whole * for_each).min(shape.requests.unwrap_or(u64::MAX));
    let load = Step {
        id: StepId(0),
        purpose,
        shape,
        lanes: Vec::new(),
        input_tokens: None,
        sizing: Sizing::Fixed,
        variant: plan.variant.id,
    };
    Jobs::new(sources.clone(), &load, 0).take(enough as usize).count() as u64 / for_each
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
