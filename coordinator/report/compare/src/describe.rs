//! A change and its interval as text.

use crate::figure::Figure;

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
