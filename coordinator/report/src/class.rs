//! Which scopes a request's record falls in.

use common::{Cell, context_bucket, turn_bucket};
use journal::Slice;
use proto::Record;
use rustc_hash::FxHashMap;

use crate::run::Scope;

/// Requests that always fall in the same scopes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Class {
    pub cell: Cell,
    worker: u32,
    pub backend: Option<u32>,
    pub turn: u32,
    context: Option<u32>,
}

/// Numbers the names of workers and backends.
#[derive(Default)]
pub struct Names(FxHashMap<String, u32>);

impl Names {
    pub fn class_of(&mut self, worker: &str, record: &Record) -> Class {
        let mut number = |name: &str| {
            let (known, next) = (self.0.get(name).copied(), self.0.len() as u32);
            known.unwrap_or_else(|| *self.0.entry(name.into()).or_insert(next))
        };
        Class {
            cell: record.cell.unwrap_or_default().into(),
            worker: number(worker),
            backend: record.backend.as_deref().map(number),
            turn: turn_bucket(record.turn),
            context: record.context_tokens.map(context_bucket),
        }
    }

    /// Tells whether a class is in `scope`.
    pub fn matcher<'a>(&self, scope: Scope<'a>) -> impl Fn(&Class) -> bool + use<'a> {
        let named = match scope.slice {
            Some(Slice::Worker(name) | Slice::Backend(name)) => self.0.get(name).copied(),
            _ => None,
        };
        move |class| {
            let is_in_slice = scope.slice.is_none_or(|slice| match slice {
                Slice::Worker(_) => named == Some(class.worker),
                Slice::Backend(_) => named.is_some() && named == class.backend,
                Slice::Turn(turn) => *turn == class.turn,
                Slice::Context(tokens) => Some(*tokens) == class.context,
            });
            is_in_slice && scope.has_cell(&class.cell)
        }
    }
}
