//! A job's turns as a tree: what each waits for, and whose prompt it continues.

use prost::Message;

use crate::generated::turn::Input;
use crate::generated::{Blocks, Job, Turn};

pub const MAX_TURNS: usize = 100_000;
/// A lease that is nearly full must still have room for one job.
pub const MAX_JOB_BYTES: usize = 64 << 20;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum TreeError {
    #[error("the session has {0} calls, and the limit is {MAX_TURNS}")]
    TooManyTurns(usize),
    #[error("the session holds {} MB of text, and the limit is {} MB", .0 >> 20, MAX_JOB_BYTES >> 20)]
    TooLarge(usize),
    #[error("call {} of the session depends on a call that does not come before it", .0 + 1)]
    Forward(usize),
    #[error("call {} of the session continues a reply that it does not wait for", .0 + 1)]
    ReplyNotAwaited(usize),
    #[error("call {} of the session keeps more of an earlier prompt than there is", .0 + 1)]
    KeepsTooMuch(usize),
}

/// Each of these takes the turn's own position in its job.
impl Turn {
    /// The turns that it waits for. It is sent only if the first of them succeeds.
    pub fn after(&self, position: usize) -> impl Iterator<Item = usize> {
        let link = self.link.as_ref();
        let listed = link.into_iter().flat_map(|link| &link.after).map(|&turn| turn as usize);
        listed.chain(position.checked_sub(1).filter(|_| link.is_none()))
    }

    /// The turn whose prompt its own begins with.
    pub fn continued(&self, position: usize) -> Option<usize> {
        match &self.link {
            Some(link) => link.continues.map(|turn| turn as usize),
            None => position.checked_sub(1),
        }
    }

    /// Whether the continued turn's live reply is part of its prompt.
    pub fn has_live_reply(&self, position: usize) -> bool {
        self.continued(position).is_some()
            && self.link.as_ref().is_none_or(|link| link.with_reply)
            && !matches!(self.input, Some(Input::Blocks(_) | Input::Body(_)))
    }
}

/// The largest sum of `length` over turns that each wait for the one before.
pub fn longest_path(turns: &[Turn], length: impl Fn(usize) -> f64) -> f64 {
    let mut ends = Vec::<f64>::with_capacity(turns.len());
    for (position, turn) in turns.iter().enumerate() {
        let start = turn.after(position).map(|earlier| ends[earlier]).fold(0.0, f64::max);
        ends.push(start + length(position));
    }
    ends.into_iter().fold(0.0, f64::max)
}

impl Job {
    pub fn after(&self, turn: usize) -> impl Iterator<Item = usize> {
        self.turns[turn].after(turn)
    }

    pub fn continued(&self, turn: usize) -> Option<usize> {
        self.turns[turn].continued(turn)
    }

    pub fn has_live_reply(&self, turn: usize) -> bool {
        self.turns[turn].has_live_reply(turn)
    }

    /// The limit that the turn is sent with.
    pub fn output_tokens(&self, turn: usize) -> u32 {
        let own = self.turns[turn].output_tokens;
        if self.is_priming(turn) { own.min(self.priming_output_tokens.max(1)) } else { own }
    }

    pub fn is_priming(&self, turn: usize) -> bool {
        turn < self.first_turn as usize && self.priming_turns.binary_search(&(turn as u32)).is_ok()
    }

    /// Whether the turn is to be sent, and does not only make up the history.
    pub fn sends(&self, turn: usize) -> bool {
        turn >= self.first_turn as usize || self.is_priming(turn)
    }

    /// How many requests it sends if none fails.
    pub fn requests(&self) -> u64 {
        (self.turns.len() - self.first_turn as usize + self.priming_turns.len()) as u64
    }

    /// Leaves out the last turns, so that it sends at most this many requests, and at least one.
    pub fn limit_requests(&mut self, requests: u64) {
        let requests = usize::try_from(requests).unwrap_or(usize::MAX).max(1);
        if requests as u64 >= self.requests() {
            return;
        }
        self.is_cut = true;
        if requests <= self.priming_turns.len() {
            self.priming_turns.clear();
        }
        self.turns.truncate(self.first_turn as usize + requests - self.priming_turns.len());
    }

    /// Starts the session at this turn. The earlier prompts that the rest continue are primed.
    pub fn start_midway(&mut self, turn: usize) {
        let first = turn.min(self.turns.len() - 1);
        let continued = (first..self.turns.len()).filter_map(|turn| self.continued(turn));
        let mut primed: Vec<_> = continued.filter(|&turn| turn < first).collect();
        primed.sort_unstable();
        primed.dedup();
        self.first_turn = first as u32;
        self.priming_turns = primed.into_iter().map(|turn| turn as u32).collect();
    }

    /// Whether a worker can play it.
    pub fn check(&self) -> Result<(), TreeError> {
        if self.turns.len() > MAX_TURNS {
            return Err(TreeError::TooManyTurns(self.turns.len()));
        }
        if self.encoded_len() > MAX_JOB_BYTES {
            return Err(TreeError::TooLarge(self.encoded_len()));
        }
        (0..self.turns.len()).try_for_each(|turn| self.check_turn(turn))
    }

