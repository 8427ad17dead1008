//! Fetches a tokenizer as a *bundle*, the form in which it travels to workers.

mod hub;

use std::io::Read;

use common::plan::TokenizerSource;
use text::{Prose, Tokenizer};

use crate::{Error, files};

/// Several times the largest in use, and small enough to send to a worker.
const MAX_BUNDLE_BYTES: usize = 128 << 20;

/// Fetches the tokenizer and tries it out.
pub fn bundle(source: &TokenizerSource, notes: &mut Vec<String>) -> Result<Vec<u8>, Error> {
    let (name, bundle) = match source {
        TokenizerSource::HuggingFace(name) => (name.clone(), hub::tokenizer_json(name)),
        TokenizerSource::OpenAi(name) => (name.clone(), vocabulary(name)),
        TokenizerSource::File(path) => {
            let mut json = Vec::new();
            let read = files::open(path)?.take(MAX_BUNDLE_BYTES as u64).read_to_end(&mut json);
            (path.display().to_string(), read.map(|_| json).map_err(|error| error.to_string()))
        }
    };
    let tried = bundle.and_then(|bundle| {
        if bundle.len() >= MAX_BUNDLE_BYTES {
            return Err(format!("it is larger than {} MiB", MAX_BUNDLE_BYTES >> 20));
        }
        notes.extend(try_out(&Tokenizer::load(&bundle).map_err(|error| error.to_string())?)?);
        Ok(bundle)
    });
    tried.map_err(|cause| Error::Tokenizer { name, cause })
}

fn vocabulary(name: &str) -> Result<Vec<u8>, String> {
    let names = Tokenizer::vocabulary_names();
    match names.contains(&name) {
        true => Ok(name.into()),
        false => Err(format!("the OpenAI vocabularies are {}", names.join(", "))),
    }
}

/// Lengths add up only if tokens do not span words; a note says so where they do.
fn try_out(tokenizer: &Tokenizer) -> Result<Option<String>, String> {
    const TOKENS: u32 = 2000;
    let mut text = String::new();
    Prose::new(Some(tokenizer)).passage(&mut text, 0, TOKENS);
    let count = tokenizer.count(&text).filter(|&count| count > 0);
    let count = count.ok_or("it cannot encode English text")?;
    Ok((count != u64::from(TOKENS)).then(|| {
        format!("with this tokenizer, a prompt written to be {TOKENS} tokens counts as {count}")
    }))
}
