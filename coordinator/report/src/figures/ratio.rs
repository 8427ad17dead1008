//! Arithmetic that may have no answer.

/// `None` where there is nothing to divide by.
pub fn per(amount: f64, of: f64) -> Option<f64> {
    (of > 0.0).then(|| amount / of)
}

/// An integer where possible, so that JSON says 8 users and not 8.0.
pub fn json_number(value: f64) -> Option<serde_json::Number> {
    if value.fract() == 0.0 {
        Some((value as u64).into())
    } else {
        serde_json::Number::from_f64(value)
    }
}
