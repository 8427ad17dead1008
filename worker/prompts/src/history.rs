//! The prompts and replies of a session that later turns will need.

use std::sync::{Arc, Mutex, MutexGuard};

use common::{Extras, Message, Prompt, Reply};
use proto::Job;

use crate::blocks::Written;
use crate::tools::assistant_message;

/// What a turn sends.
#[derive(Clone, Default)]
pub struct Said {
    pub written: Written,
    pub extras: Option<Arc<Extras>>,
    /// In place of both.
    pub body: Option<Box<Prompt>>,
}

#[derive(Default)]
struct Entry {
    said: Option<Said>,
    reply: Option<Arc<Message>>,
    /// By the turn's own request, and by the turns that continue it. After the last, it is let go.
    uses_left: u32,
}

/// One job's. A clone is the same history.
#[derive(Clone, Default)]
pub struct History(Option<Arc<Mutex<Vec<Entry>>>>);

impl History {
    pub fn of(job: &Job) -> Self {
        Self((job.turns.len() > 1).then(Arc::default))
    }

    fn entries(&self, job: &Job) -> Option<MutexGuard<'_, Vec<Entry>>> {
        let mut entries = self.0.as_ref()?.lock().expect("a panic ends the worker");
        if entries.is_empty() {
            entries.resize_with(job.turns.len(), Entry::default);
            for turn in (0..job.turns.len()).rev() {
                entries[turn].uses_left += u32::from(job.sends(turn));
                if let Some(continued) = job.continued(turn).filter(|_| entries[turn].uses_left > 0)
                {
                    entries[continued].uses_left += 1;
                }
            }
        }
        Some(entries)
    }

    /// Whether a later turn's prompt holds this one's reply.
    pub fn needs_reply(&self, job: &Job, turn: usize) -> bool {
        !job.is_priming(turn) && self.entries(job).is_some_and(|it| it[turn].uses_left > 0)
    }

    /// `reply` has kept its text.
    pub fn add_reply(&self, job: &Job, turn: usize, reply: &Reply) {
        if let Some(mut entries) = self.entries(job) {
            entries[turn].reply = Some(assistant_message(reply, turn).into());
        }
    }

    /// `write` is given a turn, what the turn that it continues said, and that turn's live reply.
    pub(crate) fn prompt(
        &self,
        job: &Job,
        turn: usize,
        write: impl Fn(usize, Said, Option<Arc<Message>>) -> Said,
    ) -> Prompt {
        let said = match self.entries(job) {
            None => write(turn, Said::default(), None),
            Some(mut entries) => {
                let ancestors = std::iter::successors(Some(turn), |&turn| job.continued(turn));
                let unwritten = ancestors.take_while(|&turn| entries[turn].said.is_none());
                for turn in unwritten.collect::<Vec<_>>().into_iter().rev() {
                    let earlier = job.continued(turn).map(|turn| entries[turn].use_once());
                    let (earlier, reply) = earlier.unwrap_or_default();
                    entries[turn].said = Some(write(turn, earlier, reply));
                }
                entries[turn].use_once().0
            }
        };
        let Said { written: Written { messages, .. }, extras, body } = said;
        body.map_or(Prompt::Messages { messages, extras }, |body| *body)
    }
}

impl Entry {
    fn use_once(&mut self) -> (Said, Option<Arc<Message>>) {
        self.uses_left = self.uses_left.saturating_sub(1);
        match self.uses_left {
            0 => (self.said.take().unwrap_or_default(), self.reply.take()),
            _ => (self.said.clone().unwrap_or_default(), self.reply.clone()),
        }
    }
}
