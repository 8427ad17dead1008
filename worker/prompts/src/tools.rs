//! A reply as the next prompt holds it, and the results of the tools that it called.

use std::sync::Arc;

use common::{Message, Reply, Role, ToolCall};

/// Stands for a reply with no text, or for a result that nobody gave. Servers refuse empty ones.
const PLACEHOLDER: &str = "OK";

/// Mistral takes only ids of nine letters and digits.
pub fn made_up_id(turn: usize, place: usize) -> String {
    format!("c{turn:05x}{:03x}", place % 0x1000)
}

pub fn assistant_message(reply: &Reply, turn: usize) -> Message {
    let text = [&*reply.answer, &reply.cut_arguments].concat();
    let text = match text.trim().is_empty() {
        false => text,
        true if !reply.tool_calls.is_empty() => String::new(),
        // It reasoned until its tokens ran out.
        true if !reply.other_text.trim().is_empty() => reply.other_text.clone(),
        true => PLACEHOLDER.into(),
    };
    let with_id = |(place, call): (usize, &ToolCall)| match call.id.is_empty() {
        true => ToolCall { id: made_up_id(turn, place).into(), ..call.clone() },
        false => call.clone(),
    };
    Message {
        tool_calls: reply.tool_calls.iter().enumerate().map(with_id).collect(),
        reasoning: reply.reasoning.clone(),
        ..Message::new(Role::Assistant, text)
    }
}

/// Adds messages to a conversation, so that each call gets one result and each result has a call.
pub struct Dialogue {
    messages: Vec<Arc<Message>>,
    unanswered: Vec<ToolCall>,
}

impl Dialogue {
    pub fn after(messages: Vec<Arc<Message>>) -> Self {
        Self { messages, unanswered: Vec::new() }
    }

    pub fn unanswered(&self) -> usize {
        self.unanswered.len()
    }

    /// Any message but a tool's result.
    pub fn add(&mut self, message: Arc<Message>) {
        self.answer_the_rest();
        self.unanswered = message.calls().into();
        self.messages.push(message);
    }

    /// It answers the call with this id, or else the first that is open.
    pub fn add_result(&mut self, call_id: &str, result: Message) {
        let named = self.unanswered.iter().position(|call| call.id.to_str() == call_id);
        let call =
            (!self.unanswered.is_empty()).then(|| self.unanswered.remove(named.unwrap_or(0)));
        let role = if call.is_some() { Role::Tool } else { Role::User };
        let is_empty = result.text.is_empty() && result.images.is_empty();
        let text = if is_empty { PLACEHOLDER.into() } else { result.text };
        let tool_calls = call.into_iter().collect();
        self.messages.push(Arc::new(Message { role, text, tool_calls, ..result }));
    }

    fn answer_the_rest(&mut self) {
        while !self.unanswered.is_empty() {
            self.add_result("", Message::default());
        }
    }

    pub fn end(mut self) -> Vec<Arc<Message>> {
        self.answer_the_rest();
        self.messages
    }
}
