//! Counting tokens. A *bundle* is a tokenizer in a form that can travel to workers: the name of an
//! OpenAI vocabulary, or the text of a `tokenizer.json`.

use std::io::Read;

use common::plan::TokenizerSource;
use tiktoken_rs::CoreBPE;
use tokenizers::EncodeOptions;

use super::hub;
use super::prose::Prose;
use crate::{Error, files};

/// Several times the largest in use, and small enough to send to a worker.
pub const LARGEST_BUNDLE_BYTES: usize = 128 << 20;

type Vocabulary = fn() -> &'static CoreBPE;

const VOCABULARIES: [(&str, Vocabulary); 6] = [
    ("o200k_base", tiktoken_rs::o200k_base_singleton),
    ("o200k_harmony", tiktoken_rs::o200k_harmony_singleton),
    ("cl100k_base", tiktoken_rs::cl100k_base_singleton),
    ("p50k_base", tiktoken_rs::p50k_base_singleton),
    ("p50k_edit", tiktoken_rs::p50k_edit_singleton),
    ("r50k_base", tiktoken_rs::r50k_base_singleton),
];

pub enum Tokenizer {
    OpenAi(&'static CoreBPE),
    HuggingFace(Box<tokenizers::Tokenizer>, EncodeOptions),
}

impl Tokenizer {
    pub fn load(bundle: &[u8]) -> Result<Self, String> {
        if let Some((_, load)) = VOCABULARIES.iter().find(|(name, _)| name.as_bytes() == bundle) {
            return Ok(Self::OpenAi(load()));
        }
        let tokenizer = tokenizers::from_bytes(bundle)
            .map_err(|error| format!("it is not a usable tokenizer.json ({error})"))?;
        let options = EncodeOptions::no_specials().without_padding().without_truncation();
        Ok(Self::HuggingFace(Box::new(tokenizer), options))
    }

    pub fn count(&self, text: &str) -> Option<u64> {
        let count = match self {
            Self::OpenAi(vocabulary) => vocabulary.count_ordinary(text),
            Self::HuggingFace(tokenizer, options) => {
                tokenizer.encode(text, options).wait().ok()?.first()?.ids().len()
            }
        };
        Some(count as u64)
    }
}

/// Fetches the tokenizer and tries it out.
pub fn bundle(source: &TokenizerSource, notes: &mut Vec<String>) -> Result<Vec<u8>, Error> {
    let (name, bundle) = match source {
        TokenizerSource::HuggingFace(name) => (name.clone(), hub::tokenizer_json(name)),
        TokenizerSource::OpenAi(name) => (name.clone(), vocabulary(name)),
        TokenizerSource::File(path) => {
            let mut json = Vec::new();
            let read = files::open(path)?.take(LARGEST_BUNDLE_BYTES as u64).read_to_end(&mut json);
            (path.display().to_string(), read.map(|_| json).map_err(|error| error.to_string()))
        }
    };
    let tried = bundle.and_then(|bundle| {
        if bundle.len() >= LARGEST_BUNDLE_BYTES {
            return Err(format!("it is larger than {} MiB", LARGEST_BUNDLE_BYTES >> 20));
        }
        notes.extend(try_out(&Tokenizer::load(&bundle)?)?);
        Ok(bundle)
    });
    tried.map_err(|cause| Error::Tokenizer { name, cause })
}

fn vocabulary(name: &str) -> Result<Vec<u8>, String> {
    let names = VOCABULARIES.map(|(name, _)| name);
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
