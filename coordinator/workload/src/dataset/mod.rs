//! The user's own prompts. Every row is checked once and kept on disk as the turns it becomes.

mod body;
mod error;
mod exchange;
mod fields;
mod file;
mod image;
mod parts;
mod reader;
mod row;
mod rules;
mod settings;
mod sharing;
mod store;
mod text;

pub use self::file::{are_read_alike, of_types};
pub use self::parts::limit_fields;
pub use self::reader::RowReader;
pub use self::rules::ReadOptions;
pub use self::store::{Dataset, DatasetWriter};
