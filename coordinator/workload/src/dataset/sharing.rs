//! Finds how much of the start of each prompt other rows have too, in a fixed amount of memory.
//!
//! A prompt is hashed up to each place where a tag could go. A hash that comes twice marks shared
//! text. The filters may take text for shared that is not, which only moves its tag further on.

use std::hash::{DefaultHasher, Hasher};

use common::plan::JsonObject;
use common::{batch_in_body, texts_in_body};
use proto::Turn;
use proto::conversation::entry::Role;
use proto::turn::Input;

const FILTER_WORDS: usize = 1 << 20;

/// A Bloom filter. Its pages take memory only once they are written to.
struct Filter(Vec<u64>);

impl Filter {
    fn new() -> Self {
        Self(vec![0; FILTER_WORDS])
    }

    fn place(hash: u64) -> (usize, u64) {
        let bits = [40, 46, 52, 58].iter().fold(0, |bits, shift| bits | 1 << (hash >> shift & 63));
        (hash as usize % FILTER_WORDS, bits)
    }

    fn contains(&self, hash: u64) -> bool {
        let (word, bits) = Self::place(hash);
        self.0[word] & bits == bits
    }

    /// Returns whether it was new.
    fn insert(&mut self, hash: u64) -> bool {
        let (word, bits) = Self::place(hash);
        let before = self.0[word];
        self.0[word] |= bits;
        before & bits != bits
    }
}

pub struct SharingFinder {
    seen: Filter,
    shared: Filter,
}

impl SharingFinder {
    pub fn new() -> Self {
        Self { seen: Filter::new(), shared: Filter::new() }
    }

    pub fn add(&mut self, first: &Turn) {
        let Cuts { cuts, whole } = Cuts::of(first);
        // A copy of a row shares what comes before its last message. That message stays cold, as
        // it does when the file starts again.
        let is_copy = !self.seen.insert(whole);
        for cut in cuts.iter().filter(|cut| !(is_copy && cut.is_in_last)) {
            if !self.seen.insert(cut.hash) {
                self.shared.insert(cut.hash);
            }
        }
    }

    pub fn finish(self) -> Sharing {
        Sharing(self.shared)
    }
}

pub struct Sharing(Filter);

impl Sharing {
    /// See `Turn::shared_bytes`.
    pub fn shared_bytes(&self, first: &Turn) -> u32 {
        let cuts = Cuts::of(first).cuts.into_iter();
        cuts.take_while(|cut| self.0.contains(cut.hash)).last().map_or(0, |cut| cut.bytes)
    }
}

/// The length of the system prompt with which a turn begins.
pub fn system_bytes(first: &Turn) -> u32 {
    let Some(Input::Conversation(conversation)) = &first.input else { return 0 };
    let system = conversation.entries.iter().take_while(|entry| entry.role() == Role::System);
    system.map(|entry| entry.text.len() as u32).sum()
}

struct Cut {
    /// Of all the text before it.
    bytes: u32,
    hash: u64,
    is_in_last: bool,
}

struct Cuts {
    cuts: Vec<Cut>,
    whole: u64,
}

impl Cuts {
    fn of(turn: &Turn) -> Self {
        match &turn.input {
            Some(Input::Text(text)) => Self::of_texts(&[text]),
            Some(Input::Conversation(conversation)) => {
                Self::of_texts(&Vec::from_iter(conversation.entries.iter().map(|it| &it.text)))
            }
            Some(Input::Body(json)) => {
                let mut body: JsonObject = serde_json::from_str(json).unwrap_or_default();
                // The inputs of a batch are prompts of their own.
                if batch_in_body(&mut body).is_some() {
                    return Self::of_texts(&[]);
                }
                Self::of_texts(&Vec::from_iter(texts_in_body(&mut body).into_iter().map(|it| &*it)))
            }
            _ => Self::of_texts(&[]),
        }
    }

    fn of_texts(texts: &[&String]) -> Self {
        let (mut hasher, mut bytes, mut cuts) = (DefaultHasher::new(), 0, Vec::new());
        for (number, text) in texts.iter().enumerate() {
            // A last message that comes again inside a longer chat is not shared by that: when the
            // file starts again, the whole prompt would be cached.
            let is_in_last = number + 1 == texts.len();
            hasher.write(&[0xff, is_in_last.into()]);
            let mut rest = text.as_str();
            while !rest.is_empty() {
                let piece;
                (piece, rest) = rest.split_at(next_cut(rest));
                hasher.write(piece.as_bytes());
                bytes += piece.len() as u32;
                if !(is_in_last && rest.is_empty()) {
                    cuts.push(Cut { bytes, hash: hasher.finish(), is_in_last });
                }
            }
        }
        hasher.write_u8(0xfe);
        Self { cuts, whole: hasher.finish() }
    }
}

/// After a line if one ends soon, or else a sentence, a word or a character. It depends only on
/// the text before it, so that equal starts are cut alike.
fn next_cut(text: &str) -> usize {
    let bytes = text.as_bytes();
    let is_cut = |&at: &usize| match bytes[at - 1] {
        b'\n' => true,
        b' ' => at >= 512 || at >= 128 && matches!(bytes[at - 2], b'.' | b'?' | b'!'),
        _ => at >= 1024 && text.is_char_boundary(at),
    };
    (32..bytes.len()).find(is_cut).unwrap_or(bytes.len())
}
