//! The prefix cache's table: the ideal hit share, the real one, and where the difference went.

use super::table::Table;
use crate::Report;
use crate::figures::{Cache, Group};
use crate::text::{ABSENT, about, millis, or_absent, percent, usd};

/// A row for each endpoint, or in a study for each of its steps.
pub fn rows(report: &Report) -> Vec<(String, &Cache)> {
    let summary = &report.summary;
    let endpoint = |name| if summary.by_endpoint.0.len() > 1 { name } else { "" };
    let groups: Vec<(String, &Group)> = match &summary.study {
        Some(study) => (study.steps.iter().filter(|step| !step.superseded))
            .flat_map(|step| step.by_endpoint.0.iter().map(move |(name, it)| (step, name, it)))
            .map(|(step, name, group)| (about(endpoint(name), &step.name), group))
            .collect(),
        None => {
            summary.by_endpoint.0.iter().map(|(name, it)| (endpoint(name).into(), it)).collect()
        }
    };
    let caches = groups.into_iter().map(|(name, group)| (name, &group.cache));
    caches.filter(|(_, cache)| cache.matters()).collect()
}

pub fn table(report: &Report) -> Option<Table> {
    let headings =
        ["<", "ideal", "real", "routing", "eviction", "expiry", "unknown", "TTFT cost", "cost"];
    let mut table = Table::new("Prefix cache", &headings);
    let rows = rows(report);
    for (name, cache) in &rows {
        let lost = |share: f64| if share > 0.0 { percent(share) } else { ABSENT.into() };
        let is_unseen = cache.diagnosis.as_ref().is_some_and(|it| !it.reports_hits);
        table.add([
            name.clone(),
            or_absent(cache.ideal_hit_share, percent),
            if is_unseen { "unknown".into() } else { or_absent(cache.hit_share, percent) },
            lost(cache.lost_to.routing),
            lost(cache.lost_to.eviction),
            lost(cache.lost_to.expiry),
            lost(cache.lost_to.unknown),
            or_absent(cache.lost_ttft_ms.filter(|&ms| ms > 0.0), millis),
            or_absent(cache.lost_usd.filter(|&amount| amount > 0.0 && !is_unseen), usd),
        ]);
    }
    table.add_note(
        "Shares of prompt tokens. The ideal is what a cache that loses nothing would serve.",
    );
    if rows.iter().any(|(_, cache)| cache.lost_tokens > 0) {
        table.add_note("The other columns say where the difference went, and what it cost.");
    }
    table.finish()
}
