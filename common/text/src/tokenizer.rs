//! Counting tokens. A *bundle* is a tokenizer in a form that can travel to workers: the name of an
//! OpenAI vocabulary, or the text of a `tokenizer.json`.

use tiktoken_rs::CoreBPE;
use tokenizers::EncodeOptions;

#[derive(Debug, thiserror::Error)]
#[error("it is not a usable tokenizer.json ({0})")]
pub struct TokenizerError(String);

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
    pub fn load(bundle: &[u8]) -> Result<Self, TokenizerError> {
        if let Some((_, load)) = VOCABULARIES.iter().find(|(name, _)| name.as_bytes() == bundle) {
            return Ok(Self::OpenAi(load()));
        }
        let tokenizer =
            tokenizers::from_bytes(bundle).map_err(|error| TokenizerError(error.to_string()))?;
        let options = EncodeOptions::no_specials().without_padding().without_truncation();
        Ok(Self::HuggingFace(Box::new(tokenizer), options))
    }

    pub fn vocabulary_names() -> [&'static str; VOCABULARIES.len()] {
        VOCABULARIES.map(|(name, _)| name)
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
