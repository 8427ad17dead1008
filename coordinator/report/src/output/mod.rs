//! A report in each of its formats.

mod cache;
mod grid;
mod interval_log;
mod junit;
mod markdown;
mod overview;
pub mod page;
mod requests;
pub mod screen;
mod server_tables;
mod sessions;
mod spreadsheet;
mod table;
mod tables;
mod terminal;
mod tested;

pub use self::grid::grid_csv;
pub use self::interval_log::interval_log;
pub use self::junit::junit;
pub use self::markdown::{escape as escape_markdown, markdown};
pub use self::page::html;
pub use self::requests::RequestRows;
pub use self::spreadsheet::{summary_csv, timeline_csv};
pub use self::table::Table;
pub use self::terminal::terminal;
pub use self::tested::facts as tested;
