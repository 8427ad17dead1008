//! A prompt with its request type's system text, in the views that the APIs need.

use std::borrow::Cow;

use common::{Image, Message, Role};

#[derive(Clone, Copy)]
pub struct Conversation<'a> {
    pub system: Option<&'a str>,
    pub messages: &'a [Message],
}

#[derive(Clone, Copy)]
pub struct Turn<'a> {
    pub role: Role,
    pub text: &'a str,
    pub images: &'a [Image],
}

impl<'a> Conversation<'a> {
    pub fn turns(self) -> impl Iterator<Item = Turn<'a>> {
        let system = self.system.map(|text| Turn { role: Role::System, text, images: &[] });
        let turn = |message: &'a Message| Turn {
            role: message.role,
            text: &message.text,
            images: &message.images,
        };
        system.into_iter().chain(self.messages.iter().map(turn))
    }

    /// The turns of the user and the assistant.
    pub fn dialogue(self) -> impl Iterator<Item = Turn<'a>> {
        self.turns().filter(|turn| turn.role != Role::System)
    }

    pub fn images(self) -> impl Iterator<Item = &'a Image> {
        self.turns().flat_map(|turn| turn.images)
    }

    pub fn text(self) -> Cow<'a, str> {
        paragraphs(self.turns())
    }

    pub fn dialogue_text(self) -> Cow<'a, str> {
        paragraphs(self.dialogue())
    }

    pub fn system_text(self) -> Cow<'a, str> {
        paragraphs(self.turns().filter(|turn| turn.role == Role::System))
    }

    pub fn bytes(self) -> usize {
        let texts = self.turns().map(|turn| turn.text.len());
        texts.chain(self.images().map(|image| image.base64.len())).sum()
    }
}

fn paragraphs<'a>(turns: impl Iterator<Item = Turn<'a>>) -> Cow<'a, str> {
    let texts = turns.map(|turn| Cow::Borrowed(turn.text));
    texts.reduce(|all, next| all + "\n\n" + next).unwrap_or_default()
}
