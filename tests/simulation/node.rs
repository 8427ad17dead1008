//! A worker process: the real machine, driven as its cores drive it.

use std::collections::BTreeSet;
use std::sync::Arc;

use common::plan::Plan;
use common::{EndpointId, Micros, Reply};
use proto::{Frame, Hello, LEASE, LastResults, Lease, PROTOCOL};
use rand_chacha::ChaCha8Rng;
use worker::machine::{Admission, Claimed, InFlight, Machine, Observation, Resend};

use crate::endpoint::Endpoint;

const CORES: usize = 2;

/// One ended request, and the number of the frame that must report it.
pub struct Ended {
    pub incarnation: u64,
    pub frame: u64,
    pub reply: Reply,
    pub frozen: bool,
}

struct Request {
    flight: InFlight,
    reply: Reply,
    /// In true time: when it was first sent, when its latest attempt ended, and when it next acts.
    began: Micros,
    replied: Micros,
    ends: Micros,
    frozen: bool,
}

pub struct Node {
    pub incarnation: u64,
    pub machine: Option<Machine>,
    pub leaving: bool,
    /// The run time at which it stopped sending, as the coordinator that started it had died.
    pub orphaned: Option<Micros>,
    /// Its clock less true time.
    pub clock_ahead: Micros,
    pub clock_paused: bool,
    /// Each with when it next asks to be sent, in true time.
    waiting: Vec<(Claimed, Micros)>,
    requests: Vec<Request>,
    frames_numbered: u64,
    /// In true time.
    last_lease: Micros,
}

impl Node {
    pub fn new(clock_ahead: Micros) -> Self {
        let (incarnation, frames_numbered, last_lease) = (0, 0, Micros::ZERO);
        Self {
            incarnation,
            machine: None,
            leaving: false,
            orphaned: None,
            clock_ahead,
            clock_paused: false,
            waiting: Vec::new(),
            requests: Vec::new(),
            frames_numbered,
            last_lease,
        }
    }

    pub fn hello(&self, now: Micros, name: String, region: &str, run: u64) -> Hello {
        Hello {
            protocol: PROTOCOL,
            name,
            region: region.into(),
            cores: CORES as u32,
            incarnation: self.incarnation,
            run: self.machine.as_ref().map(|_| run),
            acked_lease: self.machine.as_ref().map_or(0, Machine::acked_lease),
            sent_us: (now + self.clock_ahead).0,
            open_files_limit: u64::MAX,
        }
    }

    pub fn prepare(&mut self, plan: &Arc<Plan>, region: &str) {
        self.machine.get_or_insert_with(|| Machine::new(plan.clone(), region, CORES));
    }

    pub fn take_lease(&mut self, now: Micros, lease: Lease) {
        self.last_lease = now;
        self.machine
            .as_mut()
            .expect("it prepared first")
            .take_lease(now + self.clock_ahead, lease)
            .unwrap();
        self.waiting.iter_mut().for_each(|(_, wakes)| *wakes = now);
    }

    pub fn orphan(&mut self, now: Micros) {
        self.orphaned =
            self.machine.as_mut().map(|machine| machine.stop_sending(now + self.clock_ahead));
        self.waiting.iter_mut().for_each(|(_, wakes)| *wakes = now);
    }

    pub fn is_draining(&self) -> bool {
        self.orphaned.is_some() && self.machine.as_ref().is_some_and(|machine| !machine.is_idle())
    }

    pub fn last_results(&mut self, now: Micros) -> Option<LastResults> {
        let stopped_us = self.orphaned?.0;
        let frames = self.machine.as_mut()?.last_frames(now + self.clock_ahead);
        Some(LastResults { incarnation: self.incarnation, stopped_us, frames })
    }

    pub fn freeze(&mut self) {
        self.requests.iter_mut().for_each(|request| request.frozen = true);
    }

    pub fn load_in_flight(&self, endpoint: EndpointId) -> usize {
        let turns = self.requests.iter().map(|request| &request.flight.claimed);
        let turns =
            turns.filter(|claimed| claimed.endpoint == endpoint && claimed.step().is_load());
        // A user's sub-agents share its slot.
        let holder = |it: &Claimed| (it.job.index, if it.is_closed_loop() { 0 } else { it.turn });
        turns.map(holder).collect::<BTreeSet<_>>().len()
    }

