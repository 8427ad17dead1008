//! A profile file, checked and resolved into a plan.
//!
//! `loader` runs the steps. The text becomes a tree (`document`), `--set`s change it (`overrides`),
//! its shape is checked (`check`) against the declared keys (`keys`), and `resolve` gives the
//! values their meaning.

mod cap;
mod check;
mod commands;
mod document;
mod error;
mod file;
mod flag_values;
mod grid;
mod keys;
mod kind;
mod loader;
mod node;
mod origins;
mod overrides;
mod path;
mod quantity;
mod quick;
mod resolve;
mod schema;
mod secrets;
mod sensitive;
mod table;

pub use crate::{
    cap::missing_cap,
    error::Error,
    flag_values::{TokenPriceFlags, parse_rate, parse_usd},
    grid::{Dimension, load_grid},
    loader::{Loaded, load, parse},
    origins::{Origins, origins},
    quick::{Quick, quick, without_model},
    schema::json_schema,
    secrets::{checked as checked_secret, read_secrets},
    sensitive::find_key,
};

/// A commented profile that runs as it is against `tokenstorm sim`.
pub const STARTER: &str = include_str!("starter.toml");
