//! Playing a job: handing out its turns as they may go, and ending it after the last.

use std::sync::Arc;

use common::{Count, EndpointId, Micros, Money, StepId};

use super::job::Claimed;
use super::queue::{Claim, Queued};
use super::state::Machine;
use super::step::CurrentStep;
use super::tree::{Tree, TurnEnd};

impl Machine {
    /// The cores for which `claim` has a turn of a job that is being played.
    pub fn cores_with_turns(&self) -> impl Iterator<Item = usize> {
        let cores = if self.ready.is_empty() { 0 } else { self.cores };
        (0..cores).filter(|&core| self.ready.has_any_for(core))
    }

    /// Gives the job's opening turn. No other goes until that has been sent, so a job is either
    /// begun or can be given back whole.
    pub(super) fn start_job(
        &mut self,
        current: &Arc<CurrentStep>,
        core: usize,
        endpoint: EndpointId,
        claim: Claim,
    ) -> Claimed {
        let Claim { queued: Queued { job, worst_case }, due, slot } = claim;
        let tariff = self.pricing.tariff((current.step().variant, endpoint, job.request_type_id()));
        let sizes = proto::sizes(&job.turns, |asked| tariff.output_limit(asked));
        let opening = job.priming_turns.first().copied().unwrap_or(job.first_turn);
        let mut tree = Tree::new(job, sizes, current.clone(), endpoint);
        (tree.core, tree.user, tree.start, tree.queued) = (core, slot, due, worst_case);
        let place = self.trees.insert(tree);
        Claimed { is_opening: true, ..self.hand_out(place, opening as usize, due) }
    }

    fn hand_out(&mut self, place: usize, turn: usize, offset: Micros) -> Claimed {
        let tree = self.trees.get(place);
        let (due, size) = tree.hand_out(turn, offset);
        Claimed {
            job: tree.job.clone(),
            history: tree.history.clone(),
            endpoint: tree.endpoint,
            turn,
            may_have_span: false,
            current: tree.current.clone(),
            core: tree.core,
            tree: place,
            is_opening: false,
            due,
            slot: tree.user,
            size,
            awaits_a_reply: false,
            blocked: Money::ZERO,
        }
    }

    fn make_ready(&mut self, place: usize, turns: impl Iterator<Item = usize>, offset: Micros) {
        for turn in turns {
            let claimed = self.hand_out(place, turn, offset);
            self.ready.push(claimed);
        }
    }

    /// The turn is being sent.
    pub(super) fn start_turn(&mut self, now: Micros, claimed: &Claimed) {
        let (offset, job) = (self.offset(&claimed.current, now), &claimed.job);
        let tree = self.trees.get(claimed.tree);
        let its_part = tree.queued.scaled(1, tree.pending);
        (tree.queued, tree.is_begun) = (tree.queued - its_part, true);
        self.budget.unqueue(its_part);
        tree.note_sent(claimed.turn, offset);
        if tree.session.is_none() && !claimed.is_priming() && claimed.is_in_session(&self.plan) {
            tree.session = Some((claimed.cell(), offset));
            self.recorder.start_session(self.clock.to_run(now), claimed.cell(), job);
        }
        if !claimed.is_opening || job.turns.len() == 1 {
            return;
        }
        let (start, others): (_, Vec<_>) = if claimed.is_priming() {
            self.primings.entry((claimed.step().id, claimed.endpoint)).or_default().in_progress +=
                1;
            (offset, job.priming_turns[1..].iter().map(|&turn| turn as usize).collect())
        } else {
            (tree.start, tree.roots().skip(1).collect())
        };
        self.make_ready(claimed.tree, others.into_iter(), start);
    }

