//! Mooncake's rows with a `session_id`, as AIPerf writes them.

use common::Micros;
use common::plan::InputLength;
use proto::Synthetic;
use proto::turn::Input;

use crate::Error;
use crate::sessions::content;
use crate::sessions::error::RowError;
use crate::sessions::record::{HashIds, HashedRecord, MILLISECOND, Record};
use crate::sessions::rows::Rows;
use crate::sessions::tree::{Call, Hashed, History, Tree};
use crate::sessions::writer::{BLOCK_ADVICE, Writer};
use crate::trace::BLOCK_TOKENS;

pub const INPUTS: [&str; 4] = ["input_length", "text_input", "messages", "payload"];

/// The pause before each turn of a session, from its `delay` or else its `timestamp`.
#[derive(Default)]
pub struct Pauses {
    last_timestamp: Option<Micros>,
}

impl Pauses {
    /// Also gives whether it counts from the start of the turn before.
    pub fn next(&mut self, fields: &mut Record) -> Result<(Micros, bool), RowError> {
        let timestamp = fields.time("timestamp", MILLISECOND)?;
        let gap = timestamp.zip(self.last_timestamp).map(|(this, last)| this - last);
        let delay = fields.time("delay", MILLISECOND)?;
        let pause = delay.or(gap).unwrap_or_default();
        self.last_timestamp = timestamp.or(self.last_timestamp.map(|last| last + pause));
        Ok((pause, delay.is_none() && gap.is_some()))
    }
}

pub fn read(rows: Rows, writer: &mut Writer) -> Result<(), Error> {
    let file = rows.number;
    let (groups, kept) = rows.grouped_by("session_id")?;
    for group in groups.all() {
        let place = &group.rows[0].place;
        if group.name.is_none() {
            let note = "a row with no session_id is a session of one call; `trace` would send it \
                        at its recorded time";
            writer.notes.add(place, note);
        }
        let mut session = Session { file, ..Session::default() };
        for row in &group.rows {
            let text = kept.text(row)?;
            row.place.read(|| session.add(&text, writer))?;
        }
        writer.push(place, group.name.clone(), session.tree)?;
    }
    Ok(())
}

#[derive(Default)]
struct Session {
    file: u64,
    tree: Tree,
    pauses: Pauses,
    /// The first of the last row's hash ids.
    first_id: Option<u64>,
    follows_payload: bool,
}

impl Session {
    fn add(&mut self, text: &str, writer: &mut Writer) -> Result<(), RowError> {
        let HashedRecord { hash_ids, mut fields } = serde_json::from_str(text)?;
        if INPUTS.iter().filter(|name| fields.has(name)).count() != 1 {
            return Err(RowError::NotOneInput);
        }
        if !hash_ids.0.is_empty() && !fields.has("input_length") {
            writer.notes.unsent("hash_ids");
        }
        let (pause, pauses_from_send) = self.pauses.next(&mut fields)?;
        let mut call = Call {
            after: self.tree.last().into_iter().collect(),
            pause,
            pauses_from_send,
            output_tokens: fields.tokens("output_length")?,
            ..Call::default()
        };
        let (extra, is_payload) = (fields.object("extra")?, fields.has("payload"));
        if is_payload {
            let body = content::body(fields.object("payload")?, extra, &mut call, writer)?;
            self.tree.add(call, History::None, body)?;
        } else {
            content::set_extras(&mut call, fields.list("tools")?, extra, writer)?;
            if let Some(tokens) = fields.tokens("input_length")? {
                self.add_counted(call, tokens, hash_ids, writer)?;
            } else if let Some(text) = fields.text("text_input") {
                self.tree.add(call, self.history()?, Input::Text(text))?;
            } else {
                let entries = content::entries(fields.list("messages")?, writer)?;
                self.tree.add_whole(call, entries)?;
            }
        }
        self.follows_payload = is_payload;
        fields.skip(&["session_id", "type"]);
        writer.notes.left_over(&fields);
        Ok(())
    }

    fn history(&self) -> Result<History, RowError> {
        match self.follows_payload {
            true => Err(RowError::FollowsPayload),
            false => Ok(self.tree.last().map_or(History::None, History::Reply)),
        }
    }

    fn add_counted(
        &mut self,
        call: Call,
        tokens: u32,
        ids: HashIds,
        writer: &Writer,
    ) -> Result<usize, RowError> {
        let block_tokens = writer.settings.block_tokens.unwrap_or(BLOCK_TOKENS);
        ids.check(tokens, block_tokens, BLOCK_ADVICE)?;
        let (ids, scope) = (ids.0, Some(self.file));
        let last_id = std::mem::replace(&mut self.first_id, ids.first().copied());
        match writer.settings.input_length {
            Some(InputLength::Whole) => {
                let prompt = Hashed { tokens, ids, block_tokens, scope, ..Hashed::default() };
                self.tree.add_hashed(call, prompt)
            }
            None if last_id.is_some() && last_id == self.first_id => Err(RowError::AmbiguousLength),
            _ => {
                let mut text =
                    Synthetic { tokens: tokens.max(1), shared_blocks: ids, block_tokens };
                content::rename_blocks(&mut text, self.file);
                self.tree.add(call, self.history()?, Input::Synthetic(text))
            }
        }
    }
}
