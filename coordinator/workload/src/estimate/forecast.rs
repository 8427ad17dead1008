//! What each step of a run will send. A trace is walked; any other load is sampled, so that a week
//! takes no longer than a minute.

use std::cell::RefCell;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use common::plan::{Pacing, Shape};
use common::random::Key;
use common::{Micros, Probe, Purpose, RequestTypeId, Sizing, Step, StepId};

use super::meter::{Bill, Meter};
use crate::Error;
use crate::sampler::{Sampler, Sampling};
use crate::schedule::{Jobs, Order, RateCurve, Sources, baseline_requests};
use crate::sessions::Play;

const SAMPLES: u64 = 1024;
/// Every row is priced while the plan's datasets are within this, so that a rare large one counts.
const MAX_BYTES_READ_WHOLE: u64 = 32 << 20;
/// So many jobs that every type and every part of a dataset has its share.
const MANY_JOBS: f64 = 1e12;
/// Random arrivals exceed their mean by this many standard deviations once in 30,000 runs.
const WORST_DEVIATIONS: f64 = 4.0;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Case {
    Expected,
    /// Every length and every session as long as it may be.
    Worst,
}

/// Why the number of requests cannot be known.
#[derive(Debug, thiserror::Error)]
pub enum Unknown {
    #[error("the load has no end of its own")]
    NoEnd,
    #[error("users send as fast as the endpoint answers")]
    Speed,
    #[error(transparent)]
    File(#[from] Error),
}

pub struct Load {
    pub bill: Result<Bill, Unknown>,
    pub duration: Option<Micros>,
    /// Requests in the proportions that it sends them.
    pub typical: Bill,
}

/// Jobs of one type whose mean cost is sampled.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Population {
    request_type: RequestTypeId,
    input_tokens: Option<u32>,
    /// How many of its dataset's rows are used; 1 without a dataset.
    rows: u64,
    max_turns: usize,
}

pub struct Forecaster<'a> {
    pub sources: &'a Arc<Sources>,
    pub meter: &'a Meter,
    pub case: Case,
    pub input_tokens: Option<u32>,
    /// What has been sampled in this case, for any step.
    pub mean_jobs: &'a RefCell<HashMap<Population, Bill>>,
}

