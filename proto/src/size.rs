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
        // Shared text has a tag of its own.
        let tags = prompts * (1 + u64::from(self.shared_bytes > 0));
        self.size = Some(generated::Size {
            synthetic_tokens: lead.synthetic_tokens * prompts,
            text_bytes: size.text_bytes,
            text_pieces: size.text_pieces,
            spare_tokens: size.spare_tokens + lead.spare_tokens * tags,
            replies,
        });
    }

    /// The length that was asked for, if we generate its input.
    pub fn generated_tokens(&self) -> Option<u32> {
        match self.input.as_ref()? {
            Input::Synthetic(synthetic) => Some(synthetic.tokens),
            Input::Blocks(blocks) => Some(blocks.tokens),
            Input::ToolResultTokens(tokens) => Some(*tokens),
            Input::Text(_) | Input::Conversation(_) | Input::Body(_) => None,
        }
    }

    /// With no history.
    pub fn turn_size(&self) -> TurnSize {
        self.size_after(&TurnSize::default(), Size::default())
    }

    /// `earlier` is the turn that it continues, and `reply` what it takes of that turn's reply.
    pub fn size_after(&self, earlier: &TurnSize, reply: Size) -> TurnSize {
        let measured = self.size.unwrap_or_default();
        let own =
            self.generated_tokens().map_or(measured.into(), |it| Size::of_synthetic(it.into()));
        let own = own + Size::of_unknown_images(self.image_count() as usize);
        let input = match &self.input {
            Some(Input::Body(_)) => own,
            // It has at most the earlier messages and two more.
            Some(Input::Blocks(_)) => {
                let markers = Size { spare_tokens: earlier.input.spare_tokens, ..Size::default() };
                markers + Size::of_reply(0) + own
            }
            _ => earlier.input + reply + own,
        };
        let (extras, replies) = match self.extras.as_ref().map(|it| it.size.unwrap_or_default()) {
            _ if matches!(self.input, Some(Input::Body(_))) => (Size::default(), measured.replies),
            Some(size) => (size.into(), size.replies),
            None => (earlier.extras, earlier.replies),
        };
        TurnSize { input, extras, replies: replies.max(1), output_tokens: self.output_tokens }
    }
}

/// Each turn with its history, if a reply has the tokens that `output` gives for its limit.
pub fn sizes(turns: &[Turn], output: impl Fn(u32) -> u32) -> Vec<TurnSize> {
    let mut sizes = Vec::<TurnSize>::with_capacity(turns.len());
    for (position, turn) in turns.iter().enumerate() {
        let earlier = turn.continued(position).map(|it| sizes[it]).unwrap_or_default();
        let reply = Size::of_reply(earlier.output_tokens.into());
        let reply = if turn.has_live_reply(position) { reply } else { Size::default() };
        let output_tokens = output(turn.output_tokens);
        sizes.push(TurnSize { output_tokens, ..turn.size_after(&earlier, reply) });
    }
    sizes
}

impl From<generated::Size> for Size {
    fn from(size: generated::Size) -> Self {
        let generated::Size { synthetic_tokens, text_bytes, text_pieces, spare_tokens, .. } = size;
        Self { synthetic_tokens, reply_tokens: 0, text_bytes, text_pieces, spare_tokens }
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
