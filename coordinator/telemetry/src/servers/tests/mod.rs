mod counters;
mod dcgm;
mod gauges;

use common::{ServerSample, ServerTotal};

use super::page::{Filter, Page};
use super::reader::Reader;

/// The sample that each page in turn gives. An empty one is a reading that failed.
fn read_all(mut reader: Reader, part: &str, pages: &[String]) -> Vec<Option<ServerSample>> {
    let filter = Filter::of(&format!("http://node/metrics{part}").parse().unwrap());
    let read = |text: &String| {
        reader.read(&Page::parse(text, &filter)).inspect_err(|_| reader.miss()).ok().flatten()
    };
    pages.iter().map(read).collect()
}

fn last<const N: usize>(
    samples: &[Option<ServerSample>],
    totals: [ServerTotal; N],
) -> [Option<f64>; N] {
    totals.map(|total| samples.iter().flatten().last().unwrap().totals.get(total))
}
