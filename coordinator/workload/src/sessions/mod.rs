//! Recorded sessions. Each is checked once and kept on disk as the tree of calls that it becomes.

mod content;
mod error;
mod folder;
mod formats;
mod groups;
mod lengths;
mod notes;
mod overlap;
mod place;
mod playlist;
mod record;
mod rows;
mod summary;
mod tree;
mod writer;

use common::plan::{Corpus, Plan, Sessions, Shape};
use common::random::Key;
use proto::turn::Input;
use proto::{Job, Message, Synthetic, Turn};

pub use self::folder::session_files;
pub use self::formats::refuse_misplaced;
pub use self::lengths::earliest_sends;
pub use self::playlist::{Play, Playlist};
use self::writer::{Survey, Writer, system_prompt};
use crate::Error;
use crate::files::{FileName, TempFile};
use crate::turn::turn_of;

/// Of so many sessions with their own text, probes and the baseline take the shortest openings.
const OPENINGS_LOOKED_AT: usize = 15;

pub struct Recordings {
    file: TempFile,
    survey: Survey,
    /// What probes and the baseline send: at least one.
    typical: Vec<Turn>,
}

impl Recordings {
    pub fn open(settings: &Sessions, plan: &Plan, notes: &mut Vec<String>) -> Result<Self, Error> {
        let name = FileName(&settings.path);
        let files = session_files(&settings.path).map_err(|error| name.unreadable(error))?;
        if files.is_empty() {
            return Err(name.error("the folder has no .json, .jsonl or .parquet file"));
        }
        let mut writer = Writer::new(plan, settings)?;
        formats::read(&files, &mut writer)?;
        let (survey, remarks) = (writer.survey, writer.notes.sentences());
        if survey.ends.is_empty() {
            return Err(name.error(summary::why_none_is_left(&survey, settings, &remarks)));
        }
        let sentences = summary::sentences(&survey, settings, plan).into_iter().chain(remarks);
        notes.extend(sentences.map(|sentence| name.note(&sentence)));
        let file = writer.file.finish().map_err(Error::TempFile)?;
        let mut recordings = Self { file, survey, typical: Vec::new() };
        recordings.typical = recordings.typical_calls()?;
        Ok(recordings)
    }

    /// Whether the `other` plan would read its sessions as `plan` has read these.
    pub fn suit(&self, plan: &Plan, other: &Plan) -> bool {
        let settings = |plan: &Plan| {
            plan.load.sessions.clone().map(|it| Sessions { corpus: Corpus::default(), ..it })
        };
        let is_alike = plan.requests == other.requests && plan.endpoints == other.endpoints;
        settings(plan) == settings(other) && (is_alike || !self.survey.depends_on_profile)
    }

    pub fn corpus(&self) -> Corpus {
        self.survey.corpus
    }

    pub fn block_tokens(&self) -> Option<u32> {
        self.survey.block_tokens
    }

    pub fn describe_in(&self, plan: &mut Plan) {
        plan.load.sessions.iter_mut().for_each(|settings| settings.corpus = self.corpus());
    }

    pub fn playlist(&self, shape: &Shape, seed: u64, midway_jobs: u64) -> Playlist {
        Playlist::new(&self.survey, shape, seed, midway_jobs)
    }

    fn stored(&self, session: usize) -> Result<Job, Error> {
        let from = session.checked_sub(1).map_or(0, |before| self.survey.ends[before].byte);
        let read = || Ok(Job::decode(&self.file.bytes(from..self.survey.ends[session].byte)?[..])?);
        read().map_err(Error::TempFile)
    }

    /// A session's name and turns. An output limit of 0 means that none was recorded.
    pub fn session(&self, Play { session, pass }: Play) -> Result<Job, Error> {
        let mut job = self.stored(session)?;
        for turn in &mut job.turns {
            let shared =
                system_prompt(turn).filter(|(_, it)| self.survey.system_prompts[it].is_none());
            turn.shared_bytes = shared.map_or(0, |(text, _)| text.len() as u32);
            match &mut turn.input {
                Some(Input::Blocks(it)) => {
                    it.scope = it.scope.map(|file| Key(0).with(file).with(pass).0)
                }
                Some(Input::Synthetic(text)) => content::rename_blocks(text, pass),
                _ => {}
            }
        }
        Ok(job)
    }

    /// One call for a probe or the baseline. It shares no text with the load's.
    pub fn typical(&self, ordinal: u64) -> Turn {
        self.typical[ordinal as usize % self.typical.len()].clone()
    }

    /// A cold prompt of a session's full length would be dear, and far slower than the load's calls,
    /// which are mostly cached. So generated ones hold only what the median call adds.
    fn typical_calls(&self) -> Result<Vec<Turn>, Error> {
        let (count, mut openings) = (self.survey.ends.len(), Vec::new());
        for session in (0..count).step_by(count.div_ceil(OPENINGS_LOOKED_AT)) {
            let first = self.stored(session)?.turns.swap_remove(0);
            if !matches!(first.input, Some(Input::Blocks(_) | Input::Synthetic(_))) {
                openings.push(Turn { link: None, think_us: 0, ..first });
            }
        }
        openings.sort_by_key(Message::encoded_len);
        openings.truncate(common::BASELINE_REQUESTS as usize);
        if openings.is_empty() {
            let [tokens, output_tokens] = [0, 1].map(|length| {
                let mut all: Vec<_> = self.survey.sample.iter().map(|call| call[length]).collect();
                *all.select_nth_unstable(self.survey.sample.len() / 2).1
            });
            let tokens = tokens.max(common::SHORT_PROBE_TOKENS);
            let text = Input::Synthetic(Synthetic { tokens, ..Synthetic::default() });
            openings.push(Turn { output_tokens, ..turn_of(text) });
        }
        Ok(openings)
    }
}
