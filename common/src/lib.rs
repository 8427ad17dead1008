//! The plan, money, histograms and SLO rules: pure, with no I/O.

mod cost;
mod histogram;
mod hub_model;
mod id;
pub mod judge;
mod money;
pub mod plan;
mod price;
mod probe;
mod prompt;
mod quota;
pub mod random;
mod reply;
mod request_ids;
mod results;
mod run;
mod secret;
mod service;
mod size;
mod status;
mod step;
mod study;
mod tally;
mod tariff;
mod text;
mod units;

pub use enum_map::Enum;

pub use self::{
    cost::*, histogram::*, hub_model::*, id::*, money::*, price::*, probe::*, prompt::*, quota::*,
    reply::*, request_ids::*, results::*, run::*, secret::*, service::*, size::*, status::*,
    step::*, study::*, tally::*, tariff::*, text::*, units::*,
};
