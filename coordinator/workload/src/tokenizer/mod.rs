//! Fetches a tokenizer as a *bundle*, the form in which it travels to workers.

mod error;
mod hub;

use std::io::Read;

use common::plan::TokenizerSource;
use text::{Prose, Tokenizer};

use self::error::{LoadError, MAX_BUNDLE_BYTES};
use crate::hub::Hub;
use crate::{Error, files};

/// Fetches the tokenizer and tries it out.
pub fn bundle(source: &TokenizerSource, notes: &mut Vec<String>) -> Result<Vec<u8>, Error> {
    let (name, bundle) = match source {
        TokenizerSource::HuggingFace(name) => {
            (name.clone(), hub::tokenizer_json(&Hub::from_environment(), name))
        }
        TokenizerSource::OpenAi(name) => (name.clone(), vocabulary(name)),
        TokenizerSource::File(path) => {
            let mut json = Vec::new();
            let read = files::open(path)?.take(MAX_BUNDLE_BYTES as u64).read_to_end(&mut json);
            (path.display().to_string(), read.map(|_| json).map_err(LoadError::Io))
        }
    };
    let tried = bundle.and_then(|bundle| {
        if bundle.len() >= MAX_BUNDLE_BYTES {
            return Err(LoadError::TooLarge);
        }
        notes.extend(check_lengths(&Tokenizer::load(&bundle)?)?);
        Ok(bundle)
    });
    tried.map_err(|cause| Error::Tokenizer { name, cause: cause.to_string() })
}

fn vocabulary(name: &str) -> Result<Vec<u8>, LoadError> {
    match Tokenizer::vocabulary_names().contains(&name) {
        true => Ok(name.into()),
        false => Err(LoadError::UnknownVocabulary),
    }
}

/// Returns a note if generated prompts miss their length, as they do when tokens span words.
fn check_lengths(tokenizer: &Tokenizer) -> Result<Option<String>, LoadError> {
    const TOKENS: u32 = 2000;
    let mut text = String::new();
    Prose::new(Some(tokenizer)).passage(&mut text, 0, TOKENS);
    let count = tokenizer.count(&text).filter(|&count| count > 0);
    let count = count.ok_or(LoadError::NoEnglish)?;
    Ok((count != u64::from(TOKENS)).then(|| {
        format!("with this tokenizer, a prompt written to be {TOKENS} tokens counts as {count}")
    }))
}
