//! Division that may have no answer.

/// `None` where there is nothing to divide by.
pub fn per(amount: f64, of: f64) -> Option<f64> {
    (of > 0.0).then(|| amount / of)
}
