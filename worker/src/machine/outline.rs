//! A turn's prompt as the pieces that other prompts may have too. It follows what `prompts` writes.

use std::hash::{BuildHasher, Hash};

use common::Size;
use common::cache::{Outline, Segment};
use common::plan::{Cache, Plan};
use common::random::Key;
use proto::turn::Input;
use proto::{Job, Turn};
use rustc_hash::FxBuildHasher;

use super::job::Claimed;

/// `plan` is the step's. `None` if the prompt has nothing in common with any other.
pub fn outline(plan: &Plan, claimed: &Claimed) -> Option<Outline> {
    let (job, request) = (&*claimed.job, &plan.requests[claimed.job.request_type_id()]);
    let is_alone = job.turns.len() == 1;
    if is_alone && request.system.is_none() && !may_share(plan, &job.turns[0]) {
        return None;
    }
    let turns = with_history(job, claimed.turn);
    let mut writer = Writer {
        step: Key::of_step(plan, claimed.step().id),
        segments: Vec::with_capacity(turns.len() + 1),
        length: 0,
    };
    let has_images = |&turn: &usize| has_images(&job.turns[turn]);
    let has_media = request.images.is_some() || turns.iter().any(has_images);
    for &position in &turns {
        let turn = &job.turns[position];
        // Where an image lies among a message's text is up to each API.
        if position == turns[0] && request.images.is_none() && turn.image_count() == 0 {
            writer.shared_start(plan, job, turn);
        }
        writer.own_part(job, position, position == turns[0]);
    }
    let mut segments = writer.segments;
    let is_body = matches!(job.turns[claimed.turn].input, Some(Input::Body(_)));
    if let Some(system) = request.system.as_deref().filter(|_| !is_body) {
        let length = length_of_text(system.len());
        segments.insert(0, Segment { id: hash(system), length, is_shared: true });
    }
    segments.retain(|segment| segment.length > 0);
    let rest = segments.pop_if(|last| is_alone && !last.is_shared).map_or(0, |it| it.length);
    // Nothing is reused under another model, or after other tools.
    let tools = turns.iter().rev().find_map(|&turn| job.turns[turn].extras.as_ref());
    let tools = tools.map_or("", |extras| &extras.tools_json);
    let variant = claimed.step().variant;
    let first = segments.first_mut()?;
    first.id = hash((first.id, variant.0, &request.model, request.body.get("tools"), tools));
    Some(Outline { segments, rest, has_media })
}

fn hash(value: impl Hash) -> u64 {
    FxBuildHasher.hash_one(value)
}

fn length_of_text(bytes: usize) -> u64 {
    Size { text_bytes: bytes as u64, ..Size::default() }.min_tokens()
}

fn may_share(plan: &Plan, turn: &Turn) -> bool {
    match &turn.input {
        Some(Input::Synthetic(synthetic)) => !synthetic.shared_blocks.is_empty(),
        Some(Input::Blocks(blocks)) => blocks.scope.is_some(),
        _ => plan.cache != Cache::Cold || turn.shared_bytes > 0,
    }
}

fn has_images(turn: &Turn) -> bool {
    turn.image_count() > 0
        || match &turn.input {
            Some(Input::Conversation(it)) => it.entries.iter().any(|it| !it.image_urls.is_empty()),
            input => matches!(input, Some(Input::Body(_))),
        }
}

/// The turns that make up this one's prompt, in order. A whole body is no part of another prompt.
fn with_history(job: &Job, turn: usize) -> Vec<usize> {
    let is_body = |turn: usize| matches!(job.turns[turn].input, Some(Input::Body(_)));
    let earlier = |&turn: &usize| job.continued(turn).filter(|&it| !is_body(turn) && !is_body(it));
    let mut turns: Vec<_> = std::iter::successors(Some(turn), earlier).collect();
    turns.reverse();
    turns
}

struct Writer {
    /// What the step's shared text follows from.
    step: Key,
    segments: Vec<Segment>,
    length: u64,
}

