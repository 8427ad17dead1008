//! The variants of a profile that a grid runs, each a whole plan.
//!
//! A run's own plan is its first variant, and holds the others. They all have the same endpoints,
//! connections, hourly prices and names of request types, so that an id means the same in each.

use std::sync::Arc;

use crate::plan::Plan;
use crate::{Step, VariantId};

impl Plan {
    /// Whether it is one of several variants.
    pub fn is_in_a_grid(&self) -> bool {
        !self.variant.settings.is_empty()
    }

    /// Itself, and then the variants that it holds.
    pub fn variants(&self) -> impl Iterator<Item = &Self> + Clone {
        std::iter::once(self).chain(self.other_variants.iter().map(Arc::as_ref))
    }

    pub fn shared_variants(self: &Arc<Self>) -> impl Iterator<Item = &Arc<Self>> {
        std::iter::once(self).chain(&self.other_variants)
    }

    pub fn change_variants(&mut self, mut change: impl FnMut(&mut Self)) {
        change(self);
        self.other_variants.iter_mut().for_each(|other| change(Arc::make_mut(other)));
    }

    /// The part of telemetry that the command line takes from the environment.
    pub fn set_tracing(&mut self, tracing: bool, sample_ratio: Option<f64>) {
        self.change_variants(|plan| {
            (plan.telemetry.tracing, plan.telemetry.sample_ratio) = (tracing, sample_ratio);
        });
    }

    /// `None` unless it is that variant, or holds it.
    pub fn get(&self, id: VariantId) -> Option<&Self> {
        if id == self.variant.id {
            return Some(self);
        }
        self.other_variants.get(id.index().checked_sub(1)?).map(Arc::as_ref)
    }

    /// The plan that a step runs under.
    pub fn of(&self, step: &Step) -> &Self {
        self.get(step.variant).expect("a step names one of its run's variants")
    }
}
