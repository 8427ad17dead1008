//! A prompt with its request type's system text, in the views that the APIs need.

use std::sync::Arc;

use common::{Image, JsonText, Message, Role};

#[derive(Clone, Copy)]
pub struct Conversation<'a> {
    pub system: Option<&'a Message>,
    pub messages: &'a [Arc<Message>],
}

impl<'a> Conversation<'a> {
    pub fn turns(self) -> impl Iterator<Item = &'a Message> {
        self.system.into_iter().chain(self.messages.iter().map(Arc::as_ref))
    }

    /// Every message but the system's.
    pub fn dialogue(self) -> impl Iterator<Item = &'a Message> {
        self.turns().filter(|message| message.role != Role::System)
    }

    /// The same one at a time, except that the results of parallel tool calls come together.
    pub fn dialogue_with_results_together(self) -> impl Iterator<Item = &'a [Arc<Message>]> {
        let groups = self.messages.chunk_by(|one, next| [one.role, next.role] == [Role::Tool; 2]);
        groups.filter(|group| group[0].role != Role::System)
    }

    pub fn images(self) -> impl Iterator<Item = &'a Image> {
        self.turns().flat_map(|message| &message.images)
    }

    pub fn texts(self) -> impl Iterator<Item = &'a JsonText> {
        self.turns().flat_map(Message::texts)
    }

    pub fn dialogue_texts(self) -> impl Iterator<Item = &'a JsonText> {
        self.dialogue().flat_map(Message::texts)
    }

    pub fn system_texts(self) -> impl Iterator<Item = &'a JsonText> {
        let system = self.turns().filter(|message| message.role == Role::System);
        system.map(|message| &message.text).filter(|text| !text.is_empty())
    }
}
