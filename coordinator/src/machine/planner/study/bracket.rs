//! Where a search looks next.

use common::{Axis, SEARCH_STRIDES};

use super::trial::{Finding, Outcome};

/// `None` once the bracket is narrow enough, or no other load could help.
pub fn next_level(axis: Axis, precision: f64, first: f64, findings: &[Finding]) -> Option<f64> {
    let Some(last) = findings.last() else { return Some(first) };
    match last.outcome {
        Outcome::Unjudgeable(_) => return None,
        Outcome::Disturbed(_) => return Some(last.level),
        _ => {}
    }
    let findings: Vec<_> = findings
        .iter()
        .filter(|finding| !matches!(finding.outcome, Outcome::Disturbed(_)))
        .collect();
    let levels = |too_heavy| {
        let is_wanted =
            move |finding: &&Finding| matches!(finding.outcome, Outcome::TooHeavy(_)) == too_heavy;
        findings.iter().copied().filter(is_wanted).map(|finding| finding.level)
    };
    let (low, high) = (levels(false).reduce(f64::max), levels(true).reduce(f64::min));
    let stride = SEARCH_STRIDES.get(findings.len() - 1);
    let ceiling = findings.iter().filter_map(|finding| finding.ceiling).reduce(f64::max);
    let wanted = match (low, high) {
        (_, None) => last.level * stride?,
        (Some(low), Some(high)) if high <= low * (1.0 + precision) * (1.0 + 1e-9) => return None,
        (low, Some(high)) => match (near_ceiling(ceiling, precision, low, high), low) {
            (Some(level), _) => level,
            (None, Some(low)) => (low * high).sqrt(),
            (None, None) => high / stride.unwrap_or(&SEARCH_STRIDES[1]),
        },
    };
    let (least, most) = axis.levels().into_inner();
    // The roundest number that costs little of the precision, and never a part of a user.
    let per_unit = 10_f64.powf(-(wanted * precision / 4.0).log10().floor()).min(1.0 / least);
    let is_new =
        |level: &f64| low.is_none_or(|low| *level > low) && high.is_none_or(|high| *level < high);
    let units = (wanted * per_unit + 1e-6).floor();
    [units, units + 1.0].map(|units| (units / per_unit).clamp(least, most)).into_iter().find(is_new)
}

/// What an overloaded endpoint served is the best guess at its capacity: try just under it, and
/// then just over it.
fn near_ceiling(ceiling: Option<f64>, precision: f64, low: Option<f64>, high: f64) -> Option<f64> {
    let (ceiling, low) = (ceiling?, low.unwrap_or(0.0));
    let (under, worthwhile) = (ceiling / (1.0 + 0.4 * precision), 1.0 + precision / 3.0);
    if low * worthwhile < under {
        (under * worthwhile < high).then_some(under)
    } else {
        (low <= ceiling).then_some(low * (1.0 + precision))
    }
}
