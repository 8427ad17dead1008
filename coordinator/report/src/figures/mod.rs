//! From a journal's totals to the figures that a report shows.

mod baseline;
mod breakdown;
mod config;
mod cost;
mod drift;
mod group;
mod load;
mod named;
mod ratio;
mod steady;
mod timeline;

pub use self::{
    baseline::*, breakdown::*, config::*, cost::*, drift::*, group::*, load::*, named::*, ratio::*,
    steady::*, timeline::*,
};
