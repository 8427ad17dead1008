//! Reporting to the coordinator.

use common::{Cell, EndpointId, Health, Micros};
use proto::{Frame, Pending};

use super::state::Machine;

impl Machine {
    /// There is a new link, so the unacknowledged frames go out again.
    pub fn relink(&mut self) {
        self.outbox.relink();
    }

    pub fn note_health(&mut self, health: &Health) {
        self.health.get_or_insert_default().merge(health);
    }

    /// When `next_frame` is next worth calling.
    pub fn next_frame_at(&mut self) -> Micros {
        self.outbox.has_news |=
            self.records.is_large() || self.queues.iter().any(|queue| queue.has_news);
        self.outbox.next_frame_at()
    }

    /// The next frame for the current link to carry.
    pub fn next_frame(&mut self, now: Micros) -> Option<Frame> {
        if self.next_frame_at() <= now {
            self.push_frame(now);
        }
        self.outbox.next_to_send(now)
    }

    /// Once it has stopped sending and is idle: the frames that the journal may lack, for a later
    /// coordinator to find. They go to a file, so they hold no prompts or replies.
    pub fn last_frames(&mut self, now: Micros) -> Vec<Frame> {
        self.push_frame(now);
        self.outbox.relink();
        let mut frames: Vec<_> = std::iter::from_fn(|| self.outbox.next_to_send(now)).collect();
        for traced in frames.iter_mut().flat_map(|frame| &mut frame.traced) {
            (traced.prompt, traced.reply) = (None, None);
        }
        frames
    }

    fn push_frame(&mut self, now: Micros) {
        self.count_backoffs(now);
        self.shed(now);
        let step = self.current.as_ref().map(|current| current.step());
        let offset =
            self.current.as_ref().map_or(Micros::ZERO, |current| self.offset(current, now));
        let pending = self.pending.iter().map(|(&cell, &requests)| {
            let closed_loop =
                step.filter(|step| step.id == cell.step && step.shape.is_closed_loop());
            let stage =
                closed_loop.map_or(cell.stage, |step| proto::stage_if_lost(step, None, offset));
            Pending { cell: Some(Cell { stage, ..cell }.into()), requests }
        });
        let demands = EndpointId::zip(&mut self.queues)
            .map(|(endpoint, queue)| queue.report(endpoint, offset));
        let mut frame = Frame {
            acked_lease: self.acked_lease,
            results: Some((&self.recorder.take()).into()),
            budget: Some(self.budget.report()),
            pending: pending.collect(),
            step: step.map(|step| step.id.0),
            demands: demands.collect(),
            in_flight: self.in_flight,
            health_json: self.health.take().and_then(|health| serde_json::to_string(&health).ok()),
            leaving: self.leaving,
            quota_json: self.quotas.report(),
            retry_at_us: self.retry_at.0,
            added: self.pricing.report(),
            ..Frame::default()
        };
        self.records.move_into(&mut frame);
        // Just past each whole second of run time, so that a frame seldom spans two.
        let next_second =
            Micros::from_secs(self.clock.to_run(now).whole_secs() + 1) + Micros::from_millis(1);
        self.outbox.push(now, self.clock.to_local(next_second), frame);
    }
}