    /// In true time.
    pub fn next_wake(&mut self, now: Micros, linked: bool) -> Micros {
        let Some(machine) = &mut self.machine else { return Micros::NEVER };
        let claims =
            (0..CORES).map(|core| machine.next_claim_at(core, now + self.clock_ahead)).min();
        let own = claims
            .into_iter()
            .chain(linked.then(|| machine.next_frame_at()))
            .map(|time| time - self.clock_ahead);
        own.chain(self.waiting.iter().map(|&(_, wakes)| wakes))
            .chain(self.requests.iter().map(|request| request.ends))
            .min()
            .unwrap_or(Micros::NEVER)
    }

    pub fn next_frame(&mut self, now: Micros) -> Option<Frame> {
        let frame = self.machine.as_mut()?.next_frame(now + self.clock_ahead)?;
        self.frames_numbered = self.frames_numbered.max(frame.sequence);
        Some(frame)
    }

    pub fn work(
        &mut self,
        now: Micros,
        endpoint: &mut Endpoint,
        ended: &mut Vec<Ended>,
        rng: &mut ChaCha8Rng,
    ) {
        let Some(machine) = &mut self.machine else { return };
        let local = now + self.clock_ahead;
        if self.leaving {
            self.leaving = false;
            machine.leave(local);
        }
        for mut request in
            self.requests.extract_if(.., |request| request.ends <= now).collect::<Vec<_>>()
        {
            let observation =
                Observation { reply: request.reply.clone(), ..Observation::default() };
            match machine.admit_retry(
                local,
                &mut request.flight,
                request.replied + self.clock_ahead,
                &observation,
            ) {
                Resend::Never => {}
                Resend::Wait(until) => {
                    request.ends = (until - self.clock_ahead).min(now + Micros::from_millis(100));
                    self.requests.push(request);
                    continue;
                }
                Resend::Send => {
                    request.reply = endpoint.serve_again(now, &request.flight.claimed, rng);
                    (request.replied, request.ends) =
                        (now + request.reply.end, now + request.reply.end);
                    request.reply.count_from_earlier(now - request.began);
                    self.requests.push(request);
                    continue;
                }
            }
            let Request { flight, reply, frozen, .. } = request;
            let (incarnation, frame) = (self.incarnation, self.frames_numbered + 1);
            ended.push(Ended { incarnation, frame, reply: reply.clone(), frozen });
            let next = machine.finish(
                local,
                flight,
                &Observation { reply, frozen, ..Observation::default() },
            );
            self.waiting.extend(next.map(|claimed| (claimed, now)));
        }
        for core in 0..CORES {
            let claims = std::iter::from_fn(|| machine.claim(core, local));
            self.waiting.extend(claims.map(|claimed| (claimed, now)));
        }
        for (claimed, _) in
            self.waiting.extract_if(.., |(_, wakes)| *wakes <= now).collect::<Vec<_>>()
        {
            match machine.admit(local, claimed) {
                Admission::Dropped => {}
                Admission::Early(claimed, due) => {
                    self.waiting
                        .push((claimed, (due - self.clock_ahead).min(now + Micros::SECOND)));
                }
                Admission::Wait(claimed) => {
                    self.waiting.push((claimed, now + Micros::from_millis(100)))
                }
                Admission::Send(mut flight) => {
                    assert!(
                        self.clock_paused || now - self.last_lease < LEASE,
                        "a worker sent without a lease"
                    );
                    if endpoint.drops_attempt(rng)
                        && machine.admit_resend(local, &mut flight, local) == Resend::Send
                    {
                        endpoint.bill_dropped_attempt(&flight.claimed);
                    }
                    let reply = endpoint.serve(now, &flight.claimed, rng);
                    self.requests.push(Request {
                        flight,
                        began: now,
                        replied: now + reply.end,
                        ends: now + reply.end,
                        reply,
                        frozen: false,
                    });
                }
            }
        }
    }
}
