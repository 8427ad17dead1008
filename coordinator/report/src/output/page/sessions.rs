//! How latency grows with a session's context.

use common::{Metric, Share};

use super::chart::{Chart, Style, Unit};
use crate::Report;
use crate::figures::percentile_ms;
use crate::output::sessions::{by_context, scopes};
use crate::text::about;

pub fn chart(report: &Report) -> Option<Chart> {
    let title = "Time to first token, by length of context";
    let mut chart = Chart::new(title, (Unit::Number, "prompt tokens"), Unit::Milliseconds).log_x();
    let mut most_points = 0;
    for (label, scope) in scopes(report) {
        let groups = by_context(report, scope);
        most_points = most_points.max(groups.len());
        for (share, style) in [(Share::P50, Style::Line), (Share::P95, Style::Dashed)] {
            let points = groups.iter().filter_map(|calls| {
                Some((calls.mean_prompt()?, percentile_ms(&calls.tally, Metric::Ttft, share)))
            });
            chart
                .add(&about(&label, &format!("p{}", share.as_percent())), style, points)
                .of(&label);
        }
    }
    (most_points > 1).then_some(chart)
}
