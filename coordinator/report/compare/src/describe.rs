//! Figures, changes and intervals as text.

use common::{Micros, Money};

use crate::figure::Figure;

pub fn describe_value(figure: Figure, value: f64) -> String {
    match figure {
        Figure::Percentile(..) | Figure::Mean(_) => Micros::from_secs_f64(value / 1e3).to_string(),
        Figure::ErrorRate | Figure::Goodput => format!("{:.2}%", value * 100.0),
        Figure::CostPerRequest | Figure::CostPerMillionOutputTokens => {
            Money::from_usd(value).to_string()
        }
        Figure::Capacity if value.fract() == 0.0 => format!("{value:.0}"),
        _ if value < 100.0 => format!("{value:.2}"),
        _ => format!("{value:.0}"),
    }
}

pub fn describe_change(figure: Figure, change: f64) -> String {
    let percent = change * 100.0;
    match figure.is_share() {
        true => format!("{percent:+.2} pt"),
        false if percent.is_infinite() => "any rise".into(),
        false if percent > 1e6 => format!("{percent:+.0e}%"),
        false => format!("{percent:+.1}%"),
    }
}

pub fn describe_interval(figure: Figure, interval: [f64; 2]) -> String {
    interval.map(|end| describe_change(figure, end)).join(" to ")
}
