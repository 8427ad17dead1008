//! `size`.

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use clap::{ArgGroup, Args, value_parser};
use common::{Axis, Money};
use profile::TokenPriceFlags;
use report::Question;

use crate::exit::Exit;
use crate::terminal;

pub const HELP: &str = "Exit status:
  0  every endpoint, in every variant of a grid, has an answer
  2  bad flags, or the run is not a sweep or search of this kind of load with an SLO
  3  some have none, such as one that never met the SLO; the output says why";

const MAX_HEADROOM_PERCENT: f64 = 1000.0;

#[derive(Args)]
#[command(group = ArgGroup::new("target").required(true))]
pub struct Size {
    /// The directory of a sweep or search that had an SLO
    dir: PathBuf,
    /// The rate to serve, such as 80 for a second or 600/min, if the run varied the rate
    #[arg(long, value_name = "RATE", group = "target", value_parser = profile::parse_rate)]
    rate: Option<f64>,
    /// The users to serve, if the run varied the concurrency
    #[arg(long, value_name = "USERS", group = "target", value_parser = value_parser!(u32).range(1..=1_000_000_000))]
    concurrency: Option<u32>,
    /// How far the load may rise above that: with 30%, the replicas hold 1.3 times the target
    #[arg(long, value_name = "PERCENT", default_value = "30%", value_parser = headroom, allow_hyphen_values = true)]
    headroom: f64,
    /// Size only this endpoint
    #[arg(long, value_name = "NAME")]
    endpoint: Option<String>,
    /// The GPUs of the deployment that was tested [default: the run's `gpus`]
    #[arg(long, value_name = "COUNT", value_parser = value_parser!(u32).range(1..=1_000_000))]
    gpus: Option<u32>,
    /// What all of that deployment costs, in US dollars an hour [default: the run's price]
    #[arg(long, value_name = "USD", value_parser = profile::parse_usd)]
    price_per_hour: Option<Money>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    token_price: TokenPriceFlags,
}

/// A bare 0.3 could be 0.3% or 30%.
fn headroom(text: &str) -> Result<f64> {
    let number = text.trim().strip_suffix('%').or(Some(text).filter(|text| *text == "0"));
    let percent = number.and_then(|number| number.trim().parse::<f64>().ok());
    let percent = percent.filter(|percent| (0.0..=MAX_HEADROOM_PERCENT).contains(percent));
    percent
        .map(|percent| percent.abs() / 100.0)
        .ok_or(anyhow!("give a percentage from 0% to {MAX_HEADROOM_PERCENT}%, such as 30%"))
}

impl Size {
    pub fn execute(self) -> Result<Exit> {
        let users = self.concurrency.map(|users| (Axis::Concurrency, users.into()));
        let (axis, target) = users.unwrap_or((Axis::Rate, self.rate.unwrap_or_default()));
        let question = Question {
            axis,
            target,
            headroom: self.headroom,
            endpoint: self.endpoint,
            gpus: self.gpus,
            per_hour: self.price_per_hour,
            token_price: self.token_price.price()?,
        };
        let sizing = report::size(&self.dir, &question)?;
        terminal::print(if self.json { sizing.json() } else { sizing.text() });
        Ok(if sizing.is_whole() { Exit::Done } else { Exit::NoVerdict })
    }
}
