//! Takes each session as it is read: sets its pauses, fits it to the context and stores it.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use common::plan::{Corpus, JsonObject, Plan, Sessions, TooLong};
use common::random::Key;
use common::{Asked, Micros, RequestTypeId};
use proto::conversation::entry::Role;
use proto::turn::Input;
use proto::{Job, Message, Turn};

use super::error::RowError;
use super::lengths::{self, Lengths};
use super::notes::Notes;
use super::place::Place;
use super::tree::Tree;
use crate::files::TempFileWriter;
use crate::{Error, prices};

pub const BLOCK_ADVICE: &str = "set load.block_tokens to their size";
const MAX_PAUSE: Micros = Micros::HOUR.times(365 * 24);
/// Generated text may come to a fiftieth more than was asked for.
const LENGTH_TOLERANCE: u64 = 50;
const MAX_NAME_CHARS: usize = 200;
const CALLS_SAMPLED: u64 = 4096;

/// Only the sessions' lengths relative to one another depend on it.
fn usual_seconds(turn: &Turn) -> f64 {
    Micros(turn.think_us).as_secs_f64() + 1.0 + f64::from(turn.output_tokens) / 50.0
}

/// The system prompt of a turn that begins with one, and its hash.
pub fn system_prompt(turn: &Turn) -> Option<(&str, u64)> {
    let Some(Input::Conversation(conversation)) = &turn.input else { return None };
    let is_first = turn.link.as_ref()?.continues.is_none();
    let entry = conversation.entries.first().filter(|it| is_first && it.role() == Role::System)?;
    let mut hasher = DefaultHasher::new();
    entry.text.hash(&mut hasher);
    Some((&entry.text, hasher.finish()))
}

/// Where a stored session ends, in the file and in the time of all those up to it.
#[derive(Clone, Copy, Default)]
pub struct End {
    pub byte: u64,
    pub seconds: f64,
}

/// What has been seen of the sessions so far.
#[derive(Default)]
pub struct Survey {
    pub corpus: Corpus,
    pub ends: Vec<End>,
    /// With its reply, and whether or not it is played.
    pub largest_call: u64,
    pub longest_pause: Micros,
    /// The most that one session pauses in all.
    pub longest_pauses: Micros,
    pub shares_blocks: bool,
    /// Of the first call that is made of blocks.
    pub block_tokens: Option<u32>,
    /// By hash: the first session that has it, or `None` if several do.
    pub system_prompts: HashMap<u64, Option<u64>>,
    /// The new tokens and the output length of calls drawn at random.
    pub sample: Vec<[u32; 2]>,
    /// Whether other prices or output limits in the profile could have had it read otherwise.
    pub depends_on_profile: bool,
}

pub struct Writer<'a> {
    plan: &'a Plan,
    pub settings: &'a Sessions,
    pub notes: Notes,
    pub survey: Survey,
    pub file: TempFileWriter,
    /// The most that the profile asks for where a call has no output length.
    reply_tokens: u32,
}

impl<'a> Writer<'a> {
    pub fn new(plan: &'a Plan, settings: &'a Sessions) -> Result<Self, Error> {
        let limits = plan.requests.iter().map(|request| request.output_tokens.largest());
        Ok(Self {
            plan,
            settings,
            notes: Notes::default(),
            survey: Survey::default(),
            file: TempFileWriter::new().map_err(Error::TempFile)?,
            reply_tokens: limits.max().unwrap_or(0) as u32,
        })
    }

    /// Any request type may send any session.
    pub fn check_price(&mut self, body: &JsonObject) -> Result<(), RowError> {
        self.survey.depends_on_profile |= Asked::in_body(body).items().next().is_some();
        let mut types = RequestTypeId::of(&self.plan.requests);
        Ok(types.try_for_each(|id| prices::check_body(self.plan, id, body))?)
    }