impl Writer {
    fn push(&mut self, id: u64, length: u64, is_shared: bool) {
        self.segments.push(Segment { id, length, is_shared });
        self.length += length;
    }

    fn cut(&mut self, length: u64) {
        while let Some(last) = self.segments.last_mut().filter(|_| self.length > length) {
            let removed = last.length.min(self.length - length);
            last.length -= removed;
            self.length -= removed;
            self.segments.pop_if(|last| last.length == 0);
        }
    }

    /// One segment for each run of consecutive ids.
    fn blocks(&mut self, kind: u64, ids: impl Iterator<Item = u64>, block_tokens: u32) {
        let (key, length) = (self.step.with(kind).with(block_tokens.into()), block_tokens.into());
        let mut next = None;
        for id in ids {
            match self.segments.last_mut().filter(|_| next == Some(id)) {
                Some(run) => {
                    (run.length, self.length) = (run.length + length, self.length + length)
                }
                None => self.push(key.with(id).0, length, true),
            }
            next = id.checked_add(1);
        }
    }

    /// What a prompt with no history may share with other jobs.
    fn shared_start(&mut self, plan: &Plan, job: &Job, turn: &Turn) {
        match (&turn.input, plan.cache) {
            (Some(Input::Synthetic(it)), _) => {
                self.blocks(0, it.shared_blocks.iter().copied(), it.block_tokens);
                self.cut(it.tokens.into());
            }
            (Some(Input::Blocks(it)), _) => {
                if let Some(scope) = it.scope {
                    self.blocks(hash((1, scope, it.system_tokens)), it.ids(), it.block_tokens);
                    self.cut(it.tokens.into());
                }
            }
            (None | Some(Input::ToolResultTokens(_)), _) => {}
            (_, Cache::SharedPrefix { tokens, groups }) => {
                self.blocks(0, std::iter::once(self.step.group_of(job.index, groups)), tokens);
            }
            (Some(Input::Body(json)), Cache::Repeat) => {
                self.push(hash(json), length_of_own(turn), true);
            }
            (Some(Input::Body(_)), Cache::Cold) => {}
            (Some(Input::Text(text)), cache) => self.texts([(0, &**text)], turn, cache),
            (Some(Input::Conversation(it)), cache) => {
                let plain = it.entries.iter();
                let plain =
                    plain.take_while(|it| it.tool_calls.is_empty() && it.image_urls.is_empty());
                self.texts(plain.map(|entry| (entry.role, &*entry.text)), turn, cache);
            }
        }
    }

    /// A user's own messages, each with its role, up to the tag that makes them unique.
    fn texts<'a>(
        &mut self,
        texts: impl IntoIterator<Item = (i32, &'a str)>,
        of: &Turn,
        cache: Cache,
    ) {
        let mut shared = of.shared_bytes as usize;
        for (role, text) in texts {
            let (start, rest) = text.as_bytes().split_at(shared.min(text.len()));
            shared -= start.len();
            let rest = if cache == Cache::Repeat { rest } else { &[] };
            for part in [start, rest].into_iter().filter(|part| !part.is_empty()) {
                self.push(hash((self.step.0, role, part)), length_of_text(part.len()), true);
            }
        }
    }

    /// What the turn adds that only its own session can have.
    fn own_part(&mut self, job: &Job, position: usize, is_first: bool) {
        let turn = &job.turns[position];
        let length = match &turn.input {
            _ if is_first => length_of_own(turn).saturating_sub(self.length),
            Some(Input::Blocks(blocks)) => {
                self.cut(blocks.kept_tokens.into());
                u64::from(blocks.tokens).saturating_sub(self.length)
            }
            _ => {
                let replied_to = job.continued(position).filter(|_| job.has_live_reply(position));
                length_of_own(turn) + replied_to.map_or(0, |it| job.turns[it].output_tokens.into())
            }
        };
        self.push(position as u64, length, false);
    }
}

fn length_of_own(turn: &Turn) -> u64 {
    turn.turn_size().input.min_tokens().max(1)
}
