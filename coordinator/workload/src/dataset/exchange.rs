//! A recorded conversation, as the calls that replay it.

use proto::conversation::Entry;
use proto::conversation::entry::Role;
use proto::turn::Input;
use proto::{Conversation, Link, Turn};

use crate::turn::turn_of;

/// One call, and what is known of its reply.
#[derive(Default)]
pub struct Exchange {
    /// The messages since the last reply.
    pub entries: Vec<Entry>,
    /// Takes their place, and that of the history.
    pub body: Option<String>,
    pub reply: Option<Entry>,
    /// As the server counted them.
    pub reply_tokens: Option<u32>,
    pub limit: Option<u32>,
    pub expected: Option<String>,
    pub pause_us: u64,
}

fn asks(entries: &[Entry]) -> bool {
    entries.iter().any(|entry| matches!(entry.role(), Role::User | Role::Tool))
}

/// One request with all the messages, but for a reply at their end.
pub fn as_one(mut entries: Vec<Entry>) -> Vec<Exchange> {
    let reply = entries.pop_if(|last| last.role() == Role::Assistant);
    Vec::from_iter(asks(&entries).then(|| Exchange { entries, reply, ..Exchange::default() }))
}

/// A call before each reply, and one for a last message that has none. A greeting that answers
/// nothing stays in the first call.
pub fn one_by_one(entries: Vec<Entry>) -> Vec<Exchange> {
    let (mut exchanges, mut pending) = (Vec::new(), Vec::new());
    for entry in entries {
        let is_reply = entry.role() == Role::Assistant && asks(&pending);
        pending.push(entry);
        if is_reply {
            exchanges.extend(as_one(std::mem::take(&mut pending)));
        }
    }
    exchanges.extend(as_one(pending));
    exchanges
}

/// The server's replies take the place of the recorded ones, unless the history is to be the
/// recorded one. A recorded tool call always stays, since the next message is its result.
pub fn turns(exchanges: Vec<Exchange>, recorded_history: bool) -> Vec<Turn> {
    let mut last_reply: Option<Entry> = None;
    let turn = |(exchange, number): (Exchange, u32)| {
        let Exchange { mut entries, body, reply, limit, expected, pause_us, .. } = exchange;
        let recorded = reply.as_ref().map(|reply| reply.text.clone()).filter(|it| !it.is_empty());
        let is_result = entries.first().is_some_and(|first| first.role() == Role::Tool);
        let kept = std::mem::replace(&mut last_reply, reply)
            .filter(|reply| recorded_history || is_result || !reply.tool_calls.is_empty());
        let link = number.checked_sub(1).filter(|_| kept.is_some() || body.is_some()).map(|last| {
            Link { after: vec![last], continues: body.is_none().then_some(last), ..Link::default() }
        });
        entries.splice(..0, kept);
        let input = match (body, &mut entries[..]) {
            (Some(body), _) => Input::Body(body),
            (None, [only]) if only.role() == Role::User && only.image_urls.is_empty() => {
                Input::Text(std::mem::take(&mut only.text))
            }
            (None, _) => Input::Conversation(Conversation { entries }),
        };
        let (output_tokens, expected) = (limit.unwrap_or(0), expected.or(recorded));
        Turn { output_tokens, expected, think_us: pause_us, link, ..turn_of(input) }
    };
    exchanges.into_iter().zip(0..).map(turn).collect()
}
