//! The estimate of a grid, from those of its variants.

use std::ops::Add;

use super::{AtSpeed, EndpointEstimate, Estimate, Figures, Range};

fn total<T: Add<Output = T>>(parts: impl Iterator<Item = Option<T>>) -> Option<T> {
    parts.reduce(|sum, part| Some(sum? + part?))?
}

fn total_usd(parts: impl Iterator<Item = Option<f64>>) -> Option<f64> {
    total(parts).map(super::tidy)
}

fn figures<'a>(parts: impl ExactSizeIterator<Item = &'a Figures> + Clone) -> Figures {
    let (count, each) = (parts.len() as f64, || parts.clone());
    let dearest = each().map(|it| it.worst_case_cost_per_request_usd);
    Figures {
        requests: total(each().map(|it| it.requests)),
        input_tokens: total(each().map(|it| it.input_tokens)),
        output_tokens: total(each().map(|it| it.output_tokens)),
        expected_cost_usd: total_usd(each().map(|it| it.expected_cost_usd)),
        worst_case_cost_usd: total_usd(each().map(|it| it.worst_case_cost_usd)),
        expected_cost_per_request_usd: total_usd(
            each().map(|it| Some(it.expected_cost_per_request_usd? / count)),
        ),
        worst_case_cost_per_request_usd: dearest.reduce(|one, it| Some(one?.max(it?))).flatten(),
        cost_per_hour_usd: each().find_map(|it| it.cost_per_hour_usd),
    }
}

/// `None` if a variant is unknown even at a given speed.
fn at_speed(variants: &[Estimate], end: fn(Range) -> AtSpeed) -> Option<AtSpeed> {
    let known = |total: &Figures| {
        Some(AtSpeed {
            speed: None,
            requests: total.requests?,
            input_tokens: total.input_tokens?,
            output_tokens: total.output_tokens?,
            expected_cost_usd: total.expected_cost_usd,
        })
    };
    let parts = variants.iter().map(|it| it.range.map(end).or_else(|| known(&it.total)));
    let parts = parts.collect::<Option<Vec<_>>>()?;
    Some(AtSpeed {
        speed: Some(parts.iter().find_map(|it| it.speed)?),
        requests: parts.iter().map(|it| it.requests).sum(),
        input_tokens: parts.iter().map(|it| it.input_tokens).sum(),
        output_tokens: parts.iter().map(|it| it.output_tokens).sum(),
        expected_cost_usd: total_usd(parts.iter().map(|it| it.expected_cost_usd)),
    })
}

/// There is at least one variant.
pub fn of(variants: &[Estimate]) -> Estimate {
    let endpoints = variants[0].endpoints.iter().enumerate().map(|(place, endpoint)| {
        let figures = figures(variants.iter().map(move |it| &it.endpoints[place].figures));
        EndpointEstimate { name: endpoint.name.clone(), figures }
    });
    let mut unknowns = Vec::new();
    for unknown in variants.iter().flat_map(|it| &it.unknowns) {
        if !unknowns.contains(unknown) {
            unknowns.push(unknown.clone());
        }
    }
    let (slow, fast) = (at_speed(variants, |it| it.slow), at_speed(variants, |it| it.fast));
    Estimate {
        endpoints: endpoints.collect(),
        total: figures(variants.iter().map(|it| &it.total)),
        range: slow.zip(fast).map(|(slow, fast)| Range { slow, fast }),
        unknowns,
    }
}
