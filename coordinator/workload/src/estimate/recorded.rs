//! What a load of recorded sessions will send. They are long and unlike one another, so where the
//! load ends inside some, those are walked.

use common::plan::{Corpus, Shape};
use common::{Micros, Purpose};

use super::forecast::{Case, Forecaster, Load};
use super::meter::Bill;
use crate::Error;
use crate::sampler::Sampling;
use crate::schedule::{Jobs, RateCurve};
use crate::sessions::earliest_sends;

const ARRIVALS_WALKED: f64 = 256.0;

impl Forecaster<'_> {
    /// Corrects what has been worked out for whole sessions of the mean size.
    pub(super) fn recorded(
        &self,
        shape: &Shape,
        corpus: Corpus,
        load: Load,
    ) -> Result<Load, Error> {
        let is_timed = shape.duration() != Micros::NEVER;
        let bill = match (shape.requests, shape.is_closed_loop()) {
            (None, _) if !is_timed => self.of_jobs(corpus.sessions as f64)?,
            (Some(requests), _) if !is_timed && shape.warm_up().is_none() => {
                self.first_requests(shape, corpus, requests)?
            }
            (None, false) => self.until_the_end(shape)?,
            _ => return Ok(load),
        };
        Ok(Load { bill: Ok(bill), ..load })
    }

    fn sessions(&self, shape: &Shape) -> Jobs {
        let mut jobs = self.jobs(Purpose::Load { level: None }, shape, None);
        if self.case == Case::Worst {
            jobs.sampling = Sampling::Largest;
        }
        jobs
    }

    fn first_requests(&self, shape: &Shape, corpus: Corpus, requests: u64) -> Result<Bill, Error> {
        let mut bill = self.of_jobs((requests / corpus.calls * corpus.sessions) as f64)?;
        let (mut left, mut jobs) = (requests % corpus.calls, self.sessions(shape));
        while left > 0
            && let Some(mut job) = jobs.next().transpose()?
        {
            job.limit_requests(left);
            left -= job.requests();
            self.meter.charge(&mut bill, job.request_type_id(), &job.turns, 1.0);
        }
        Ok(bill)
    }

    /// An open loop's sessions stop with it. They get furthest if every reply comes at once.
    fn until_the_end(&self, shape: &Shape) -> Result<Bill, Error> {
        let (curve, mut bill) = (RateCurve::new(shape), self.meter.empty_bill());
        let arrivals = curve.arrivals_in(shape.stages.len());
        let walked = arrivals.ceil().min(ARRIVALS_WALKED);
        let each = self.count_of_arrivals(shape, arrivals) / walked;
        // Users have no due times, so their jobs never run out.
        let as_users =
            Shape { pacing: Default::default(), requests: Some(u64::MAX), ..shape.clone() };
        for (job, place) in self.sessions(&as_users).zip(0..walked as u32) {
            let (mut job, due) = (job?, curve.due(arrivals * f64::from(place) / walked));
            let left = shape.duration() - due.unwrap_or_default();
            let last = earliest_sends(&job).iter().rposition(|&time| time < left);
            job.turns.truncate(last.unwrap_or(0) + 1);
            self.meter.charge(&mut bill, job.request_type_id(), &job.turns, each);
        }
        Ok(bill)
    }
}
