//! A run's durable record, in SQLite.

mod commit;
mod contents;

pub use self::{commit::*, contents::*};
