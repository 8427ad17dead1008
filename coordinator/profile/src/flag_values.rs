//! Flags that take what a profile's key takes, for commands that have no profile.

use std::path::PathBuf;

use common::{Money, Price, TokenPrice};
use serde_json::Value;

use crate::error::Error;
use crate::node::Node;
use crate::quick::{Quick, quick};

fn number_or_text(text: &str) -> Value {
    text.trim().parse().map_or_else(|_| text.into(), Value::Number)
}

/// As `load.rate`: 80, or 600/min.
pub fn parse_rate(text: &str) -> Result<f64, Error> {
    let rate = Node::root(&number_or_text(text)).rate_per_s().ok().filter(|&rate| rate > 0.0);
    rate.ok_or(Error::new("give a rate above zero, such as 80 for a second or 600/min"))
}

/// As `price.per_hour`.
pub fn parse_usd(text: &str) -> Result<Money, Error> {
    Node::root(&number_or_text(text)).usd().map_err(|_| Error::new("give US dollars, such as 2.50"))
}

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "A price by the token, to compare with")]
pub struct TokenPriceFlags {
    /// US dollars per million input tokens
    #[arg(long, value_name = "USD", requires = "price_output", conflicts_with = "price_file")]
    pub price_input: Option<f64>,
    /// US dollars per million output tokens
    #[arg(long, value_name = "USD", requires = "price_input")]
    pub price_output: Option<f64>,
    /// US dollars per million cached input tokens [default: as --price-input]
    #[arg(long, value_name = "USD", requires = "price_input")]
    pub price_cached: Option<f64>,
    /// A price file in litellm's format
    #[arg(long, value_name = "FILE", requires = "price_model")]
    pub price_file: Option<PathBuf>,
    /// The entry of that file
    #[arg(long, value_name = "MODEL", requires = "price_file")]
    pub price_model: Option<String>,
}

impl TokenPriceFlags {
    /// Resolves a profile that holds only this price, so that every rule for prices applies.
    pub fn price(&self) -> Result<Option<TokenPrice>, Error> {
        let mut price = toml::Table::new();
        price.extend(self.price_cached.map(|usd| ("cached".into(), usd.into())));
        price.extend(
            self.price_file.iter().map(|path| ("file".into(), path.display().to_string().into())),
        );
        let flags = Quick {
            url: Some("http://localhost".into()),
            model: Some(self.price_model.clone().unwrap_or("any".into())),
            price_input: self.price_input,
            price_output: self.price_output,
            max_spend: Some("unlimited".into()),
            ..Quick::default()
        };
        let keys = price.iter().map(|(key, value)| format!("endpoint.price.{key}={value}"));
        let reword = |error: Error| {
            let message = error.to_string();
            let own = message.strip_prefix("--set").and_then(|rest| rest.split_once(": "));
            let message = own.map_or(message.as_str(), |(_, message)| message);
            let message =
                message.replace("`cached`", "--price-cached").replace("`file`", "--price-file");
            let message = message.replace("; paths are relative to the profile", "");
            Error::new(
                message
                    .replace(", as in price = { file = ..., model = ... }", " with --price-model"),
            )
        };
        let plan = quick(&flags, &keys.collect::<Vec<_>>(), 0).map_err(reword)?.plan;
        Ok(plan.endpoints[0].default_target.price.as_ref().and_then(Price::of_tokens).cloned())
    }
}
