//! Taking in a lease: its time, its money, its step and its jobs.

use std::sync::Arc;

use common::{EndpointId, Micros, Money};
use proto::{LEASE, Lease, StepConfig};

use super::backoff::Backoffs;
use super::first_wait::FirstWait;
use super::queue::Queue;
use super::state::Machine;
use super::step::CurrentStep;

impl Machine {
    pub fn take_lease(&mut self, now: Micros, lease: Lease) -> serde_json::Result<()> {
        if lease.sequence <= self.acked_lease {
            return Ok(());
        }
        let config = lease.step_json.as_deref().map(serde_json::from_str).transpose()?;
        self.clock.observe(now, &lease, self.pending.is_empty());
        self.outbox.acknowledge(lease.acked_frame);
        self.budget.grant(Money(lease.granted), Money(lease.max_balance));
        // The coordinator starts nothing until it sees that leases get through.
        self.outbox.has_news |= self.acked_lease == 0;
        self.acked_lease = lease.sequence;
        self.lease_end = Micros(lease.echo_us) + LEASE;
        self.aborted = lease.abort;
        self.records.one_in = lease.record_one_in;
        self.records.spans.per_s = lease.spans_per_s;
        if let Some(config) = config {
            self.take_step(now, config);
        }
        if let Some(current) = self.current.clone() {
            let offset = self.offset(&current, now);
            for assignment in lease.assignments {
                let endpoint = EndpointId(assignment.endpoint);
                let mut jobs = Vec::with_capacity(assignment.jobs.len());
                for job in assignment.jobs {
                    *self.pending.entry(current.pending_cell(endpoint, &job)).or_default() +=
                        job.requests();
                    jobs.push(self.queued(&current, endpoint, job));
                }
                let queue = &mut self.queues[endpoint.index()];
                queue.exhausted = assignment.exhausted;
                if let Some(slots) = assignment.slots {
                    queue.set_slots(&slots.numbers, &current.step().shape, offset);
                }
                // Arrivals are paid for at once, so that they go out even if the coordinator dies.
                let are_arrivals = !jobs.is_empty() && !current.is_closed_loop();
                self.outbox.has_news |= are_arrivals && self.budget.is_short();
                queue.take(jobs);
            }
        }
        self.shed(now);
        self.outbox.has_news |= self.budget.has_news();
        Ok(())
    }

    fn take_step(&mut self, now: Micros, config: StepConfig) {
        if self.current.as_ref().is_none_or(|old| old.step().id != config.step.id) {
            self.retire_queued(now, Queue::clear);
            let first_wait = FirstWait::of(self.plan.of(&config.step), &config.step);
            let queue = |_| Queue::new(&config.step.shape, first_wait, self.cores);
            self.queues = self.plan.endpoints.iter().map(queue).collect();
            self.backoffs = Backoffs::default();
        }
        for added in &config.added_tokens {
            let key = (added.variant, added.lane.endpoint, added.request_type);
            let top_up = self.pricing.raise(key, added.tokens);
            self.budget.top_up(top_up);
        }
        self.current = Some(Arc::new(CurrentStep::new(config)));
        self.outbox.has_news = true;
    }

    /// Finishes the arrivals already assigned, gives up the users, and takes nothing new.
    pub fn leave(&mut self, now: Micros) {
        (self.leaving, self.outbox.has_news) = (true, true);
        self.shed(now);
    }

    /// Sends nothing more, as the coordinator has died for good. Gives the run time of that.
    pub fn stop_sending(&mut self, now: Micros) -> Micros {
        let run_time = self.clock.to_run(now);
        if let Some(current) = &self.current {
            let mut config = current.config.clone();
            config.clock.stopped_at.get_or_insert(run_time);
            self.take_step(now, config);
            self.shed(now);
        }
        run_time
    }
}
