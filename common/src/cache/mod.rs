//! What a prefix cache could have served, and why it did not.
//!
//! A worker's [`Ledger`] works out each call's [`Reuse`] as the call ends. The report then gives
//! all of an endpoint's calls to [`Diagnosis::of`], since a cause shows only over many of them.

mod call;
mod cost;
mod diagnosis;
mod evidence;
mod ledger;
mod outline;
mod pool;
mod pressure;
mod reuse;
mod rounding;

pub use self::call::Call;
pub use self::cost::cost_of_losing;
pub use self::diagnosis::{Cause, Diagnosis, Loss};
pub use self::evidence::Lifetime;
pub use self::ledger::{Ledger, Prefixes, Served};
pub use self::outline::{Outline, Segment};
pub use self::pool::pool_workers;
pub use self::reuse::{Held, Reuse};
