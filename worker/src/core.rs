//! What the tasks on one core share.

use std::cell::Cell;
use std::sync::Arc;

use client::Client;
use common::Micros;

use crate::alarm::Alarms;
use crate::health::Heartbeat;
use crate::shared::Shared;

pub struct Core {
    pub index: usize,
    pub shared: Arc<Shared>,
    pub client: Client,
    pub heartbeat: Heartbeat,
    pub alarms: Alarms,
    /// The requests in flight.
    pub streams: Cell<u32>,
    pub last_nap_end: Cell<Micros>,
}
