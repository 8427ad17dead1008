//! The figures that need the request records, gathered in one pass.

use std::collections::BTreeMap;

use common::{Cell, EndpointId, Micros};
use journal::Slice;
use proto::Record;
use proto::record::Outcome;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rustc_hash::FxHashMap;

use crate::class::{Class, Names};
use crate::misses::{MissScan, Misses};
use crate::run::{Run, Scope};

const MAX_POINTS: usize = 2000;
/// Past this many requests the peak comes from the timeline, so that memory stays bounded.
const MAX_EXACT_PEAK_REQUESTS: usize = 100_000;

/// A request's start or end. At one instant, ends sort first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Edge {
    at: u64,
    is_start: bool,
    class: u32,
}

/// One measured success.
pub struct Point {
    pub cell: Cell,
    pub input_tokens: u64,
    /// Its TTFT, or its E2E if it had none.
    pub first_text: Micros,
}

#[derive(Default)]
pub struct Records {
    pub kept: u64,
    /// Whether some record stands for more than one request.
    pub sampled: bool,
    /// A uniform random sample.
    pub points: Vec<Point>,
    /// By endpoint: the longest gap inside a stream, and when its request was due.
    pub longest_stalls: BTreeMap<EndpointId, (Micros, Micros)>,
    pub misses: Misses,
    names: Names,
    classes: FxHashMap<Class, u32>,
    /// `None` unless every measured request is in it.
    edges: Option<Vec<Edge>>,
}

pub struct RecordScan {
    records: Records,
    misses: MissScan,
    successes: usize,
    rng: ChaCha8Rng,
}

impl Default for RecordScan {
    fn default() -> Self {
        let records = Records { edges: Some(Vec::new()), ..Records::default() };
        Self {
            records,
            misses: MissScan::default(),
            successes: 0,
            rng: ChaCha8Rng::seed_from_u64(0),
        }
    }
}

impl RecordScan {
    pub fn add(&mut self, run: &Run, worker: &str, record: &Record) {
        self.misses.add(run, worker, record);
        let records = &mut self.records;
        records.kept += 1;
        records.sampled |= record.weight > 1;
        if records.sampled || records.kept > MAX_EXACT_PEAK_REQUESTS as u64 {
            records.edges = None;
        }
        let cell = record.cell.unwrap_or_default().into();
        let Some(e2e) = record.e2e_us.filter(|_| run.is_measured(&cell)) else { return };
        records.add_edges(worker, record, e2e);
        if record.outcome() != Outcome::Succeeded {
            return;
        }
        if let Some(gap) = record.longest_gap_us {
            let longest = records.longest_stalls.entry(cell.lane.endpoint).or_default();
            *longest = (*longest).max((Micros(gap), Micros(record.due_us)));
        }
        let first_text = Micros(record.ttft_us.unwrap_or(e2e));
        let point = Point { cell, input_tokens: record.input_tokens, first_text };
        self.successes += 1;
        if records.points.len() < MAX_POINTS {
            records.points.push(point);
        } else if let Some(old) = records.points.get_mut(self.rng.random_range(0..self.successes)) {
            *old = point;
        }
    }

    pub fn finish(mut self, run: &Run) -> Records {
        if let Some(edges) = &mut self.records.edges {
            edges.sort_unstable();
        }
        Records { misses: self.misses.finish(run), ..self.records }
    }
}

impl Records {
    fn add_edges(&mut self, worker: &str, record: &Record, e2e_us: u64) {
        let Some(edges) = &mut self.edges else { return };
        let next = self.classes.len() as u32;
        let class = *self.classes.entry(self.names.class_of(worker, record)).or_insert(next);
        let sent = record.due_us.saturating_add(record.send_lag_us);
        edges.push(Edge { at: sent, is_start: true, class });
        edges.push(Edge { at: sent.saturating_add(e2e_us.max(1)), is_start: false, class });
    }

    /// The most requests in flight at once in each of `scopes`, which do not overlap.
    pub fn peaks(&self, scopes: &[Scope]) -> Option<Vec<u32>> {
        let edges = self.edges.as_ref().filter(|edges| !edges.is_empty())?;
        let mut scope_of = vec![None; self.classes.len()];
        for (index, scope) in scopes.iter().enumerate() {
            let is_in_scope = self.names.matcher(*scope);
            // The last turn stands for any later ones too.
            let is_later = |class: &Class| {
                let is_past = matches!(scope.slice, Some(Slice::Turn(turn)) if *turn < class.turn);
                index + 1 == scopes.len() && is_past && scope.has_cell(&class.cell)
            };
            for (class, &number) in &self.classes {
                if is_in_scope(class) || is_later(class) {
                    scope_of[number as usize] = Some(index);
                }
            }
        }
        let (mut in_flight, mut peaks) = (vec![0_i32; scopes.len()], vec![0; scopes.len()]);
        for edge in edges {
            if let Some(index) = scope_of[edge.class as usize] {
                in_flight[index] += if edge.is_start { 1 } else { -1 };
                peaks[index] = in_flight[index].max(peaks[index]);
            }
        }
        Some(peaks.into_iter().map(i32::unsigned_abs).collect())
    }
}
