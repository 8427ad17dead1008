//! A user's own prompts, with what keeps them out of the server's cache or puts them into it.

use common::plan::{Cache, JsonObject};
use common::random::Key;
use common::{batch_in_body, texts_in_body};

use crate::generated::Generator;

/// What goes into a prompt that has no history.
pub struct Lead {
    /// Before all of it.
    first: String,
    /// After the text that other jobs share.
    unique: String,
    shared_bytes: usize,
}

/// An odd factor keeps the numbers distinct, and makes their first digits differ.
fn tag(number: u64) -> String {
    format!("[{:012x}] ", number.wrapping_mul(0x9e37_79b9_7f4b) % (1 << 48))
}

impl Lead {
    pub fn of(generator: Generator, shared_bytes: u32) -> Self {
        let Generator { plan, id, prose, .. } = generator;
        let (first, unique) = match plan.cache {
            Cache::Repeat if !id.is_probe => Default::default(),
            // The shared text is cold when a step begins.
            Cache::Cold if shared_bytes > 0 && !id.is_probe => {
                (tag(generator.shared_key().0), tag(generator.job_number()))
            }
            Cache::Cold | Cache::Repeat => (tag(generator.job_number()), String::new()),
            Cache::SharedPrefix { tokens, groups } => {
                let group = Key::of_step(plan, id.step).group_of(id.index, groups);
                let (mut text, number) =
                    (String::new(), generator.shared_key().0.wrapping_add(group));
                prose.passage(&mut text, number, generator.cost(tokens));
                (text + "\n\n", String::new())
            }
        };
        Self { first, unique, shared_bytes: shared_bytes as usize }
    }

    /// `texts` are in the order in which a model reads them.
    pub fn add_to(&self, mut texts: Vec<&mut String>) {
        let mut shared = self.shared_bytes;
        let first_unshared = texts.iter().position(|text| match shared.checked_sub(text.len()) {
            Some(rest) => {
                shared = rest;
                false
            }
            None => true,
        });
        let place = first_unshared.map(|place| (place, texts[place].floor_char_boundary(shared)));
        if let Some((place, at)) = place.or(texts.len().checked_sub(1).map(|last| (last, 0))) {
            texts[place].insert_str(at, &self.unique);
            texts[0].insert_str(0, &self.first);
        }
    }

    pub fn add_to_body(&self, body: &mut JsonObject) {
        match batch_in_body(body) {
            // Each prompt of a batch is cached on its own.
            Some(prompts) => prompts.into_iter().for_each(|text| self.add_to(vec![text])),
            None => self.add_to(texts_in_body(body)),
        }
    }
}
