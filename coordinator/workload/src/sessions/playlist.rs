//! Which session each of a step's jobs plays.

use common::plan::Shape;
use common::random::{Key, Stream};
use rand::RngExt;
use rand::seq::SliceRandom;

use super::writer::Survey;

#[derive(Clone, Copy)]
pub struct Play {
    pub session: usize,
    /// Sessions share blocks only within one pass over the files.
    pub pass: u64,
}

pub struct Playlist {
    /// Those of the jobs that start midway.
    first: Vec<Play>,
    order: Vec<u32>,
    repeats: bool,
}

impl Playlist {
    /// It is the same for every step of a `seed`, so that a study's steps differ only in their load.
    pub fn new(survey: &Survey, shape: &Shape, seed: u64, midway_jobs: u64) -> Self {
        let mut generator = Key(seed).stream(Stream::Playlist).generator();
        let mut order: Vec<_> = (0..survey.ends.len() as u32).collect();
        // A timed load may reach only some of the sessions, which must be a fair sample. But where
        // they share blocks, the hit rate depends on which were recorded close together.
        if shape.duration() != common::Micros::NEVER && !survey.shares_blocks {
            order.shuffle(&mut generator);
        }
        // At any moment, a user is likelier to be in a long session than in a short one.
        let (total, phase) =
            (survey.ends.last().map_or(0.0, |end| end.seconds), generator.random::<f64>());
        let mut first = Vec::<Play>::new();
        for job in 0..midway_jobs {
            let point = (job as f64 + phase) / midway_jobs as f64 * total;
            let session =
                survey.ends.partition_point(|end| end.seconds <= point).min(order.len() - 1);
            // These passes count down from the top, so they meet none of the later ones.
            let same = first.last().filter(|last| last.session == session);
            first.push(Play { session, pass: same.map_or(u64::MAX, |last| last.pass - 1) });
        }
        first.shuffle(&mut generator);
        Self { first, order, repeats: shape.has_length() }
    }

    pub fn get(&self, index: u64) -> Option<Play> {
        let Some(later) = index.checked_sub(self.first.len() as u64) else {
            return Some(self.first[index as usize]);
        };
        let (pass, place) = (later / self.order.len() as u64, later % self.order.len() as u64);
        (self.repeats || pass == 0)
            .then(|| Play { session: self.order[place as usize] as usize, pass })
    }
}
