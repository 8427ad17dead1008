//! Reads the user's files: JSON, CSV and plain text.

mod cells;
mod delimited;
mod json;
mod messages;
mod quotes;
mod source;
mod temp;

pub use self::cells::{NumberError, NumberFormat, find_column, same_name};
pub use self::delimited::{Delimited, Header};
pub use self::json::{JsonFields, JsonRows, json_cause};
pub use self::messages::{FileName, RowNotes};
pub use self::source::{Source, open};
pub use self::temp::{TempFile, TempFileWriter};
