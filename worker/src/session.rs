//! The one send loop: a job's turns, each from its prompt to its recorded result. A task follows one
//! agent's turns, and the pacer starts another for each turn that may go beside them.

use std::ops::{Deref, DerefMut};
use std::rc::Rc;
use std::time::Instant;

use client::{Prepared, SendOptions};
use common::plan::CancelAfter;
use common::{Micros, Reply};

use crate::content::{self, Request};
use crate::core::Core;
use crate::machine::{Admission, Claimed, InFlight, Machine, Observation, Resend, succeeded};
use crate::shared::Variant;

/// A waiting request looks again this often, to learn that it has become too late.
const LOOK_AGAIN: Micros = Micros::from_millis(100);
/// The end of a wait for a due time is left to the core's exact alarm.
const LAST_STRETCH: Micros = Micros::from_millis(5);

/// Gives a turn back to the machine if its task is aborted, so that it is still accounted for.
struct Guard<T> {
    core: Rc<Core>,
    held: Option<T>,
    give_back: fn(&mut Machine, Micros, T),
}

fn guard_claimed(core: &Rc<Core>, claimed: Claimed) -> Guard<Claimed> {
    Guard { core: core.clone(), held: Some(claimed), give_back: Machine::abandon }
}

impl<T> Guard<T> {
    fn release(mut self) -> T {
        self.held.take().expect("a guard holds its job until it is released")
    }
}

impl<T> Deref for Guard<T> {
    type Target = T;
    fn deref(&self) -> &T {
        self.held.as_ref().expect("a guard holds its job until it is released")
    }
}

impl<T> DerefMut for Guard<T> {
    fn deref_mut(&mut self) -> &mut T {
        self.held.as_mut().expect("a guard holds its job until it is released")
    }
}

impl<T> Drop for Guard<T> {
    fn drop(&mut self) {
        if let Some(job) = self.held.take() {
            let shared = &self.core.shared;
            shared.act(|machine| (self.give_back)(machine, shared.clock.now(), job));
        }
    }
}

pub fn serve(core: Rc<Core>, claimed: Claimed) -> impl Future<Output = ()> {
    let is_closed_loop = claimed.is_closed_loop();
    // Guarded out here, so that a task aborted before its first poll gives the job back too.
    let mut next = Some(guard_claimed(&core, claimed));
    async move {
        let shared = &core.shared;
        while let Some(claimed) = next {
            next = send_turn(&core, claimed).await;
            if next.is_none() && is_closed_loop {
                // The user claims its next job in this task, which saves waking the pacer.
                let claimed = shared.act(|machine| machine.claim(core.index, shared.clock.now()));
                next = claimed.map(|claimed| guard_claimed(&core, claimed));
            }
        }
        if is_closed_loop {
            shared.work_arrived[core.index].notify_one();
        }
    }
}

/// Gives a turn that may go after it.
async fn send_turn(core: &Rc<Core>, mut claimed: Guard<Claimed>) -> Option<Guard<Claimed>> {
    let shared = &core.shared;
    let (endpoint, request_type) = (claimed.endpoint, claimed.job.request_type_id());
    let is_probe = claimed.step().probe().is_some();
    let (Variant { plan, .. }, client) = core.variant(claimed.step());
    let Request { prepared, prompt, prompt_tokens, is_continued } =
        content::request(core, &claimed).await;
    let mut observation = Observation { prompt_tokens, ..Observation::default() };
    if is_probe {
        observation.round_trip = Box::pin(client.round_trip(endpoint)).await;
    }
    let telemetry = &plan.telemetry;
    let keep_text = is_continued || prompt.is_some();
    observation.trace = telemetry.tracing.then(rand::random);
    let trace_id = observation.trace.and_then(|ids| ids.first_chunk().copied());
    claimed.may_have_span = trace_id.is_some_and(|id| telemetry.samples(u128::from_be_bytes(id)));

    let (started, mut flight) = admit(core, claimed).await?;
    let mut reply =
        exchange(core, &mut flight, &prepared, started, observation.trace, keep_text).await;
    while reply.failure().is_some() && plan.load.retries > 0 {
        let (ended, failed) = (shared.clock.now(), Observation { reply, ..Observation::default() });
        let ask =
            |machine: &mut Machine, now| machine.admit_retry(now, &mut flight, ended, &failed);
        if !Box::pin(is_admitted(core, ask)).await {
            reply = failed.reply;
            break;
        }
        let again = Instant::now();
        reply =
            Box::pin(exchange(core, &mut flight, &prepared, again, observation.trace, keep_text))
                .await;
        reply.count_from_earlier((again - started).into());
    }
    if is_probe {
        Box::pin(client.explain_refusal(endpoint, request_type, &mut reply)).await;
    }
    observation.frozen = core.heartbeat.stood_still_since(shared.clock.at(started));
    if is_continued && succeeded(&reply) {
        flight.claimed.history.add_reply(&flight.claimed.job, flight.claimed.turn, &reply);
    }
    observation.reply = reply;
    if let Some(prompt) = prompt {
        Box::pin(content::read(core, &flight.claimed, prompt, &mut observation)).await;
    }
    if observation.prompt_text.is_some() {
        observation.reply.answer = client.redact(&observation.reply.answer);
    }
    let flight = flight.release();
    let (next, others_are_blocked) = shared.act(|machine| {
        (machine.finish(shared.clock.now(), flight, &observation), machine.is_blocked())
    });
    if others_are_blocked {
        shared.may_admit.notify_waiters();
    }
    Some(guard_claimed(core, next?))
}

