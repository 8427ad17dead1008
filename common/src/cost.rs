//! What a request cost, kept apart by how well that is known.

use crate::Money;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cost {
    /// By the server's usage.
    pub billed: Money,
    /// By the tokens that we counted, where a reply had no usage.
    pub estimated: Money,
    /// The rest of the worst case, where the bill is not known.
    pub unconfirmed: Money,
}

impl Cost {
    pub fn billed(billed: Money) -> Self {
        Self { billed, ..Self::default() }
    }

    /// For a request whose bill we did not see.
    pub fn estimated(estimated: Money, worst_case: Money) -> Self {
        Self { billed: Money::ZERO, estimated, unconfirmed: worst_case - estimated }
    }

    /// What reports, unit costs and cost objectives use.
    pub fn spend(self) -> Money {
        self.billed + self.estimated
    }

    /// What the spend cap binds.
    pub fn possible(self) -> Money {
        self.spend() + self.unconfirmed
    }
}
