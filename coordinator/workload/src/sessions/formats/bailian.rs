//! Alibaba's Bailian traces: a row for each call, which names the call before it.

use std::collections::HashMap;

use common::Micros;

use crate::Error;
use crate::files::JsonFields;
use crate::sessions::error::RowError;
use crate::sessions::groups::{Row, RowWriter};
use crate::sessions::record::HashedRecord;
use crate::sessions::rows::{Rows, id_in};
use crate::sessions::tree::{Call, Hashed, Tree};
use crate::sessions::writer::{BLOCK_ADVICE, Writer};

const BLOCK_TOKENS: u32 = 16;

struct Chat {
    id: String,
    parent: Option<String>,
    row: Row,
    children: Vec<usize>,
}

pub fn read(mut rows: Rows, writer: &mut Writer) -> Result<(), Error> {
    let (mut kept, mut chats) = (RowWriter::new()?, Vec::<Chat>::new());
    let mut positions = HashMap::new();
    while let Some((place, text)) = rows.next_row()? {
        let fields: JsonFields = place.read(|| Ok(serde_json::from_str(text)?))?;
        let id = place.read(|| id_in(&fields, "chat_id").ok_or(RowError::Missing("chat_id")))?;
        if let Some(earlier) = positions.insert(id.clone(), chats.len()) {
            return Err(place.error(RowError::Repeated { id, line: chats[earlier].row.place.line }));
        }
        let parent = id_in(&fields, "parent_chat_id").filter(|parent| parent != "-1");
        chats.push(Chat { id, parent, row: kept.keep(place, text)?, children: Vec::new() });
    }
    for child in 0..chats.len() {
        let Chat { parent: Some(parent), row, .. } = &chats[child] else { continue };
        let missing = || row.place.error(RowError::NoParent(parent.clone()));
        let parent = *positions.get(parent).ok_or_else(missing)?;
        chats[parent].children.push(child);
    }

    let (kept, mut is_read) = (kept.finish()?, vec![false; chats.len()]);
    for (root, first) in chats.iter().enumerate().filter(|(_, chat)| chat.parent.is_none()) {
        let (mut tree, mut waiting) = (Tree::default(), vec![(root, None)]);
        while let Some((position, parent)) = waiting.pop() {
            let Chat { row, children, .. } = &chats[position];
            let text = kept.text(row)?;
            let sent = row.place.read(|| call(&text, parent, rows.number, &mut tree, writer))?;
            waiting.extend(children.iter().rev().map(|&child| (child, Some(sent))));
            is_read[position] = true;
        }
        writer.push(&first.row.place, Some(first.id.clone()), tree)?;
    }
    // No root leads to it, so its ancestors go round in a circle.
    let Some(mut position) = is_read.iter().position(|is_read| !is_read) else { return Ok(()) };
    while !std::mem::replace(&mut is_read[position], true) {
        position = chats[position].parent.as_ref().map_or(position, |parent| positions[parent]);
    }
    Err(chats[position].row.place.error(RowError::Cycle(chats[position].id.clone())))
}

/// Gives the call's position and its recorded time, as `parent` does.
fn call(
    text: &str,
    parent: Option<(usize, Micros)>,
    file: u64,
    tree: &mut Tree,
    writer: &mut Writer,
) -> Result<(usize, Micros), RowError> {
    let HashedRecord { hash_ids, mut fields } = serde_json::from_str(text)?;
    let time = fields.time("timestamp", Micros::SECOND)?.ok_or(RowError::Missing("timestamp"))?;
    let tokens = fields.required_tokens("input_length")?;
    let block_tokens = writer.settings.block_tokens.unwrap_or(BLOCK_TOKENS);
    hash_ids.check(tokens, block_tokens, BLOCK_ADVICE)?;
    let call = Call {
        after: parent.iter().map(|(position, _)| *position).collect(),
        pause: parent.map_or(Micros::ZERO, |(_, earlier)| time - earlier),
        pauses_from_send: parent.is_some(),
        output_tokens: fields.tokens("output_length")?,
        ..Call::default()
    };
    fields.skip(&["chat_id", "parent_chat_id", "turn"]);
    fields.0.retain(|name, value| name != "type" || value != "text");
    writer.notes.left_over(&fields);
    let prompt =
        Hashed { tokens, ids: hash_ids.0, block_tokens, scope: Some(file), ..Hashed::default() };
    Ok((tree.add_hashed(call, prompt)?, time))
}
