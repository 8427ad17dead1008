//! One job that is being played: which of its turns may go, and how it is ending.

use std::sync::Arc;

use common::cache::Prefixes;
use common::{Cell, EndpointId, Micros, Money, Size, TurnSize};
use prompts::History;
use proto::Job;

use super::step::CurrentStep;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TurnEnd {
    /// With what its reply adds to a prompt.
    Succeeded(Size),
    /// Its agent stops there. Others that only waited for that agent go on.
    Failed,
    /// By us, or by a user who hung up. Nothing that waits for it is sent.
    Cut,
}

#[derive(Default)]
struct TurnState {
    /// How many turns it still waits for.
    waits: u32,
    /// The turns that wait for it.
    followers: Vec<u32>,
    /// Its own agent has failed, so it will not be sent.
    is_doomed: bool,
    /// Until it may go, as if every earlier reply ran to its limit.
    size: TurnSize,
    reply: Option<Size>,
    sent: Micros,
}

/// Every instant here is an offset into the step.
pub struct Tree {
    pub job: Arc<Job>,
    pub history: History,
    /// Where its own text has been sent.
    pub prefixes: Prefixes,
    pub endpoint: EndpointId,
    pub core: usize,
    pub current: Arc<CurrentStep>,
    /// A closed loop's user.
    pub user: Option<u32>,
    pub start: Micros,
    turns: Vec<TurnState>,
    /// Its turns that have been handed out, and have not ended.
    pub out: u32,
    /// Its requests that have not ended, whether or not they will be sent.
    pub pending: u64,
    pub priming_left: usize,
    /// What the worker has asked the coordinator for, to pay for the turns not yet sent.
    pub queued: Money,
    /// Some turn has been sent or skipped, so no other worker may be given the job.
    pub is_begun: bool,
    /// Where it counts as a session, and when its first call was sent.
    pub session: Option<(Cell, Micros)>,
    pub first_failure: Option<Micros>,
    /// The calls that failures kept from being sent.
    pub doomed: u64,
    /// It was cut short, and would have lasted at least until then.
    pub cut_at: Option<Micros>,
    /// How long its user waits afterwards, because its latest call failed.
    pub backoff: Micros,
}

impl Tree {
    /// `sizes` are those of the job's turns.
    pub fn new(
        job: Job,
        sizes: Vec<TurnSize>,
        current: Arc<CurrentStep>,
        endpoint: EndpointId,
    ) -> Self {
        let state = |size| TurnState { size, ..TurnState::default() };
        let (mut turns, first): (Vec<_>, _) =
            (sizes.into_iter().map(state).collect(), job.first_turn as usize);
        for turn in first..turns.len() {
            for earlier in job.after(turn).filter(|&earlier| earlier >= first) {
                turns[earlier].followers.push(turn as u32);
                turns[turn].waits += 1;
            }
        }
        Self {
            history: History::of(&job),
            prefixes: Prefixes::default(),
            endpoint,
            core: 0,
            current,
            user: None,
            start: Micros::ZERO,
            turns,
            out: 0,
            pending: job.requests(),
            priming_left: job.priming_turns.len(),
            queued: Money::ZERO,
            is_begun: false,
            session: None,
            first_failure: None,
            doomed: 0,
            cut_at: None,
            backoff: Micros::ZERO,
            job: Arc::new(job),
        }
    }

    /// The turns that wait for no other, once the cache is primed.
    pub fn roots(&self) -> impl Iterator<Item = usize> {
        let first = self.job.first_turn as usize;
        (first..self.turns.len()).filter(move |&turn| self.job.after(turn).all(|it| it < first))
    }

    /// Hands out a turn whose wait ended `now`. Gives when it is due, and its size.
    pub fn hand_out(&mut self, turn: usize, now: Micros) -> (Micros, TurnSize) {
        let (job, own) = (&self.job, &self.job.turns[turn]);
        self.out += 1;
        if let Some(continued) = job.continued(turn).map(|turn| &self.turns[turn]) {
            let at_limit = Size::of_reply(continued.size.output_tokens.into());
            let reply = job.has_live_reply(turn).then(|| continued.reply.unwrap_or(at_limit));
            let output_tokens = self.turns[turn].size.output_tokens;
            let size = own.size_after(&continued.size, reply.unwrap_or_default());
            self.turns[turn].size = TurnSize { output_tokens, ..size };
        }
        let size = TurnSize { output_tokens: job.output_tokens(turn), ..self.turns[turn].size };
        if job.is_priming(turn) {
            return (now, size);
        }
        let from_send = own.link.as_ref().is_some_and(|link| link.pauses_from_send);
        let sent = job.after(turn).next().filter(|&it| from_send && it >= job.first_turn as usize);
        let from = sent.map_or(now, |earlier| self.turns[earlier].sent);
        (now.max(from + Micros(own.think_us)), size)
    }

    pub fn note_sent(&mut self, turn: usize, now: Micros) {
        self.turns[turn].sent = now;
    }

    /// Gives the turns that may go now.
    pub fn end_turn(&mut self, turn: usize, end: TurnEnd, now: Micros) -> Vec<usize> {
        self.out -= 1;
        match end {
            TurnEnd::Cut => {
                self.cut_at = self.cut_at.max(Some(now));
                return Vec::new();
            }
            // Its reply is not the session's, and it fails nothing but the cache.
            _ if self.job.is_priming(turn) => return Vec::new(),
            TurnEnd::Succeeded(reply) => self.turns[turn].reply = Some(reply),
            TurnEnd::Failed => {
                self.first_failure.get_or_insert(now);
                self.turns[turn].is_doomed = true;
            }
        }
        let (mut ready, mut over, mut next) = (Vec::new(), Vec::new(), Some(turn));
        while let Some(turn) = next {
            let has_failed = self.turns[turn].is_doomed;
            for follower in std::mem::take(&mut self.turns[turn].followers) {
                let follower = follower as usize;
                let state = &mut self.turns[follower];
                state.is_doomed |= has_failed && self.job.after(follower).next() == Some(turn);
                state.waits -= 1;
                match (state.waits, state.is_doomed) {
                    (0, true) => over.push(follower),
                    (0, false) => ready.push(follower),
                    _ => {}
                }
            }
            next = over.pop();
            self.doomed += u64::from(next.is_some());
        }
        ready
    }
}

/// The jobs that are being played, each under a number that is used again after it.
#[derive(Default)]
pub struct Trees {
    places: Vec<Option<Tree>>,
    free: Vec<usize>,
}

impl Trees {
    pub fn insert(&mut self, tree: Tree) -> usize {
        let place = self.free.pop().unwrap_or_else(|| {
            self.places.push(None);
            self.places.len() - 1
        });
        self.places[place] = Some(tree);
        place
    }

    pub fn get(&mut self, place: usize) -> &mut Tree {
        self.places[place].as_mut().expect("a tree outlives its turns")
    }

    pub fn remove(&mut self, place: usize) -> Tree {
        self.free.push(place);
        self.places[place].take().expect("a tree ends once")
    }
}
