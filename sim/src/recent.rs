//! A bounded map of hashes, which forgets its older half when it is full.

use rustc_hash::FxHashMap;

pub struct Recent<T> {
    half: usize,
    newer: FxHashMap<u64, T>,
    older: FxHashMap<u64, T>,
}

impl<T: Copy> Recent<T> {
    pub fn new(capacity: usize) -> Self {
        Self { half: capacity / 2, newer: FxHashMap::default(), older: FxHashMap::default() }
    }

    pub fn get(&self, hash: u64) -> Option<T> {
        self.newer.get(&hash).or_else(|| self.older.get(&hash)).copied()
    }

    pub fn insert(&mut self, hash: u64, value: T) {
        self.newer.insert(hash, value);
        if self.newer.len() >= self.half {
            std::mem::swap(&mut self.newer, &mut self.older);
            self.newer.clear();
        }
    }
}
