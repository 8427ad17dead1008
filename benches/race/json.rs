//! Numbers out of a client's report or a server's truth. A missing one is an error, never zero.

use anyhow::{Context, Result};
use serde_json::Value;

pub struct Json(Value);

impl Json {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        Ok(Self(serde_json::from_slice(bytes)?))
    }

    pub fn number(&self, pointer: &str) -> Result<f64> {
        self.0.pointer(pointer).and_then(Value::as_f64).with_context(|| format!("no {pointer}"))
    }

    pub fn count(&self, pointer: &str) -> Result<u64> {
        self.0.pointer(pointer).and_then(Value::as_u64).with_context(|| format!("no {pointer}"))
    }
}