/// Waits until the turn may be sent, and gives that instant. `None` if it never may.
async fn admit(core: &Rc<Core>, mut claimed: Guard<Claimed>) -> Option<(Instant, Guard<InFlight>)> {
    let (shared, clock) = (&core.shared, core.shared.clock);
    loop {
        let may_admit = shared.may_admit.notified();
        let asking = claimed.release();
        // The clock is read under the lock, so that waiting for it is never part of a latency.
        let (now, admission) = shared.act(|machine| {
            let now = Instant::now();
            (now, machine.admit(clock.at(now), asking))
        });
        let (waiting, due) = match admission {
            Admission::Send(flight) => {
                return Some((
                    now,
                    Guard { core: core.clone(), held: Some(flight), give_back: Machine::cancel },
                ));
            }
            Admission::Dropped => return None,
            Admission::Early(waiting, due) => (waiting, Some(due)),
            Admission::Wait(waiting) => (waiting, None),
        };
        claimed = guard_claimed(core, waiting);
        match due {
            Some(due) if due - clock.at(now) <= LAST_STRETCH => core.alarms.until(due).await,
            _ => {
                let look_again = due.map_or(clock.at(now) + LOOK_AGAIN, |due| due - LAST_STRETCH);
                let _ = tokio::time::timeout_at(clock.deadline(look_again), may_admit).await;
            }
        }
    }
}

/// Sends the turn, and once more if it met a closed connection.
async fn exchange(
    core: &Core,
    flight: &mut InFlight,
    prepared: &Prepared,
    started: Instant,
    trace: Option<[u8; 24]>,
    keep_text: bool,
) -> Reply {
    let (Variant { plan, .. }, client) = core.variant(flight.claimed.step());
    let request = &plan.requests[flight.claimed.job.request_type_id()];
    let planned = request.cancel.filter(|_| flight.claimed.cancels());
    let cancel =
        planned.map(|cancel| cancel.after).or(flight.claimed.time_left().map(CancelAfter::Time));
    let mut fresh_connection = false;
    loop {
        let options = SendOptions {
            started,
            traceparent: trace.map(|ids| traceparent(ids, flight.sampled)),
            keep_text,
            cancel,
            max_text_events: flight.max_text_events,
            fresh_connection,
        };
        core.streams.update(|streams| streams + 1);
        let reply = client.send(prepared, options).await;
        core.streams.update(|streams| streams - 1);
        if let Some(failure) = reply.failure() {
            let (job, turn) = (flight.claimed.job.index, flight.claimed.turn);
            tracing::debug!(job, turn, kind = %failure.kind, reply.stale_connection, "{}", failure.message);
        }
        // An SDK takes a closed connection for a failed attempt like any other.
        let has_retries = plan.load.retries > 0 && flight.claimed.step().probe().is_none();
        if !reply.stale_connection || fresh_connection || has_retries {
            return reply;
        }
        let closed = core.shared.clock.now();
        let ask = |machine: &mut Machine, now| machine.admit_resend(now, flight, closed);
        if !Box::pin(is_admitted(core, ask)).await {
            return reply;
        }
        fresh_connection = true;
    }
}

/// Asks the machine for another attempt, until it says yes or no.
async fn is_admitted(core: &Core, mut ask: impl FnMut(&mut Machine, Micros) -> Resend) -> bool {
    let (shared, clock) = (&core.shared, core.shared.clock);
    loop {
        let may_admit = shared.may_admit.notified();
        match shared.act(|machine| ask(machine, clock.now())) {
            Resend::Wait(until) => {
                _ = tokio::time::timeout_at(clock.deadline(until), may_admit).await
            }
            answer => return answer == Resend::Send,
        }
    }
}

fn traceparent(ids: [u8; 24], sampled: bool) -> String {
    let number =
        |bytes: &[u8]| bytes.iter().fold(0_u128, |number, &byte| number << 8 | u128::from(byte));
    format!("00-{:032x}-{:016x}-{:02x}", number(&ids[..16]), number(&ids[16..]), u8::from(sampled))
}
