//! Follows a DCGM exporter's page, whose values stand still between its refreshes.

use std::collections::BTreeMap;

use common::ServerTotal::*;
use common::{Gpus, ServerTotals};

use super::page::{Page, Series};

const MILLIJOULES: &str = "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION";
const WATTS: &str = "DCGM_FI_DEV_POWER_USAGE";
const PERCENT_USED: &str = "DCGM_FI_DEV_GPU_UTIL";
/// A share, which a MIG instance has in place of the above.
const SHARE_ACTIVE: &str = "DCGM_FI_PROF_GR_ENGINE_ACTIVE";
const MIG_INSTANCE: &str = "GPU_I_ID";

/// One physical GPU.
#[derive(Clone, Copy, Default, PartialEq)]
struct Gpu {
    joules: Option<f64>,
    watts: Option<f64>,
    utilization: Option<f64>,
}

pub struct Node {
    /// By UUID.
    gpus: BTreeMap<String, Gpu>,
    has_mig: bool,
}

fn physical_gpu(series: &Series) -> String {
    let host = series.label("hostname").or(series.label("Hostname"));
    let place = || format!("{host:?} {:?}", series.label("gpu"));
    series.label("UUID").or(series.label("uuid")).map_or_else(place, str::to_owned)
}

impl Node {
    /// A GPU's power and energy are repeated for each of its MIG instances, and for each pod that
    /// shares it. They count once.
    pub fn read(page: &Page) -> Option<Self> {
        let mut gpus = BTreeMap::<_, Gpu>::new();
        let series =
            |name| page.series(&(name, None)).filter(|it| it.value >= 0.0).collect::<Vec<_>>();
        for it in series(MILLIJOULES) {
            gpus.entry(physical_gpu(&it)).or_default().joules = Some(it.value / 1e3);
        }
        for it in series(WATTS) {
            gpus.entry(physical_gpu(&it)).or_default().watts = Some(it.value);
        }
        let mut instances = BTreeMap::<_, BTreeMap<_, _>>::new();
        for it in series(SHARE_ACTIVE) {
            instances
                .entry(physical_gpu(&it))
                .or_default()
                .insert(it.label(MIG_INSTANCE), it.value);
        }
        for (id, shares) in instances {
            let mean = shares.values().sum::<f64>() / shares.len() as f64;
            gpus.entry(id).or_default().utilization = Some(mean);
        }
        for it in series(PERCENT_USED) {
            gpus.entry(physical_gpu(&it)).or_default().utilization = Some(it.value / 100.0);
        }
        let names = [MILLIJOULES, WATTS, SHARE_ACTIVE].into_iter();
        let has_mig = names.flat_map(series).any(|it| it.label(MIG_INSTANCE).is_some());
        (!gpus.is_empty()).then_some(Self { gpus, has_mig })
    }

    /// `None` unless every GPU has it.
    fn sum(&self, value: fn(&Gpu) -> Option<f64>) -> Option<f64> {
        self.gpus.values().map(value).sum()
    }

    fn pairs<'a>(&'a self, before: &'a Self) -> impl Iterator<Item = (&'a Gpu, &'a Gpu)> {
        self.gpus.values().zip(before.gpus.values())
    }
}

#[derive(Default)]
pub struct Refreshes {
    /// As of the latest refresh.
    latest: Option<Node>,
    /// The reading before this one failed, so a change now may have happened at any time since.
    was_missed: bool,
    totals: ServerTotals,
}

impl Refreshes {
    pub fn miss(&mut self) {
        self.was_missed = true;
    }

    /// Gives the totals if the page has just been refreshed. The first reading gives them too, to
    /// show that the page works; its values are of an unknown age, and it is sample 0.
    pub fn read(&mut self, node: Node) -> Option<(Gpus, &ServerTotals)> {
        let was_missed = std::mem::take(&mut self.was_missed);
        let gpus = Gpus { count: node.gpus.len() as u32, has_mig: node.has_mig };
        let Some(before) = &self.latest else {
            self.totals.add(Samples, 0.0);
            self.latest = Some(node);
            return Some((gpus, &self.totals));
        };
        let is_reset = !node.gpus.keys().eq(before.gpus.keys())
            || node.pairs(before).any(|(now, was)| {
                now.joules < was.joules || now.joules.is_some() != was.joules.is_some()
            });
        // A reading can fall in the middle of a refresh. An energy counter moves at each one, but
        // an idle GPU's gauges may not.
        let is_refreshed = node.gpus != before.gpus
            && node.pairs(before).all(|(now, was)| now.joules.is_none() || now.joules > was.joules);
        if !is_reset && !is_refreshed {
            return None;
        }
        let joules = |node: &Node| node.sum(|gpu| gpu.joules);
        if is_reset {
            self.totals.add(Resets, 1.0);
        } else if let Some((now, was)) = joules(&node).zip(joules(before)) {
            self.totals.add(Joules, now - was);
        }
        let node = self.latest.insert(node);
        if was_missed {
            return None;
        }
        let utilization = node.sum(|gpu| gpu.utilization).map(|sum| sum / f64::from(gpus.count));
        let readings =
            [(Samples, Some(1.0)), (Watts, node.sum(|gpu| gpu.watts)), (Utilization, utilization)];
        for (total, reading) in readings {
            reading.into_iter().for_each(|reading| self.totals.add(total, reading));
        }
        Some((gpus, &self.totals))
    }
}
