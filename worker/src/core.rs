//! What the tasks on one core share.

use std::cell::Cell;
use std::sync::Arc;

use client::Client;
use common::{Micros, Step};

use crate::alarm::Alarms;
use crate::background::Background;
use crate::health::Heartbeat;
use crate::shared::{Shared, Variant};

pub struct Core {
    pub index: usize,
    pub shared: Arc<Shared>,
    /// For each variant. They share their connections.
    pub clients: Vec<Client>,
    pub heartbeat: Heartbeat,
    pub background: Background,
    pub alarms: Alarms,
    /// The requests in flight.
    pub streams: Cell<u32>,
    pub last_nap_end: Cell<Micros>,
}

impl Core {
    /// What a step's requests are written and sent with.
    pub fn variant(&self, step: &Step) -> (&Variant, &Client) {
        (&self.shared.variants[step.variant.index()], &self.clients[step.variant.index()])
    }
}