    /// Gives one of the turns that may go now. `claim` gives the others.
    pub(super) fn end_turn(
        &mut self,
        now: Micros,
        mut claimed: Claimed,
        end: TurnEnd,
    ) -> Option<Claimed> {
        self.refresh(&mut claimed);
        self.budget.restate_wait(claimed.blocked, Money::ZERO);
        let (place, current) = (claimed.tree, &claimed.current);
        let offset = self.offset(current, now);
        // A turn that is dropped in its pause would have kept its user busy until it was due.
        let is_running = current.clock().stopped_at.is_none();
        let until = if is_running { offset.max(claimed.due.min(current.duration)) } else { offset };
        let tree = self.trees.get(place);
        tree.current = current.clone();
        let mut ready = tree.end_turn(claimed.turn, end, until).into_iter();
        let is_priming = claimed.is_priming() && tree.is_begun;
        tree.priming_left -= usize::from(is_priming);
        if is_priming && tree.priming_left == 0 {
            self.end_priming(now, (claimed.step().id, claimed.endpoint), place);
            return None;
        }
        let next = ready.next().map(|turn| self.hand_out(place, turn, offset));
        self.make_ready(place, ready, offset);
        self.end_job_if_over(now, place);
        next
    }

    fn end_priming(&mut self, now: Micros, key: (StepId, EndpointId), place: usize) {
        let priming = self.primings.entry(key).or_default();
        priming.in_progress -= 1;
        priming.done.push(place);
        if priming.in_progress > 0 {
            return;
        }
        for place in self.primings.remove(&key).unwrap_or_default().done {
            let tree = self.trees.get(place);
            let offset = tree.current.clock().offset(self.clock.to_run(now));
            let roots: Vec<_> = tree.roots().filter(|_| tree.cut_at.is_none()).collect();
            self.make_ready(place, roots.into_iter(), offset);
            self.end_job_if_over(now, place);
        }
    }

    fn end_job_if_over(&mut self, now: Micros, place: usize) {
        if self.trees.get(place).out > 0 {
            return;
        }
        let tree = self.trees.remove(place);
        let (current, job) = (&tree.current, &tree.job);
        let offset = self.offset(current, now);
        self.remove_pending(current, tree.endpoint, job, tree.pending, true);
        self.budget.unqueue(tree.queued);
        self.recorder.end_session(self.clock.to_run(now), &tree, offset);
        let Some(queue) = self.queue_of(current, tree.endpoint) else { return };
        if !tree.is_begun && current.clock().stopped_at.is_some() {
            queue.unsent.push(job.index);
        }
        if let Some(user) = tree.user {
            let ready = offset + Micros(job.think_us).max(tree.backoff);
            let ready = ready.max(tree.cut_at.unwrap_or_default());
            queue.release(tree.core, user, &current.step().shape, ready);
        }
    }

    /// Counts the turn as skipped, and sends nothing that waits for it.
    pub(super) fn skip(&mut self, now: Micros, claimed: Claimed, why: Count) {
        self.recorder.skip(&claimed, why);
        self.records.add_skipped(&claimed);
        self.count_off(&claimed);
        self.end_turn(now, claimed, TurnEnd::Cut);
    }

    /// The turn has an outcome, so it is no longer pending.
    pub(super) fn count_off(&mut self, claimed: &Claimed) {
        let tree = self.trees.get(claimed.tree);
        (tree.pending, tree.is_begun) = (tree.pending - 1, true);
        let warming_up =
            claimed.is_closed_loop() && claimed.step().shape.stages[claimed.cell().stage].warmup;
        self.remove_pending(&claimed.current, claimed.endpoint, &claimed.job, 1, warming_up);
    }

    /// `uncounted` hands the requests back to the step's total, so that others are assigned for them.
    fn remove_pending(
        &mut self,
        current: &CurrentStep,
        endpoint: EndpointId,
        job: &proto::Job,
        requests: u64,
        uncounted: bool,
    ) {
        if requests == 0 {
            return;
        }
        let cell = current.pending_cell(endpoint, job);
        let was_counted = current.is_closed_loop() || current.step().is_measured(cell.stage);
        if let Some(queue) = self.queue_of(current, endpoint).filter(|_| uncounted && was_counted) {
            queue.uncounted += requests;
        }
        if let Some(pending) = self.pending.get_mut(&cell) {
            *pending -= requests;
            if *pending == 0 {
                self.pending.remove(&cell);
                self.outbox.has_news |= self.pending.is_empty();
            }
        }
    }
}
