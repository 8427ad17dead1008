//! What is compared: one endpoint of one run, under one workload.

use std::collections::BTreeSet;
use std::path::Path;

use common::assessment::Outcome;
use report::{LoadCurve, OperatingPoint};

use crate::load::MeasuredLoad;
use crate::run::Run;

#[derive(Clone, Copy)]
pub struct Setup<'a> {
    pub run: &'a Run,
    pub curve: &'a LoadCurve,
}

/// The last part of each directory's path, or as many parts as tell them apart.
pub fn short_names(dirs: &[&Path]) -> Vec<String> {
    let ends = |parts: usize| {
        let end = |dir: &&Path| {
            let all = Vec::from_iter(dir.components());
            let end = std::path::PathBuf::from_iter(&all[all.len().saturating_sub(parts)..]);
            end.display().to_string()
        };
        Vec::from_iter(dirs.iter().map(end))
    };
    let longest = dirs.iter().map(|dir| dir.components().count()).max().unwrap_or(0);
    let is_unique = |names: &Vec<String>| BTreeSet::from_iter(names).len() == names.len();
    (1..=longest).map(ends).find(is_unique).unwrap_or_else(|| {
        let names = ends(1).into_iter().zip(1..);
        names.map(|(name, place)| format!("{name} #{place}")).collect()
    })
}

impl<'a> Setup<'a> {
    pub fn all(runs: &'a [Run]) -> Vec<Self> {
        let of_run = |run: &'a Run| run.curves.iter().map(move |curve| Self { run, curve });
        runs.iter().flat_map(of_run).collect()
    }

    pub fn name(&self) -> &'a str {
        &self.curve.name
    }

    pub fn is(&self, other: &Self) -> bool {
        std::ptr::eq(self.curve, other.curve)
    }

    pub fn shares_a_run_with(&self, other: &Self) -> bool {
        std::ptr::eq(self.run, other.run)
    }

    /// Whether they did the same work, and were held to the same limits.
    pub fn is_like(&self, other: &Self) -> bool {
        let [own, other] = [self, other].map(|it| (&it.curve.workload, &it.curve.objectives));
        own == other
    }

    /// Whether it has the other's place in its own run. A run's only endpoint may have any name.
    pub fn corresponds_to(&self, other: &Self) -> bool {
        let is_any_name = self.run.has_one_endpoint() && other.run.has_one_endpoint();
        self.curve.variant == other.curve.variant
            && (is_any_name || self.curve.endpoint == other.curve.endpoint)
    }

    /// The whole of a point's requests, and then each request type and region.
    pub fn loads(&self, point: &'a OperatingPoint) -> impl Iterator<Item = &'a MeasuredLoad> + 'a {
        let endpoint = &self.curve.endpoint;
        let is_own = move |it: &&MeasuredLoad| {
            it.name.step == point.step && it.name.endpoint == *endpoint && !it.repeats_the_whole
        };
        self.run.loads.iter().filter(is_own)
    }

    pub fn at(&self, load: &str) -> Option<&'a OperatingPoint> {
        self.curve.points.iter().find(|point| point.load == load)
    }

    /// The heaviest load that met the SLO.
    pub fn held(&self) -> Option<&'a OperatingPoint> {
        let capacity = self.curve.capacity?;
        self.curve.points.iter().find(|point| point.level == capacity.level)
    }

    /// The lightest load, if it missed the SLO and none met it.
    pub fn never_held(&self) -> Option<&'a OperatingPoint> {
        let missed = self.curve.points.iter().find(|it| it.outcome == Some(Outcome::Missed));
        missed.filter(|_| self.curve.axis.is_some() && self.curve.capacity.is_none())
    }

    /// The point that stands for it in a table: its capacity, its knee, or its heaviest sound load.
    pub fn main_point(&self) -> &'a OperatingPoint {
        let points = &self.curve.points;
        let sound = points.iter().rfind(|point| self.curve.objection(point).is_none());
        self.held().or(self.never_held()).or(sound).unwrap_or(&points[0])
    }
}
