//! Recorded messages and tools, in the spelling of any usual API or log.

mod messages;
mod tools;

pub use self::messages::{REASONING, UNKNOWN_ROLE, entries_of, entry, reply_tokens, text_of};
pub use self::tools::tools_json;
