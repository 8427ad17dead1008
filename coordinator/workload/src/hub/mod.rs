//! Hugging Face, with the login, cache and variables that its own tools use.

mod cache;
mod client;
mod dataset;
mod download;
mod error;
mod listing;
mod repo;
mod splits;
#[cfg(test)]
pub mod testing;

pub use self::cache::{RepoCache, write_whole};
pub use self::client::Hub;
pub use self::dataset::{Split, pin_datasets};
pub use self::error::HubError;
pub use self::repo::{Kind, Repo};
