//! A reply's tool calls and the reasoning that must go back with them, put together from pieces.

use bytes::Bytes;
use common::{Reasoning, Reply, ToolCall};

/// A server that opens calls without end must not fill our memory, nor the next prompt.
const MAX_CALLS: usize = 256;
/// Of ids, names, signatures and sealed reasoning, which no limit on tokens bounds.
const MAX_OTHER_BYTES: usize = 4 << 20;

/// What one event says of a call, besides its arguments.
#[derive(Default)]
pub struct CallHeader {
    /// Its place among the reply's calls, where pieces of several may alternate.
    pub index: Option<u64>,
    pub id: String,
    pub name: String,
    pub signature: String,
    pub is_custom: bool,
}

#[derive(Default)]
struct Thought {
    field: &'static str,
    text: String,
    signature: String,
    sealed: Option<Bytes>,
}

#[derive(Default)]
pub struct Tools {
    /// Each with its arguments so far.
    calls: Vec<(CallHeader, String)>,
    /// The call that arguments now belong to.
    current: Option<usize>,
    thoughts: Vec<Thought>,
    other_bytes: usize,
}

impl Tools {
    fn has_room(&mut self, bytes: usize) -> bool {
        self.other_bytes += bytes;
        self.other_bytes <= MAX_OTHER_BYTES
    }

    /// Finds the call that this is about, and says whether it is a new one. Servers differ: some
    /// repeat the id and name beside each piece, and some give every call the index 0 or none.
    pub fn turn_to(&mut self, header: CallHeader) -> bool {
        let has_same_place = |(known, _): &(CallHeader, String)| known.index == header.index;
        let known = self.calls.iter().rposition(has_same_place).filter(|&place| {
            match (&*header.id, &*self.calls[place].0.id) {
                ("", _) => header.index.is_some() || header.name.is_empty(),
                (id, known) => id == known,
            }
        });
        if let Some(place) = known {
            self.current = known;
            let known = &mut self.calls[place].0;
            if known.name.is_empty() {
                known.name = header.name;
            }
            return false;
        }
        let bytes = header.id.len() + header.name.len() + header.signature.len();
        self.current = Some(self.calls.len()).filter(|&n| n < MAX_CALLS && self.has_room(bytes));
        self.calls.extend(self.current.map(|_| (header, String::new())));
        true
    }

    /// Arguments that follow are not of a call for us to answer.
    pub fn leave_call(&mut self) {
        self.current = None;
    }

    pub fn arguments(&mut self) -> Option<&mut String> {
        Some(&mut self.calls[self.current?].1)
    }

    /// A last event lists them all again.
    pub fn forget_calls(&mut self) {
        (self.calls, self.current) = (Vec::new(), None);
    }

    /// Reasoning text that follows came in this field. Without this call, none is kept.
    pub fn open_thought(&mut self, field: &'static str, is_new: bool) {
        if (is_new || self.thoughts.is_empty()) && self.has_room(size_of::<Thought>()) {
            self.thoughts.push(Thought { field, ..Thought::default() });
        }
    }

    pub fn thought(&mut self) -> Option<&mut String> {
        Some(&mut self.thoughts.last_mut()?.text)
    }

    pub fn sign_thought(&mut self, signature: &str) {
        if self.has_room(signature.len())
            && let Some(thought) = self.thoughts.last_mut()
        {
            thought.signature += signature;
        }
    }

    pub fn add_sealed(&mut self, json: &str) {
        if self.has_room(json.len() + size_of::<Thought>()) {
            let sealed = Some(Bytes::copy_from_slice(json.as_bytes()));
            self.thoughts.push(Thought { sealed, ..Thought::default() });
        }
    }

    pub fn add_to(mut self, reply: &mut Reply) {
        self.calls.retain(|(header, _)| !header.name.is_empty());
        for (header, arguments) in self.calls {
            let (mut call, unparsed) = ToolCall::new(&header.id, &header.name, arguments);
            match unparsed {
                Some(text) if header.is_custom => call.arguments = text.into(),
                Some(text) => reply.cut_arguments += &text,
                None => {}
            }
            reply.tool_calls.push(ToolCall {
                has_own_id: !header.id.is_empty(),
                is_custom: header.is_custom,
                signature: header.signature.into(),
                ..call
            });
        }
        if !reply.tool_calls.is_empty() {
            let kept = self.thoughts.into_iter().map(|thought| match thought {
                Thought { sealed: Some(json), .. } => Reasoning::Sealed(json),
                Thought { field, text, signature, .. } => {
                    Reasoning::Text { field, text: text.into(), signature: signature.into() }
                }
            });
            reply.reasoning = kept.collect();
        }
    }
}
