//! A sizing as it is shown in a terminal.

use common::Axis;

use super::answer::{Answer, ByToken, Deployment, Range, Sizing};
use crate::output::screen::{BOLD, DIM, INDENT, Screen};
use crate::study::round_level;
use crate::text::{count, counted, number, percent, usd};

/// Whole dollars, where cents would be noise.
fn dollars(amount: f64) -> String {
    if amount < 100.0 { usd(amount) } else { format!("${}", count(amount.round() as u64)) }
}

/// As in "4 (3 to 5)".
fn with_range<T: Copy + PartialEq>(
    value: T,
    range: Range<T>,
    show: impl Fn(T) -> String,
) -> String {
    match range {
        (Some(low), high) if low == high => show(value),
        (Some(low), high) => format!("{} ({} to {})", show(value), show(low), show(high)),
        (None, high) if high == value => format!("at most {}", show(value)),
        (None, high) => format!("{} (at most {})", show(value), show(high)),
    }
}

impl Sizing {
    pub fn text(&self) -> String {
        let mut screen = Screen::default();
        let (target, needed) = (self.load(self.target), self.load(self.target_with_headroom));
        let goal = match self.headroom {
            0.0 => format!("To serve {target} within the SLO, with no headroom:"),
            share => format!(
                "To serve {target} within the SLO, with {} headroom (enough for {needed}):",
                percent(share)
            ),
        };
        screen.paragraph(BOLD, "", &goal);
        for answer in &self.answers {
            self.show(&mut screen, answer);
        }
        if self.answers.iter().any(|answer| answer.deployment.is_some()) {
            screen.heading("How to read this");
            let ranges = "Each figure is for the load that was seen to hold. Its range follows from \
                          the range of the true capacity.";
            for text in [ranges].into_iter().chain(self.assumptions.iter().map(String::as_str)) {
                screen.paragraph(DIM, &format!("{INDENT}- "), text);
            }
        }
        screen.text
    }

    /// A part of a user still needs room.
    fn load(&self, level: f64) -> String {
        match self.unit {
            Axis::Rate => format!("{} {}/s", round_level(level), self.arrivals),
            _ => counted(round_level(level).ceil() as u64, "user"),
        }
    }

    fn rough_load(&self, level: f64) -> String {
        match self.unit {
            Axis::Rate => format!("{} {}/s", number(level), self.arrivals),
            _ => self.load(level),
        }
    }

    fn show(&self, screen: &mut Screen, answer: &Answer) {
        let line = answer.variant.as_ref().map_or(String::new(), |line| format!(", {line}"));
        screen.heading(&format!("{}{line}", answer.endpoint));
        let Some(it) = &answer.deployment else {
            return screen.facts(&[("no answer", answer.refused.clone().unwrap_or_default())]);
        };
        let holds = match it.capacity.range {
            (low, Some(high)) => {
                let [low, high] = [low, high].map(round_level);
                format!(
                    "{}; its true limit is between {low} and {high}",
                    self.load(it.capacity.level)
                )
            }
            (_, None) => format!("at least {}", self.load(it.capacity.level)),
        };
        let gpus = it.gpus.zip(it.gpus_range).map(|(gpus, range)| with_range(gpus, range, count));
        let cost = it.usd_per_month.zip(it.usd_per_month_range);
        let cost = cost.map(|(cost, range)| with_range(cost, range, dollars));
        let mut facts = vec![
            ("one replica", format!("holds {holds}")),
            ("replicas", with_range(it.replicas, it.replicas_range, count)),
            ("GPUs", gpus.unwrap_or("unknown: give --gpus".into())),
            ("a month", cost.unwrap_or("unknown: give --price-per-hour".into())),
        ];
        facts.extend(it.by_token.iter().map(|tokens| ("by the token", self.by_token(it, tokens))));
        facts.extend(it.notes.iter().map(|note| ("note", note.clone())));
        screen.facts(&facts);
    }

    fn by_token(&self, own: &Deployment, tokens: &ByToken) -> String {
        let source =
            tokens.endpoint.as_ref().map_or("at the given price".into(), |it| format!("from {it}"));
        let mut text = format!("{} a month {source}", dollars(tokens.usd_per_month));
        let Some(cheaper) = tokens.cheaper else { return text + "." };
        text += &format!(", so the {cheaper} cost less.");
        text += &match &tokens.break_even {
            None => " With this headroom, replicas cost more at any load.".into(),
            Some(it) if it.first == it.always => {
                format!(" Replicas cost less at any load above {}.", self.rough_load(it.first))
            }
            Some(it) => format!(
                " Replicas first cost less at {}. Each added one can undo that, until {}.",
                self.rough_load(it.first),
                self.rough_load(it.always)
            ),
        };
        if let Some(share) = tokens.break_even_share_of_target.filter(|&share| share < 1.0) {
            text += &format!(
                " If the target is only your peak, the mean load must be over {} of it to pay for {}.",
                percent(share),
                counted(own.replicas, "replica")
            );
        }
        text
    }
}
