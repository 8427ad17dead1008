//! Generated English, and counting its tokens.
//!
//! The coordinator checks a tokenizer before the run, and workers write prompts with it.

mod prose;
mod tokenizer;
mod words;

pub use self::prose::Prose;
pub use self::tokenizer::{Tokenizer, TokenizerError};
