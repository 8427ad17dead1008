//! A fixed number of slots, and a first-in, first-out queue for them.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

use crate::lock::lock;

pub struct Batch {
    size: u32,
    max_present: u32,
    present: AtomicU32,
    slots: Arc<Semaphore>,
    /// When each free slot was due to come free. The next request starts from that time, so that
    /// late timers do not lower the capacity.
    freed_at: Mutex<VecDeque<Instant>>,
}

impl Batch {
    pub fn new(size: u32, queue: Option<u32>) -> Self {
        Self {
            size,
            max_present: size.saturating_add(queue.unwrap_or(u32::MAX)),
            present: AtomicU32::new(0),
            slots: Arc::new(Semaphore::new(size as usize)),
            freed_at: Mutex::default(),
        }
    }

    /// Running or waiting.
    pub fn present(&self) -> u32 {
        self.present.load(Relaxed)
    }

    pub fn running(&self) -> u32 {
        self.present.load(Relaxed).min(self.size)
    }

    pub fn waiting(&self) -> u32 {
        self.present.load(Relaxed).saturating_sub(self.size)
    }

    /// A place in line, unless the queue is full.
    pub fn join(self: &Arc<Self>) -> Option<BatchEntry> {
        let ahead = self.present.fetch_add(1, Relaxed);
        let batch_entry = BatchEntry { batch: self.clone(), slot: None, due_out: None };
        (ahead < self.max_present).then_some(batch_entry)
    }
}

pub struct BatchEntry {
    batch: Arc<Batch>,
    slot: Option<OwnedSemaphorePermit>,
    due_out: Option<Instant>,
}

impl BatchEntry {
    /// Waits for a slot, and returns the time at which this request is taken to have got it.
    pub async fn enter(&mut self, arrived: Instant) -> Instant {
        let slot = self.batch.slots.clone().acquire_owned().await;
        self.slot = Some(slot.expect("the semaphore is never closed"));
        lock(&self.batch.freed_at).pop_front().map_or(arrived, |freed| freed.max(arrived))
    }

    pub fn leave(mut self, due: Instant) {
        self.due_out = Some(due);
    }
}

impl Drop for BatchEntry {
    fn drop(&mut self) {
        if self.slot.is_some() {
            lock(&self.batch.freed_at).push_back(self.due_out.unwrap_or_else(Instant::now));
        }
        self.batch.present.fetch_sub(1, Relaxed);
    }
}
