//! A turn's size, which is what its cost follows from.

use common::plan::{JsonObject, reply_count};
use common::{Size, TurnSize};

use crate::generated::conversation::Entry;
use crate::generated::turn::Input;
use crate::generated::{self, Extras, Turn};

impl Turn {
    /// Notes the size of the user's own input, which a shared prefix of this length will precede.
    pub fn measure(&mut self, prefix_tokens: u32) {
        self.extras.iter_mut().for_each(Extras::measure);
        let (size, replies, prompts) = match &self.input {
            None | Some(Input::Synthetic(_) | Input::Blocks(_) | Input::ToolResultTokens(_)) => {
                return;
            }
            Some(Input::Text(text)) => (Size::of_message(text), 1, 1),
            Some(Input::Conversation(conversation)) => {
                (conversation.entries.iter().map(Entry::size).sum(), 1, 1)
            }
            Some(Input::Body(json)) => {
                let body: JsonObject = serde_json::from_str(json).unwrap_or_default();
                (Size::of_fields(&body), reply_count(&body), batch_size(&body))
            }
        };
        // Each prompt of a batch gets the prefix, or the tag that makes it unique.
        let lead = Size::of_synthetic(prefix_tokens.into());
        self.size = Some(generated::Size {
            synthetic_tokens: lead.synthetic_tokens * prompts,
            text_bytes: size.text_bytes,
            text_pieces: size.text_pieces,
            spare_tokens: size.spare_tokens + lead.spare_tokens * prompts,
            replies,
        });
    }

    pub fn turn_size(&self) -> TurnSize {
        let measured = self.size.unwrap_or_default();
        let input = match &self.input {
            Some(Input::Synthetic(synthetic)) => Size::of_synthetic(synthetic.tokens.into()),
            _ => Size {
                synthetic_tokens: measured.synthetic_tokens,
                reply_tokens: 0,
                text_bytes: measured.text_bytes,
                text_pieces: measured.text_pieces,
                spare_tokens: measured.spare_tokens,
            },
        };
        TurnSize { input, replies: measured.replies.max(1), output_tokens: self.output_tokens }
    }
}

impl Entry {
    fn size(&self) -> Size {
        let calls = self.tool_calls.iter().flat_map(|call| [&call.id, &call.name, &call.arguments]);
        let answered = Some(&self.tool_call_id).filter(|id| !id.is_empty());
        let texts = calls.chain(answered).chain([&self.text]).map(|text| Size::of_message(text));
        texts.sum::<Size>() + Size::of_unknown_images(self.image_urls.len())
    }
}

impl Extras {
    fn measure(&mut self) {
        let fields: JsonObject = serde_json::from_str(&self.fields_json).unwrap_or_default();
        let tools = serde_json::from_str(&self.tools_json).ok();
        let size = tools.iter().map(Size::of_json).sum::<Size>() + Size::of_fields(&fields);
        self.size = Some(generated::Size {
            synthetic_tokens: 0,
            text_bytes: size.text_bytes,
            text_pieces: size.text_pieces,
            spare_tokens: size.spare_tokens,
            replies: reply_count(&fields),
        });
    }
}

/// How many prompts a body holds.
fn batch_size(body: &JsonObject) -> u64 {
    let lists = ["prompt", "input"].into_iter().filter_map(|field| body.get(field)?.as_array());
    lists.flatten().filter(|item| item.is_string()).count().max(1) as u64
}
