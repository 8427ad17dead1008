//! The server's side of each step: what its engines counted, and what its GPUs drew.

use common::Metric;

use super::table::Table;
use crate::Report;
use crate::figures::Group;
use crate::text::{count, millis, number, or_absent, percent};

/// A row for each endpoint and step that `cells` has something for.
fn table(
    report: &Report,
    title: &str,
    headings: &[&'static str],
    cells: impl Fn(&Group) -> Option<Vec<String>>,
) -> Table {
    let run = &report.run;
    let mut table = Table::new(title, &[&["<endpoint", "<step"], headings].concat());
    for (endpoint, name) in run.endpoints() {
        let name = if run.plan().endpoints.len() > 1 { name } else { "" };
        for (step, group) in report.summary.steps_of(endpoint) {
            if let Some(cells) = cells(group) {
                table.add([name.into(), step.into()].into_iter().chain(cells));
            }
        }
    }
    table
}

fn engines(report: &Report) -> Table {
    let headings = [
        "cache hits",
        "external hits",
        "preempted",
        "drafts accepted",
        "its TTFT",
        "our TTFT",
        "its ITL",
        "our ITL",
    ];
    let mut table = table(report, "The server's own figures", &headings, |group| {
        let it = group.side.server.as_ref()?;
        let ours = |its: Option<f64>, metric| its.and(group.latency(metric).mean);
        let cells = [
            it.prefix_cache_hit_share.map(percent),
            it.external_cache_hit_share.map(percent),
            it.preemptions.map(count),
            it.speculative_acceptance_rate.map(percent),
            it.mean_ttft_ms.map(millis),
            ours(it.mean_ttft_ms, Metric::Ttft).map(millis),
            it.mean_itl_ms.map(millis),
            ours(it.mean_itl_ms, Metric::Itl).map(millis),
        ];
        cells.iter().any(Option::is_some).then(|| cells.map(|cell| or_absent(cell, |it| it)).into())
    });
    table.add_note("Latencies are means. Ours also hold the network and any gateway.");
    table
}

fn gpus(report: &Report) -> Table {
    let headings = ["GPUs", "power, W", "joules an output token", "utilization"];
    table(report, "GPUs", &headings, |group| {
        let it = group.side.gpu.as_ref()?;
        Some(vec![
            count(it.count?.into()),
            or_absent(it.power_w, number),
            or_absent(it.joules_per_output_token, number),
            or_absent(it.utilization, percent),
        ])
    })
}

pub fn all(report: &Report) -> impl Iterator<Item = Table> {
    [engines(report), gpus(report)].into_iter().filter_map(Table::finish)
}
