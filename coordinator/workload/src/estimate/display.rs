//! The estimate as a plain table, within 100 columns.

use std::fmt;

use super::{Estimate, Figures, NAME_WIDTH, Range, short};

impl fmt::Display for Estimate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let named = self.endpoints.iter().map(|endpoint| (short(&endpoint.name), endpoint.figures));
        let mut rows: Vec<_> = named.collect();
        if rows.len() > 1 {
            rows.push(("in all".into(), self.total));
        }
        let titles = ["requests", "input tokens", "output tokens", "expected cost", "worst case"];
        write_row(f, "endpoint", titles.map(String::from))?;
        for (name, figures) in &rows {
            write_row(f, name, cells(figures))?;
        }
        writeln!(f)?;
        for unknown in &self.unknowns {
            writeln!(f, "{unknown}")?;
        }
        if let Some(range @ Range { slow, fast }) = &self.range {
            writeln!(f, "In all: {range}.")?;
            for (end, speed) in [("low", slow.speed), ("high", fast.speed)] {
                let Some(speed) = speed else { continue };
                let (first, rate) = (speed.first_token_s, speed.tokens_per_s);
                writeln!(
                    f,
                    "The {end} end assumes a first token in {first} s, then {rate} tokens a second."
                )?;
            }
        }
        for (name, figures) in &rows[..self.endpoints.len()] {
            if let (Some(expected), Some(worst)) =
                (figures.expected_cost_per_request_usd, figures.worst_case_cost_per_request_usd)
            {
                let (expected, worst) = (dollars(expected), dollars(worst));
                writeln!(f, "{name}: about {expected} a request, and {worst} at worst.")?;
            } else if let Some(rate) = figures.cost_per_hour_usd {
                let rate = dollars(rate);
                writeln!(
                    f,
                    "{name}: {rate} an hour; the probe's and baseline's time comes on top."
                )?;
            }
        }
        write!(
            f,
            "Counts include any probe, baseline and warm-up, with every reply at its limit."
        )?;
        if self.total.worst_case_cost_usd.is_some() {
            write!(
                f,
                "\nThe worst case counts a token for each byte of text, with every length at its largest."
            )?;
        }
        Ok(())
    }
}

impl fmt::Display for Range {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { slow, fast } = self;
        write!(f, "{} to {} requests", large_count(slow.requests), large_count(fast.requests))?;
        match slow.expected_cost_usd.zip(fast.expected_cost_usd) {
            Some((low, high)) if low == high => write!(f, ", for {}", dollars(low)),
            Some((low, high)) => write!(f, ", for {} to {}", dollars(low), dollars(high)),
            None => Ok(()),
        }
    }
}

fn write_row(f: &mut fmt::Formatter<'_>, name: &str, cells: [String; 5]) -> fmt::Result {
    write!(f, "{name:<NAME_WIDTH$}")?;
    cells.iter().try_for_each(|cell| write!(f, " {cell:>15}"))?;
    writeln!(f)
}

fn cells(figures: &Figures) -> [String; 5] {
    let cells = [
        figures.requests.map(large_count),
        figures.input_tokens.map(large_count),
        figures.output_tokens.map(large_count),
        figures.expected_cost_usd.map(dollars),
        figures.worst_case_cost_usd.map(dollars),
    ];
    cells.map(|cell| cell.unwrap_or_else(|| "unknown".into()))
}

fn large_count(count: u64) -> String {
    match count {
        1_000_000_000_000.. => format!("{:.2e}", count as f64),
        _ => common::grouped(count),
    }
}

/// An estimate may be larger than any amount that `Money` holds.
fn dollars(usd: f64) -> String {
    match usd < 1000.0 {
        true => common::Money::from_usd(usd).to_string(),
        false => format!("${}", large_count(usd.round() as u64)),
    }
}
