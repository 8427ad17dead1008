//! The plan, money, histograms and SLO rules: pure, with no I/O.

mod histogram;
mod id;
pub mod judge;
mod money;
pub mod plan;
mod prompt;
pub mod random;
mod reply;
mod results;
mod run;
mod secret;
mod status;
mod step;
mod study;
mod tally;
mod text;
mod units;

pub use enum_map::Enum;

pub use self::{
    histogram::*, id::*, money::*, prompt::*, reply::*, results::*, run::*, secret::*, status::*,
    step::*, study::*, tally::*, text::*, units::*,
};
