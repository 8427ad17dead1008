//! The plan, money, histograms and SLO rules: pure, with no I/O.

pub mod assessment;
mod body_texts;
pub mod cache;
mod cost;
mod grid;
mod histogram;
mod hub_model;
mod id;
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
mod series;
mod server_sample;
mod service;
mod session_times;
mod size;
mod skip;
mod stats;
mod status;
pub mod steady;
mod step;
pub mod study;
mod tally;
mod tariff;
mod text;
mod units;
mod view;

pub use enum_map::Enum;

pub use self::{
    body_texts::*, cost::*, histogram::*, hub_model::*, id::*, money::*, price::*, probe::*,
    prompt::*, quota::*, reply::*, request_ids::*, results::*, run::*, secret::*, series::*,
    server_sample::*, service::*, session_times::*, size::*, skip::*, status::*, step::*, tally::*,
    tariff::*, text::*, units::*, view::*,
};