impl Forecaster<'_> {
    /// The probes and the baseline, which every lane sends whole.
    pub fn preliminaries(&self) -> Result<Bill, Error> {
        let (plan, mut bill) = (&self.sources.plan, self.meter.empty_bill());
        if plan.cold_start {
            return Ok(bill);
        }
        for probe in Probe::ALL {
            let purpose = Purpose::Probe {
                request_types: probe.request_types(plan),
                streamed: false,
                has_real_limit: false,
            };
            for job in self.jobs(purpose, &plan.load.shape, probe.input_tokens(plan)) {
                let job = job?;
                self.meter.charge(&mut bill, job.request_type_id(), &job.turns, 1.0);
            }
        }
        let (baseline, types) = (baseline_requests(self.sources, 1), plan.requests.len() as u64);
        let is_recorded = plan.load.has_a_recording();
        for request_type in RequestTypeId::of(&plan.requests).filter(|_| !is_recorded) {
            // The types take turns.
            let requests = baseline.saturating_sub(request_type.0.into()).div_ceil(types);
            if requests > 0 {
                self.charge_type(&mut bill, request_type, requests as f64, 1)?;
            }
        }
        if is_recorded {
            for job in self.jobs(Purpose::Baseline, &plan.load.shape, None).take(baseline as usize)
            {
                let job = job?;
                self.meter.charge(&mut bill, job.request_type_id(), &job.turns, 1.0);
            }
        }
        Ok(bill)
    }

    pub fn load(&self, shape: &Shape) -> Result<Load, Error> {
        match shape.pacing {
            Pacing::Trace { .. } => self.replay(shape),
            Pacing::Arrivals { .. } => self.open_loop(shape),
            Pacing::Users { think_time, .. } => self.closed_loop(shape, think_time.mean() / 1e6),
        }
    }

    pub(super) fn jobs(&self, purpose: Purpose, shape: &Shape, input_tokens: Option<u32>) -> Jobs {
        let shape = shape.clone();
        let step = Step {
            id: StepId(0),
            purpose,
            shape,
            lanes: Vec::new(),
            input_tokens,
            sizing: Sizing::Fixed,
            variant: self.sources.plan.variant.id,
        };
        Jobs::new(self.sources.clone(), &step, 0)
    }

    fn replay(&self, shape: &Shape) -> Result<Load, Error> {
        let (mut bill, mut measured, mut due) = (self.meter.empty_bill(), 0, Micros::ZERO);
        let mut jobs = self.jobs(Purpose::Load { level: None }, shape, self.input_tokens);
        if self.case == Case::Worst {
            jobs.sampling = Sampling::Largest;
        }
        while shape.requests.is_none_or(|limit| measured < limit)
            && let Some(job) = jobs.next().transpose()?
        {
            due = Micros(job.due_us());
            measured += u64::from(!shape.stages[shape.stage_at(due)].warmup);
            self.meter.charge(&mut bill, job.request_type_id(), &job.turns, 1.0);
        }
        Ok(Load { typical: bill.clone(), bill: Ok(bill), duration: Some(due) })
    }

    /// How many come in this case, where `mean` are expected.
    pub(super) fn count_of_arrivals(&self, shape: &Shape, mean: f64) -> f64 {
        match shape.dispersion().filter(|&dispersion| dispersion > 0.0) {
            None => mean.ceil(),
            Some(_) if self.case == Case::Expected => mean,
            Some(dispersion) => mean + WORST_DEVIATIONS * (mean * dispersion).sqrt(),
        }
    }

    fn open_loop(&self, shape: &Shape) -> Result<Load, Error> {
        let (curve, typical) = (RateCurve::new(shape), self.of_jobs(MANY_JOBS)?);
        let count = |mean: f64| self.count_of_arrivals(shape, mean);
        let warmup_stages = shape.stages.iter().take_while(|stage| stage.warmup).count();
        let warmup = curve.arrivals_in(warmup_stages);
        let offered = count(curve.arrivals_in(shape.stages.len()) - warmup);
        let mut duration = finite(shape.duration());
        let mut bill = match shape.requests {
            Some(limit) if jobs_for(limit, &typical) < offered => {
                duration = curve.due(warmup + jobs_for(limit, &typical)).or(duration);
                self.of_requests(limit, &typical)?
            }
            _ if offered.is_finite() => self.of_jobs(offered)?,
            _ => return Ok(Load { bill: Err(Unknown::NoEnd), duration, typical }),
        };
        bill.add(&self.of_jobs(count(warmup))?, 1.0);
        Ok(Load { bill: Ok(bill), duration, typical })
    }

    fn closed_loop(&self, shape: &Shape, think_s: f64) -> Result<Load, Error> {
        let (duration, typical) = (finite(shape.duration()), self.of_jobs(MANY_JOBS)?);
        // With a count of requests, only the warm-up runs by the clock.
        let mut timed =
            shape.stages.iter().filter(|stage| stage.warmup || shape.requests.is_none());
        let (user_seconds, users) = timed.clone().fold((0.0, 0.0), |(sum, most), stage| {
            let seconds = stage.duration.unwrap_or_default().as_secs_f64();
            (sum + (stage.from + stage.to) / 2.0 * seconds, stage.to.max(most))
        });
        let bill = if shape.requests.is_none() && duration.is_none() {
            Err(Unknown::NoEnd)
        } else if timed.next().is_some() && !self.meter.has_speeds() {
            Err(Unknown::Speed)
        } else {
            let mut bill = self.of_requests(shape.requests.unwrap_or(0), &typical)?;
            for (sum, &many) in bill.0.iter_mut().zip(&typical.0).filter(|_| users > 0.0) {
                // Each user's last request is sent in time, and ends after it.
                let one_each = users * MANY_JOBS / many.requests;
                let jobs = user_seconds / (many.seconds / MANY_JOBS + think_s) + one_each / 2.0;
                // A session that starts midway has a priming call, with a prompt like any other's.
                let priming =
                    self.sources.plan.midway_jobs(shape) as f64 * MANY_JOBS / many.requests;
                sum.add(many, (jobs.max(one_each) + priming) / MANY_JOBS);
            }
            Ok(bill)
        };
        Ok(Load { bill, duration, typical })
    }

    fn of_requests(&self, requests: u64, typical: &Bill) -> Result<Bill, Error> {
        let (about, mut bill) =
            (self.of_jobs(jobs_for(requests, typical))?, self.meter.empty_bill());
        let correction = requests as f64 / about.requests().max(f64::MIN_POSITIVE);
        bill.add(&about, if self.case == Case::Worst { correction.max(1.0) } else { correction });
        Ok(bill)
    }

    pub(super) fn of_jobs(&self, jobs: f64) -> Result<Bill, Error> {
        let (requests, mut bill) = (&self.sources.plan.requests, self.meter.empty_bill());
        let total_weight: f64 = requests.iter().map(|request| request.weight).sum();
        for (request_type, request) in RequestTypeId::zip(requests) {
            let share = jobs * request.weight / total_weight;
            let share = if self.case == Case::Worst { (share - 1e-6).ceil() } else { share };
            if share > 0.0 {
                self.charge_type(&mut bill, request_type, share, usize::MAX)?;
            }
        }
        Ok(bill)
    }

    /// The first `jobs` jobs of one type, each up to `max_turns`.
    fn charge_type(
        &self,
        bill: &mut Bill,
        request_type: RequestTypeId,
        jobs: f64,
        max_turns: usize,
    ) -> Result<(), Error> {
        let wanted = jobs.ceil() as u64;
        let rows = match (&self.sources.recordings, &self.sources.datasets[request_type.index()]) {
            (Some(recordings), _) => recordings.corpus().sessions,
            (_, Some(_)) if wanted <= SAMPLES => wanted,
            (_, dataset) => dataset.as_ref().map_or(1, |dataset| wanted.min(dataset.row_count())),
        };
        let population =
            Population { request_type, input_tokens: self.input_tokens, rows, max_turns };
        match self.mean_jobs.borrow_mut().entry(population) {
            Entry::Occupied(known) => bill.add(known.get(), jobs),
            Entry::Vacant(unknown) => bill.add(unknown.insert(self.mean_job(population)?), jobs),
        }
        Ok(())
    }

    fn mean_job(&self, population: Population) -> Result<Bill, Error> {
        let Population { request_type, input_tokens, rows: span, max_turns } = population;
        let bytes: u64 =
            self.sources.datasets.iter().flatten().map(|dataset| dataset.bytes()).sum();
        let is_whole = span <= SAMPLES || bytes <= MAX_BYTES_READ_WHOLE;
        let (samplings, samples): (&[Sampling], _) = match (self.case, is_whole) {
            (Case::Expected, _) if self.sources.recordings.is_some() => (&[Sampling::Mean], span),
            (Case::Expected, true) => {
                (&[Sampling::Random, Sampling::Mirrored], SAMPLES.next_multiple_of(span))
            }
            (Case::Expected, false) => (&[Sampling::Random, Sampling::Mirrored], SAMPLES),
            (Case::Worst, _) => (&[Sampling::Largest], if is_whole { span } else { SAMPLES }),
        };
        let mut bill = self.meter.empty_bill();
        for (index, &sampling) in
            (0..samples).flat_map(|index| samplings.iter().map(move |sampling| (index, sampling)))
        {
            // At a random place in each stretch, as a dataset may repeat a pattern.
            let key = Key(0).with(index);
            let ordinal = (index * span + if is_whole { 0 } else { key.0 % span }) / samples;
            let mut order =
                Order { index, request_type, ordinal, input_tokens, ..Order::default() };
            if let Some(recordings) = &self.sources.recordings {
                order.recorded =
                    recordings.session(Play { session: ordinal as usize, pass: 0 })?.turns;
            }
            let mut turns = self.sources.turns(order, key, &mut Sampler::new(key, sampling))?;
            turns.truncate(max_turns);
            let times = 1.0 / (samples * samplings.len() as u64) as f64;
            self.meter.charge(&mut bill, request_type, &turns, times);
        }
        Ok(bill)
    }
}

fn finite(duration: Micros) -> Option<Micros> {
    (duration != Micros::NEVER).then_some(duration)
}

/// How many jobs hold this many requests.
fn jobs_for(requests: u64, typical: &Bill) -> f64 {
    requests as f64 * MANY_JOBS / typical.requests()
}
