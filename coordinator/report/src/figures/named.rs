//! Values by name, in a fixed order.

use std::collections::BTreeSet;

use serde::{Serialize, Serializer};

/// A JSON object that keeps its order.
pub struct Named<T>(pub Vec<(String, T)>);

impl<T> FromIterator<(String, T)> for Named<T> {
    /// A name that is taken gets a number, so that no entry hides another.
    fn from_iter<I: IntoIterator<Item = (String, T)>>(entries: I) -> Self {
        let mut taken = BTreeSet::new();
        let mut unique = |name: String| {
            let numbered = (2..).map(|number| format!("{name} #{number}"));
            let mut candidates = std::iter::once(name.clone()).chain(numbered);
            candidates.find(|candidate| taken.insert(candidate.clone())).unwrap_or_default()
        };
        Self(entries.into_iter().map(|(name, value)| (unique(name), value)).collect())
    }
}

impl<T> Named<T> {
    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.0.iter().map(|(_, value)| value)
    }
}

impl<T: Serialize> Serialize for Named<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, value)| (name, value)))
    }
}
