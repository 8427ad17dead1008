//! A worker process: the real machine, driven as its cores drive it.

use std::sync::Arc;

use common::plan::Plan;
use common::{Micros, Reply};
use proto::{Frame, Hello, LEASE, Lease, PROTOCOL};
use rand::RngExt;
use rand_chacha::ChaCha8Rng;
use worker::machine::{Admission, Machine, Observation, Ticket};

use crate::endpoint::{Endpoint, bound_of, cost_of};

const CORES: usize = 2;

/// One ended request, and the number of the frame that must report it.
pub struct Ended {
    pub incarnation: u64,
    pub frame: u64,
    pub reply: Reply,
    pub frozen: bool,
}

struct Session {
    ticket: Ticket,
    /// In true time.
    wakes: Micros,
    reply: Option<Reply>,
    frozen: bool,
}

pub struct Node {
    pub incarnation: u64,
    pub machine: Option<Machine>,
    pub leaving: bool,
    /// Its clock less true time.
    pub clock_ahead: Micros,
    pub clock_paused: bool,
    sessions: Vec<Session>,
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
            clock_ahead,
            clock_paused: false,
            sessions: Vec::new(),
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
            lease_mark: self.machine.as_ref().map_or(0, Machine::lease_mark),
            sent_us: (now + self.clock_ahead).0,
            open_files_limit: u64::MAX,
        }
    }

    pub fn prepare(&mut self, plan: &Arc<Plan>, region: &str) {
        self.machine.get_or_insert_with(|| Machine::new(plan.clone(), region.into(), CORES));
    }

    pub fn take_lease(&mut self, now: Micros, lease: Lease) {
        self.last_lease = now;
        self.machine
            .as_mut()
            .expect("it prepared first")
            .take_lease(now + self.clock_ahead, lease)
            .unwrap();
        let waiting = self.sessions.iter_mut().filter(|session| session.reply.is_none());
        waiting.for_each(|session| session.wakes = now);
    }

    pub fn freeze(&mut self) {
        self.sessions.iter_mut().for_each(|session| session.frozen = session.reply.is_some());
    }

    pub fn load_in_flight(&self, endpoint: u32) -> usize {
        let flying = self.sessions.iter().filter(|session| session.reply.is_some());
        flying
            .filter(|session| {
                session.ticket.endpoint == endpoint && session.ticket.orders().step.is_load()
            })
            .count()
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
        own.chain(self.sessions.iter().map(|session| session.wakes)).min().unwrap_or(Micros::NEVER)
    }

    pub fn next_frame(&mut self, now: Micros) -> Option<Frame> {
        let frame = self.machine.as_mut()?.next_frame(now + self.clock_ahead)?;
        self.frames_numbered = self.frames_numbered.max(frame.number);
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
        for core in 0..CORES {
            let claimed = std::iter::from_fn(|| machine.claim(core, local));
            self.sessions.extend(claimed.map(|ticket| Session {
                ticket,
                wakes: now,
                reply: None,
                frozen: false,
            }));
        }
        for mut session in
            self.sessions.extract_if(.., |session| session.wakes <= now).collect::<Vec<_>>()
        {
            if let Some(reply) = session.reply.take() {
                let (frozen, frame) =
                    (std::mem::take(&mut session.frozen), self.frames_numbered + 1);
                ended.push(Ended {
                    incarnation: self.incarnation,
                    frame,
                    reply: reply.clone(),
                    frozen,
                });
                if !machine.finish(
                    local,
                    &mut session.ticket,
                    &Observation { reply, frozen, ..Observation::default() },
                ) {
                    machine.close(local, session.ticket);
                    continue;
                }
            }
            let bound = bound_of(&session.ticket);
            session.wakes = match machine.admit(local, &mut session.ticket, bound) {
                Admission::Never => {
                    machine.close(local, session.ticket);
                    continue;
                }
                Admission::Early(due) => (due - self.clock_ahead).min(now + Micros::SECOND),
                Admission::Wait => now + Micros::from_millis(100),
                Admission::Send { .. } => {
                    assert!(
                        self.clock_paused || now - self.last_lease < LEASE,
                        "an orphan went on sending"
                    );
                    // The server billed an attempt whose connection then closed.
                    if rng.random_bool(0.03)
                        && matches!(
                            machine.admit_resend(local, &mut session.ticket),
                            Admission::Send { .. }
                        )
                    {
                        endpoint.bill += cost_of(bound);
                    }
                    now + session.reply.insert(endpoint.serve(&session.ticket, rng)).end
                }
            };
            self.sessions.push(session);
        }
    }
}
