//! From a study's capacities to the replicas, GPUs and dollars that a load needs.

mod answer;
mod evidence;
mod question;
mod replicas;
mod text;
mod token_bills;

pub use self::answer::Sizing;
pub use self::question::{Question, SizeError};
pub use self::token_bills::TokenBills;
