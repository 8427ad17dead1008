//! The prefix cache: what became of the prompt tokens, and how hits follow a session's calls.

use super::chart::{Chart, Color, Style, Unit};
use crate::Report;
use crate::figures::Cache;
use crate::output::cache::rows;

type Share = fn(&Cache) -> Option<f64>;

fn parts(report: &Report) -> Chart {
    let rows = rows(report);
    let mut chart = Chart::new("What became of the prompt tokens", (Unit::Number, ""), Unit::Share);
    for (name, _) in &rows {
        chart.add_category(if name.is_empty() { "all requests" } else { name });
    }
    let parts: [(&str, Option<Color>, Share); 6] = [
        ("read from the cache", Some(Color::Good), |cache| cache.hit_share),
        ("lost to routing", None, |cache| Some(cache.lost_to.routing)),
        ("lost to eviction", None, |cache| Some(cache.lost_to.eviction)),
        ("lost to expiry", None, |cache| Some(cache.lost_to.expiry)),
        ("lost, cause unknown", Some(Color::Doubt), |cache| Some(cache.lost_to.unknown)),
        ("new text", Some(Color::Neutral), |cache| Some(1.0 - cache.ideal_hit_share?)),
    ];
    for (name, color, part) in parts {
        let shares = rows.iter().map(|(_, cache)| part(cache).filter(|&share| share > 0.0));
        let series = chart.add(name, Style::Bar, (0..).map(f64::from).zip(shares));
        if let Some(color) = color {
            series.colored(color);
        }
    }
    chart
}

fn by_turn(report: &Report) -> Option<Chart> {
    let summary = &report.summary;
    let is_one_load = summary.by_endpoint.0.len() == 1 && !summary.pools_steps();
    if !is_one_load || summary.by_turn.0.len() < 3 || !summary.overall.cache.matters() {
        return None;
    }
    let mut chart = Chart::new("Cache hits", (Unit::Number, "call of the session"), Unit::Share);
    let lines: [(&str, Style, Color, Share); 2] = [
        ("ideal", Style::Dashed, Color::Neutral, |cache| cache.ideal_hit_share),
        ("real", Style::Line, Color::Good, |cache| cache.hit_share),
    ];
    for (name, style, color, share) in lines {
        let turns = summary.by_turn.0.iter();
        let points = turns.filter_map(|(turn, group)| {
            // Late calls are pooled, and named by their range.
            let first: f64 = turn.split('-').next()?.parse().ok()?;
            Some((first, share(&group.cache)))
        });
        chart.add(name, style, points).colored(color);
    }
    Some(chart)
}

pub fn charts(report: &Report) -> impl Iterator<Item = Chart> {
    std::iter::once(parts(report)).chain(by_turn(report))
}
