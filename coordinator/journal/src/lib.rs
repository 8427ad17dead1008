//! A run's durable record, in SQLite.
//!
//! A commit appends each frame's results to a `pending` table, which is cheap. They are folded into
//! the stored sums later, in two steps: every few seconds into the run's own, and a few workers at a
//! time into each worker's, so that no commit is long. A reader adds whatever is still pending.

mod commit;
mod contents;
mod directory;
mod error;
mod file;
mod history;
mod latest;
mod reader;
mod server_samples;
mod store;
mod sums;
#[cfg(test)]
mod tests;
mod timeline;
mod writer;

pub use self::{
    commit::*, contents::*, directory::Directory, error::Error, file::exists, reader::Reader,
    timeline::rounds_timeline, writer::Journal,
};