    pub fn push(&mut self, place: &Place, name: Option<String>, tree: Tree) -> Result<(), Error> {
        if tree.has_assumed {
            let note = "where a session has no hash_ids or messages, a longer prompt is taken to \
                        begin with the one before it";
            self.notes.add(place, note);
        }
        let name = name.map(|name| common::plain(&name).chars().take(MAX_NAME_CHARS).collect());
        let mut session = Job { name, turns: tree.into_turns(), ..Job::default() };
        if session.turns.is_empty() {
            self.notes.add(place, "a session with no call is left out");
            return Ok(());
        }
        if session.turns.iter().any(|turn| turn.output_tokens == 0) {
            self.notes.add(place, "calls with no output length take the profile's `output_tokens`");
            self.survey.depends_on_profile = true;
        }
        for turn in &mut session.turns {
            let pause = self.settings.played(Micros(turn.think_us));
            if pause > MAX_PAUSE {
                return Err(place.error(RowError::AbsurdPause(pause)));
            }
            turn.think_us = pause.0;
            turn.measure(0);
        }
        session.check().map_err(|cause| place.error(cause))?;
        let calls = self.fit(&mut session);
        if calls.is_empty() {
            return Ok(());
        }
        self.file.append(&session.encode_to_vec()).map_err(Error::TempFile)?;
        self.survey.add(&session, &calls, self.file.length());
        Ok(())
    }

    /// Drops what the context cannot hold, and gives the lengths of the rest.
    fn fit(&mut self, session: &mut Job) -> Vec<Lengths> {
        let mut calls = lengths::of_calls(session, self.reply_tokens);
        let context = self.settings.context_tokens().map_or(u64::MAX, u64::from);
        let mut fitting = calls.len();
        for (turn, call) in calls.iter().enumerate().rev() {
            let tokens = call.prompt + call.reply;
            self.survey.largest_call = self.survey.largest_call.max(tokens);
            if tokens + call.markers + call.prompt / LENGTH_TOLERANCE > context {
                fitting = if self.settings.too_long == TooLong::Cut { turn } else { 0 };
            }
        }
        let corpus = &mut self.survey.corpus;
        corpus.sessions_left_out += u64::from(fitting == 0);
        corpus.sessions_cut += u64::from((1..calls.len()).contains(&fitting));
        corpus.calls_left_out += (calls.len() - fitting) as u64;
        session.turns.truncate(fitting);
        calls.truncate(fitting);
        calls
    }
}

impl Survey {
    fn add(&mut self, session: &Job, calls: &[Lengths], byte: u64) {
        let number = self.corpus.sessions;
        for (turn, call) in session.turns.iter().zip(calls) {
            self.corpus.calls += 1;
            self.corpus.input_tokens += call.prompt;
            self.longest_pause = self.longest_pause.max(Micros(turn.think_us));
            self.shares_blocks |= match &turn.input {
                Some(Input::Blocks(blocks)) => blocks.scope.is_some(),
                Some(Input::Synthetic(text)) => !text.shared_blocks.is_empty(),
                _ => false,
            };
            if let Some(Input::Blocks(blocks)) = &turn.input {
                self.block_tokens.get_or_insert(blocks.block_tokens);
            }
            if let Some((_, hash)) = system_prompt(turn) {
                let owner = self.system_prompts.entry(hash).or_insert(Some(number));
                *owner = owner.filter(|&owner| owner == number);
            }
            let (call, seen) = ([call.new as u32, turn.output_tokens], self.corpus.calls);
            if seen <= CALLS_SAMPLED {
                self.sample.push(call);
            } else if let Some(kept) = self.sample.get_mut((Key(0).with(seen).0 % seen) as usize) {
                *kept = call;
            }
        }
        let pauses = lengths::earliest_sends(session).into_iter().max().unwrap_or_default();
        self.longest_pauses = self.longest_pauses.max(pauses);
        self.corpus.pauses_us += pauses;
        self.corpus.sessions += 1;
        let before = self.ends.last().map_or(0.0, |end| end.seconds);
        let seconds = before
            + proto::longest_path(&session.turns, |turn| usual_seconds(&session.turns[turn]));
        self.ends.push(End { byte, seconds });
    }
}
