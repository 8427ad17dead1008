//! Reads the user's files: JSON, CSV, Parquet and plain text, packed or not.

mod cells;
mod delimited;
mod fields;
mod json;
mod limits;
mod messages;
mod parquet;
mod path;
mod quotes;
mod source;
mod temp;
mod unpack;
mod wrapper;

pub use self::cells::{NumberError, NumberFormat, find_column, find_nested, same_name};
pub use self::delimited::{Cells, Delimited, Header};
pub use self::fields::{JsonFields, field_paths, has_content, plain_text};
pub use self::json::{JsonRows, json_cause};
pub use self::messages::{FileName, RowNotes};
pub use self::parquet::parquet_being_decoded;
pub use self::path::{below, embedded, value_at};
pub use self::source::{Source, open};
pub use self::temp::{TempFile, TempFileWriter};
pub use self::unpack::inner_name;
