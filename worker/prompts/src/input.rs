//! What one turn adds to the prompt before it.

use std::sync::Arc;

use common::plan::{Images, JsonObject};
use common::random::{Key, Stream};
use common::{Extras, Image, Message, Prompt, Role, ToolCall};
use proto::Job;
use proto::conversation::{Entry, entry};
use proto::turn::Input;

use crate::blocks::{self, Written};
use crate::generated::Generator;
use crate::history::Said;
use crate::image;
use crate::own::Lead;
use crate::tools::{Dialogue, made_up_id};

/// For a trace's images, where the request type gives no size.
const USUAL_IMAGE_SIDE: u32 = 512;
/// Keeps a made-up reply's text apart from that of its turn's tool results.
const REPLY_PART: u64 = u64::MAX;

/// `reply` is the continued turn's live one, if that turn was sent.
pub fn write(generator: Generator, job: &Job, earlier: Said, reply: Option<Arc<Message>>) -> Said {
    let position = generator.id.turn as usize;
    let turn = &job.turns[position];
    let extras = turn.extras.as_ref().map(extras_of).or(earlier.extras);
    let lead = || Lead::of(generator, turn.shared_bytes);
    match &turn.input {
        Some(Input::Blocks(blocks)) => {
            let written = blocks::write(generator, blocks, earlier.written);
            return Said { written, extras, body: None };
        }
        Some(Input::Body(json)) => {
            // The coordinator wrote this text from an object.
            let mut body: JsonObject = serde_json::from_str(json).unwrap_or_default();
            lead().add_to_body(&mut body);
            return Said { body: Some(Prompt::Body(body).into()), ..Said::default() };
        }
        _ => {}
    }

    let has_history = !earlier.written.messages.is_empty();
    let mut dialogue = Dialogue::after(earlier.written.messages);
    if let Some(continued) = job.continued(position).filter(|_| job.has_live_reply(position)) {
        // Every turn that continues it makes up the same one.
        let mut of_continued = generator;
        of_continued.id.turn = continued as u32;
        let tokens = job.turns[continued].output_tokens;
        let made_up = || of_continued.message(Role::Assistant, REPLY_PART, tokens).into();
        dialogue.add(reply.unwrap_or_else(made_up));
    }
    let lead = (!has_history).then_some(lead);
    match &turn.input {
        Some(Input::Synthetic(synthetic)) => dialogue.add(generator.synthetic(synthetic).into()),
        Some(Input::Text(text)) => {
            let mut text = text.clone();
            lead.into_iter().for_each(|lead| lead().add_to(vec![&mut text]));
            dialogue.add(Message::new(Role::User, text).into());
        }
        Some(Input::Conversation(conversation)) => {
            let mut entries = conversation.entries.clone();
            if let Some(lead) = lead {
                lead().add_to(entries.iter_mut().map(|entry| &mut entry.text).collect());
            }
            add_entries(&mut dialogue, entries, position);
        }
        Some(Input::ToolResultTokens(tokens)) => {
            let results = dialogue.unanswered().max(1) as u32;
            for part in 0..results {
                let share = tokens / results + u32::from(part < tokens % results);
                dialogue.add_result("", generator.message(Role::Tool, part.into(), share));
            }
        }
        None | Some(Input::Blocks(_) | Input::Body(_)) => {}
    }
    let mut messages = dialogue.end();
    if let (Some(images), Some(last)) = (images_of(generator, job), messages.last_mut()) {
        let key = Key(generator.number()).stream(Stream::Image);
        let drawn = (0..images.count).map(|n| image::draw(images, key.with(n.into())));
        Arc::make_mut(last).images.extend(drawn);
    }
    Said { written: Written { messages, edges: Vec::new() }, extras, body: None }
}

fn extras_of(extras: &proto::Extras) -> Arc<Extras> {
    // The coordinator wrote these texts from a list and an object, or left them empty.
    Arc::new(Extras {
        tools: serde_json::from_str(&extras.tools_json).unwrap_or_default(),
        fields: serde_json::from_str(&extras.fields_json).unwrap_or_default(),
        ..Extras::default()
    })
}

fn images_of(generator: Generator, job: &Job) -> Option<Images> {
    let of_type = generator.plan.requests[job.request_type_id()].images;
    let usual = Images { count: 0, width: USUAL_IMAGE_SIDE, height: USUAL_IMAGE_SIDE };
    match job.turns[generator.id.turn as usize].image_count {
        Some(count) => Some(Images { count, ..of_type.unwrap_or(usual) }),
        None => of_type.filter(|_| generator.id.turn == 0),
    }
}

fn add_entries(dialogue: &mut Dialogue, entries: Vec<Entry>, turn: usize) {
    let mut calls_so_far = 0;
    for entry in entries {
        let role = match entry.role() {
            entry::Role::User => Role::User,
            entry::Role::System => Role::System,
            entry::Role::Assistant => Role::Assistant,
            entry::Role::Tool => Role::Tool,
        };
        let (mut text, mut tool_calls) = (entry.text, Vec::new());
        for call in entry.tool_calls {
            calls_so_far += 1;
            // Apart from the ids of the live reply before it, which count from 0.
            let id =
                if call.id.is_empty() { made_up_id(turn, 0x800 + calls_so_far) } else { call.id };
            let (call, unparsed) = ToolCall::new(&id, &call.name, call.arguments);
            text.extend(unparsed);
            tool_calls.push(call);
        }
        let images = entry.image_urls.iter().map(|url| Image::at(url)).collect();
        let message = Message { images, tool_calls, ..Message::new(role, text) };
        match role {
            Role::Tool => dialogue.add_result(&entry.tool_call_id, message),
            Role::Assistant if message.text.is_empty() && message.calls().is_empty() => {}
            _ => dialogue.add(message.into()),
        }
    }
}