    fn check_turn(&self, turn: usize) -> Result<(), TreeError> {
        let continued = self.continued(turn);
        if self.after(turn).chain(continued).any(|earlier| earlier >= turn) {
            return Err(TreeError::Forward(turn));
        }
        if self.has_live_reply(turn) && self.after(turn).next() != continued {
            return Err(TreeError::ReplyNotAwaited(turn));
        }
        let blocks_of = |turn: usize| match &self.turns[turn].input {
            Some(Input::Blocks(blocks)) => Some(blocks),
            _ => None,
        };
        let earlier_tokens = continued.and_then(blocks_of).map_or(0, |blocks| blocks.tokens);
        match blocks_of(turn) {
            Some(own) if own.kept_tokens > earlier_tokens.min(own.tokens) => {
                Err(TreeError::KeepsTooMuch(turn))
            }
            _ => Ok(()),
        }
    }
}

impl Blocks {
    /// A prompt with all these `ids`, which continues the `earlier` one with those ids and tokens.
    pub fn new(
        block_tokens: u32,
        tokens: u32,
        ids: &[u64],
        earlier: Option<(&[u64], u32)>,
    ) -> Self {
        let block_tokens = block_tokens.max(1);
        let kept_tokens = earlier.map_or(0, |(earlier_ids, earlier_tokens)| {
            let same = ids.iter().zip(earlier_ids).take_while(|(own, other)| own == other).count();
            let in_blocks = u32::try_from(same).unwrap_or(u32::MAX).saturating_mul(block_tokens);
            // No id tells whether a partial last block is the same. After equal blocks it mostly is.
            let keeps_all = same > 0 && earlier_tokens.saturating_sub(in_blocks) < block_tokens;
            if keeps_all { earlier_tokens } else { in_blocks }.min(tokens)
        });
        let mut id_runs = Vec::<u64>::new();
        let needed = ids.iter().take(tokens.div_ceil(block_tokens) as usize);
        for &id in needed.skip((kept_tokens / block_tokens) as usize) {
            match &mut id_runs[..] {
                [.., first, count] if first.wrapping_add(*count) == id => *count += 1,
                _ => id_runs.extend([id, 1]),
            }
        }
        Self { tokens, kept_tokens, block_tokens, id_runs, ..Self::default() }
    }

    /// The ids from block `kept_tokens / block_tokens` on.
    pub fn ids(&self) -> impl Iterator<Item = u64> {
        let runs = self.id_runs.as_chunks().0.iter();
        runs.flat_map(|&[first, count]| (0..count).map(move |n| first.wrapping_add(n)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::generated::Link;

    fn linked(after: &[u32], continues: Option<u32>) -> Turn {
        let link = Link { after: after.into(), continues, with_reply: true, ..Link::default() };
        Turn { link: Some(link), ..Turn::default() }
    }

    /// Turn 0 starts a sub-agent of turns 1 and 2, which turn 3 waits for. Turn 4 follows it.
    fn with_sub_agent() -> Job {
        let plain = Turn::default;
        let turns = vec![plain(), linked(&[0], None), plain(), linked(&[0, 2], Some(0)), plain()];
        Job { turns, ..Job::default() }
    }

    #[test]
    fn a_session_that_starts_midway_primes_each_agent_that_goes_on() {
        let mut job = with_sub_agent();
        job.start_midway(2);
        assert_eq!((&job.priming_turns[..], job.requests()), (&[0, 1][..], 5));
        job.start_midway(4);
        assert_eq!((&job.priming_turns[..], job.requests()), (&[3][..], 2));
        job.limit_requests(1);
        assert_eq!((job.turns.len(), job.requests()), (5, 1));
    }

    #[test]
    fn links_must_point_back_and_a_reply_must_be_waited_for() {
        let mut job = with_sub_agent();
        assert_eq!(job.check(), Ok(()));
        job.turns[3] = linked(&[2, 0], Some(0));
        assert_eq!(job.check(), Err(TreeError::ReplyNotAwaited(3)));
        job.turns[1] = linked(&[1], None);
        assert_eq!(job.check(), Err(TreeError::Forward(1)));
    }

    #[test]
    fn blocks_keep_what_an_earlier_prompt_shares_and_list_the_rest() {
        let of = |ids: &[u64], tokens| {
            let blocks = Blocks::new(10, tokens, ids, Some((&[1, 2, 3], 34)));
            (blocks.kept_tokens, blocks.ids().collect::<Vec<_>>(), blocks.id_runs.len())
        };
        assert_eq!(of(&[1, 2, 3, 4, 5, 9], 65), (34, vec![4, 5, 9], 4));
        assert_eq!(of(&[1, 7, 8], 30), (10, vec![7, 8], 2));
        assert_eq!(of(&[1, 2, 3], 31), (31, vec![], 0));
        assert_eq!(of(&[6], 12), (0, vec![6], 2));
    }
}
